#pragma once

#include <array>
#include <optional>

#include "cpu/kernels/bf16.h"
#include "cpu/kernels/interpreter.h"
#include "cpu/kernels/winograd.h"
#include "cpu/steps/filters.h"
#include "cpu/steps/winograd.h"
#include "cpu/steps/winograd_outliers.h"

namespace ingot::cpu {

/// The weight of a filter's tap at one interpolation point.
double filter_coefficient(int side, int64_t taps, int point, int64_t tap);

/// What float and integer Winograd convolutions share: the tiles, and the order of the work. `Word` is that of `Gemm`.
///
/// A block's transformed tiles are one matrix [tile, channel] per position, each in a slab of its own. A product is
/// written to a spare slab, and the slab that it read becomes the spare: that halves the memory, and the writes find
/// their lines in the cache.
///
/// In a volume, tiles are counted along the depth first. Each slice of a tile is a row of that matrix, and a product
/// reads the rows under its window as one. So a slice is transformed once, although several windows take it.
template <class Word>
class WinogradStep : public Step {
 public:
  void run(const Frame& frame) const final;
  Upcoming first_weights(int thread, int threads) const final;

 protected:
  struct Arithmetic {
    GemmKernel<Word> gemm;
    WinogradKernels transforms;
    int64_t channels_per_word = 1;
    int32_t zero_point = 0;                          ///< Of 8-bit inputs.
    decltype(Bf16Kernels::narrow) narrow = nullptr;  ///< For `gemm`, if that takes BF16.
  };
  /// `pool` may be null. The subclass sets `weights_`.
  WinogradStep(const StepContext& context, const Layer& layer, const WinogradPlan& plan, const Geometry* pool,
               const Arithmetic& arithmetic);

  struct Tile {
    int64_t image;
    TileSpan y, x;
    int64_t pixel;  ///< The row of the output that its first result belongs in.
    OutputSet drowned = 0;
  };
  /// The tile's pixels under one tap along the depth, without a place for its positions.
  InputTile input_of(const Frame& frame, const Tile& tile, int64_t tap) const;
  /// Transforms a tile's products, and stores the results. `job` has them go straight to the output.
  virtual void finish(const Frame& frame, int thread, const Tile& tile, OutputTile job) const = 0;

  /// Takes the scratch memory for `divert`.
  void reserve_tile() { tile_ = thread_scratch.add<Word>(layout_.total_width * plan_.outputs * plan_.outputs); }
  /// Has the results go to scratch memory instead.
  void divert(const Frame& frame, int thread, OutputTile& job) const {
    job.output = frame.scratch<Word>(thread, tile_);
    job.column_step = layout_.total_width;
    job.row_step = plan_.outputs * job.column_step;
  }
  /// Takes diverted results through an epilogue to the output.
  template <class Epilogue>
  void apply(const Epilogue& epilogue, const Frame& frame, const Tile& tile, const OutputTile& job) const {
    const int64_t run = geometry_.x.dilation == 1 ? job.columns : 1;
    for (int64_t y = 0; y < job.rows; ++y) {
      for (int64_t x = 0; x < job.columns; x += run) {
        const int64_t row = tile.pixel + y * row_pixels() + x * geometry_.x.dilation;
        const Word* results = static_cast<const Word*>(job.output) + y * job.row_step + x * job.column_step;
        epilogue.finish(
            frame, {row, run, 0, job.channels, results, job.column_step, frame.at<void>(output_, row), output_.pitch});
      }
    }
  }
  /// Pixels of the output from one of a tile's rows to the next.
  int64_t row_pixels() const { return geometry_.y.dilation * geometry_.x.output; }

  Geometry geometry_;
  Arithmetic arithmetic_;
  FilterLayout layout_;
  const Word* weights_ = nullptr;      ///< For each position, panels of [word of channels, width].
  std::optional<OutlierGuard> guard_;  ///< Set by a subclass whose sums are not exact.

 private:
  struct TileBlock {
    int64_t first, count;
    Word* slabs;
    OutputSet* drowned;                                                 ///< For each row of the input.
    std::array<int64_t, size_t{kLargestTile} * kLargestTile> products;  ///< Where each position's lies in the slabs.
  };

  Upcoming weights_of(int64_t position, const Panel& panel) const;
  /// What a thread multiplies by after this position of a block, as long as it keeps to its share of the tasks.
  Upcoming weights_after(int64_t block, int64_t position, int thread, int threads) const;
  TileBlock block_at(int64_t index, std::byte* scratch) const;
  Tile tile_at(int64_t index) const;
  /// The first of its rows in a slab of inputs.
  int64_t input_row(const TileBlock& block, int64_t index) const;
  /// How many tiles from this one on have their first rows evenly apart.
  int64_t run_length(const TileBlock& block, int64_t index) const;
  void run_together(const Frame& frame, int64_t index) const;
  void transform_input(const Frame& frame, const TileBlock& block, int64_t index) const;
  void multiply(TileBlock& block, int64_t position, int64_t& spare, Upcoming next_weights) const;
  void transform_output(const Frame& frame, int thread, const TileBlock& block, int64_t index) const;

  WinogradPlan plan_;
  Matrix input_;
  Matrix output_;
  bool signed_bytes_;
  CountedVector<TileSpan> row_spans_;
  CountedVector<TileSpan> column_spans_;
  int64_t tiles_;
  int64_t positions_;
  int64_t depth_;  ///< In words.
  int64_t input_width_;
  bool shares_slices_;
  const std::byte* padding_;
  int64_t slab_size_;
  int64_t spares_;  ///< The first slabs.
  size_t slabs_;
  size_t drowned_;
  size_t spare_ = 0;
  size_t tile_ = 0;
};

extern template class WinogradStep<float>;
extern template class WinogradStep<int32_t>;

}  // namespace ingot::cpu
