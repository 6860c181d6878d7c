// Convolution by Winograd's method: tiles of the input are transformed, multiplied position by position with
// transformed weights, and transformed back.
#pragma once

#include <optional>

#include "cpu/kernels/winograd.h"
#include "cpu/steps/fused_pool.h"

namespace ingot::cpu {

struct WinogradPlan {
  int side = 0;     ///< Of a tile of the input.
  int outputs = 0;  ///< The side of a tile of the output.
  int64_t blocks = 0;
  /// All threads work on one block of tiles at a time, each with its own positions and so its own part of the weights.
  /// Otherwise each takes whole blocks, which are small enough for its cache.
  bool cooperative = false;
  double cycles = 0;  ///< Estimated, summed over the threads.
  bool in_bf16 = false;
};

struct WinogradLayer {
  Geometry geometry;
  const Geometry* pool = nullptr;
  bool integer = false;
  int largest_side = kLargestTile;
  bool direct_in_bf16 = false;
  /// Only for tiles of 4, where no pixel reaches an output outside its windows. Larger ones magnify BF16's errors.
  bool in_bf16 = false;
};

/// Whether neighbouring windows along a volume's depth differ by one slice.
inline bool shares_slices(const Geometry& geometry) {
  return geometry.is_volume() && geometry.z.stride == 1 && geometry.z.dilation == 1;
}

/// Whether the method applies, at whatever cost.
bool suits_winograd(const Target& target, const WinogradLayer& layer);
/// The quickest plan, or nothing if a direct convolution is expected to do as well.
///
/// So that other sizes share large weights, a graph with free axes has fewer choices for them. With a free batch they
/// keep the form that suits one picture. With other free axes they are direct, or transformed for one size of tile.
std::optional<WinogradPlan> plan_winograd(const Target& target, const WinogradLayer& layer);

/// Whether applying the pool in the convolution is worth the plans that it rules out.
bool pays_to_fuse_pool(const Target& target, const Geometry& geometry, const Geometry& pool);

/// A tile's outputs along one axis: `count` of them from `first` on, a dilation apart. So a dilated convolution is
/// several undilated ones, interleaved.
struct TileSpan {
  int64_t first;
  int count;
};
/// The tiles that cover the outputs which the pool, if any, reads.
CountedVector<TileSpan> tile_spans(const Axis& axis, const Axis* pool, int outputs);

/// A convolution whose window moves along one axis, as one over lines of pixels. If that axis is the height, a line is
/// a whole picture, and the taps are rows of it apart.
struct Lines {
  static constexpr int64_t kMostTaps = 64;
  static bool suits(const Geometry& geometry);

  explicit Lines(const Geometry& geometry);
  int64_t tiles() const { return count * tiles_per_line; }

  int64_t count, input_length, output_length, pad;
  int64_t taps, step;  ///< The pixels from one tap to the next, and from one of a tile's outputs to the next.
  int64_t piece_taps, pieces;
  int outputs;  ///< Of a tile.
  int64_t tiles_per_line;
};

struct LinePlan {
  int64_t blocks;
  int64_t pieces_at_once;
};
/// Nothing if a direct convolution is expected to do as well.
std::optional<LinePlan> plan_line_winograd(const Target& target, const Geometry& geometry);
StepPtr make_line_winograd_step(const StepContext& context, const Layer& layer, const LinePlan& plan);

/// These give null if a direct convolution is expected to do as well.
StepPtr try_float_winograd(const StepContext& context, const Layer& layer, const std::optional<FusedPool>& pool);
StepPtr try_integer_winograd(const StepContext& context, const Layer& layer);
/// These follow any plan. The caller answers for the range of integer sums.
StepPtr make_float_winograd_step(const StepContext& context, const Layer& layer, const WinogradPlan& plan,
                                 const std::optional<FusedPool>& pool);
StepPtr make_integer_winograd_step(const StepContext& context, const Layer& layer, const WinogradPlan& plan);

}  // namespace ingot::cpu
