// Winograd's method along one axis, for FP32 filters of any length. A long filter is cut into pieces of a few taps,
// whose transformed inputs are multiplied as if they were more channels.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "cpu/steps/epilogue.h"
#include "cpu/steps/windows.h"
#include "cpu/steps/winograd_base.h"

namespace ingot::cpu {
namespace {

constexpr int kSide = kLargestTile;

/// For each position, panels of [piece, channel, width].
Buffer transform_pieces(const StepContext& context, const Tensor& weights, const Geometry& geometry,
                        const FilterLayout& layout, const Lines& lines) {
  const int64_t channels = geometry.input_channels;
  const int64_t depth = lines.pieces * channels;
  Buffer packed(checked_multiply(kSide * depth, layout.total_width) * sizeof(float));
  context.fill(packed, std::ssize(layout.panels), [&](int64_t index) {
    Panel panel = layout.panels[index];
    const int64_t start = std::exchange(panel.start, 0);
    const int64_t size = channels * panel.width;
    CountedVector<float> taps(lines.taps * size);
    pack_constant_panel(context, weights, geometry, layout, panel, taps.data());
    for (int position = 0; position < kSide; ++position) {
      for (int64_t tap = 0; tap < lines.taps; ++tap) {
        const auto factor =
            static_cast<float>(filter_coefficient(kSide, lines.piece_taps, position, tap % lines.piece_taps));
        float* to =
            packed.as<float>() + (position * layout.total_width + start) * depth + tap / lines.piece_taps * size;
#pragma omp simd
        for (int64_t i = 0; i < size; ++i) to[i] += factor * taps[tap * size + i];
      }
    }
  });
  return packed;
}

class LineWinogradStep final : public Step {
 public:
  LineWinogradStep(const StepContext& context, const Layer& layer, const LinePlan& plan)
      : geometry_(geometry_of(context.schedule, layer)),
        lines_(geometry_),
        plan_(plan),
        gemm_(float_gemm(context.target.isa)),
        transforms_(line_winograd_kernels(context.target.isa, lines_.outputs)),
        layout_(context.cache, geometry_, gemm_.lanes, gemm_.panel_columns),
        input_(context.matrix(layer.inputs[0])),
        output_(context.matrix(layer.outputs[0])),
        epilogue_(context, layer),
        filters_(context.slot(layer.inputs[1]).constant),
        weights_(context.pack<float>("cpu winograd pieces, " + layout_.key(), {filters_},
                                     [&] { return transform_pieces(context, filters_, geometry_, layout_, lines_); })),
        importance_(channel_importance(context, filters_, 1, 1)),
        zeros_(reinterpret_cast<const float*>(constant_bytes(context, input_.columns * int64_t{sizeof(float)}))),
        pitch_(round_up(plan.pieces_at_once * input_.columns + gemm_.lanes - 1, 16) | 16) {
    kernel = fmt::format("winograd F({},{}) in lines", lines_.outputs, lines_.piece_taps);
    const int64_t tiles = ceil_div(lines_.tiles(), plan.blocks);
    // An odd number of cache lines spreads the positions over all sets of the cache.
    input_slab_ = (tiles | 1) * pitch_;
    product_slab_ = round_up(tiles * layout_.total_width, 16) | 16;
    for (int position = 0; position < kSide; ++position) product_offsets_[position] = position * product_slab_;
    inputs_ = thread_scratch.add<float>(kSide * input_slab_);
    products_ = thread_scratch.add<float>(kSide * product_slab_);
    tiles_ = thread_scratch.add<Tile>(tiles);
    windows_ = thread_scratch.add<float>(kChannelsPerPass * lines_.taps * kWindowPitch);
    sums_ = thread_scratch.add<float>(output_.columns * kWindowPitch);
    if (epilogue_.has_rest()) results_ = thread_scratch.add<float>(tiles * lines_.outputs * layout_.total_width);
  }

  void run(const Frame& frame) const override {
    frame.pool.run(plan_.blocks, [&](int64_t block, int thread) {
      const int64_t first = lines_.tiles() * block / plan_.blocks;
      const std::span tiles(frame.scratch<Tile>(thread, tiles_), lines_.tiles() * (block + 1) / plan_.blocks - first);
      list_tiles(frame, first, tiles);
      for (int64_t piece = 0; piece < lines_.pieces; piece += plan_.pieces_at_once) {
        const int64_t count = std::min(plan_.pieces_at_once, lines_.pieces - piece);
        transform_inputs(frame, thread, tiles, piece, count);
        multiply(frame, thread, std::ssize(tiles), piece, count);
      }
      transform_outputs(frame, thread, tiles);
    });
  }

  Upcoming first_weights(int /*thread*/, int /*threads*/) const override { return weights_of(0, layout_.panels[0], 0); }

 private:
  static constexpr int64_t kChannelsPerPass = 16;
  static constexpr int64_t kWindowPitch = 16;

  struct Tile {
    const float* line;  ///< The first pixel of its line of the input.
    int64_t origin;     ///< Along that, where its first window starts.
    int64_t pixel;      ///< The row of the output that its first result belongs in.
    int outputs;
    float energy;
  };

  void list_tiles(const Frame& frame, int64_t first, std::span<Tile> tiles) const {
    const int64_t step = lines_.step;
    int64_t line = first / lines_.tiles_per_line;
    const auto [chunk, first_offset] = std::div(first % lines_.tiles_per_line, step);
    int64_t start = chunk * lines_.outputs * step;
    int64_t offset = first_offset;
    for (Tile& tile : tiles) {
      const int64_t at = start + offset;
      const int64_t left = lines_.output_length - at;
      tile = {frame.at<float>(input_, line * lines_.input_length), at - lines_.pad, line * lines_.output_length + at,
              left >= lines_.outputs * step ? lines_.outputs : static_cast<int>(ceil_div(left, step)), 0};
      if (++offset == step) start += lines_.outputs * std::exchange(offset, 0);
      if (start + offset < lines_.output_length) continue;
      ++line;
      start = offset = 0;
    }
  }

  /// The pixel under tap `tap` of the tile's first window.
  const float* pixel(const Tile& tile, int64_t tap) const {
    const int64_t at = tile.origin + tap * lines_.step;
    return at >= 0 && at < lines_.input_length ? tile.line + at * input_.pitch : zeros_;
  }

  void transform_inputs(const Frame& frame, int thread, std::span<Tile> tiles, int64_t first, int64_t count) const {
    InputTile job{.channels = input_.columns, .position_step = input_slab_, .importance = importance_};
    auto* row = frame.scratch<float>(thread, inputs_);
    for (Tile& tile : tiles) {
      for (int64_t piece = 0; piece < count; ++piece) {
        for (int i = 0; i < kSide; ++i) job.rows[i] = pixel(tile, (first + piece) * lines_.piece_taps + i);
        job.positions = row + piece * input_.columns;
        tile.energy += transforms_.input(job);
      }
      row += pitch_;
    }
  }

  /// Those of one pass, which starts at `piece`.
  Upcoming weights_of(int position, const Panel& panel, int64_t piece) const {
    const int64_t channels = input_.columns;
    return {
        weights_ + ((position * layout_.total_width + panel.start) * lines_.pieces + piece * panel.width) * channels,
        std::min(plan_.pieces_at_once, lines_.pieces - piece) * channels * panel.width * 4};
  }

  void multiply(const Frame& frame, int thread, int64_t tiles, int64_t piece, int64_t count) const {
    Gemm<float> gemm{.rows = tiles,
                     .a_pitch = pitch_,
                     .depth = count * input_.columns,
                     .c_pitch = layout_.total_width,
                     .addend_pitch = layout_.total_width};
    for (int position = 0; position < kSide; ++position) {
      gemm.a = frame.scratch<float>(thread, inputs_) + position * input_slab_;
      for (const Panel& panel : layout_.panels) {
        gemm.columns = panel.width;
        gemm.b = static_cast<const float*>(weights_of(position, panel, piece).data);
        gemm.c = frame.scratch<float>(thread, products_) + position * product_slab_ + panel.start;
        gemm.addend = piece > 0 ? gemm.c : nullptr;
        gemm.next_b = &panel != &layout_.panels.back() ? weights_of(position, (&panel)[1], piece)
                      : position + 1 < kSide           ? weights_of(position + 1, layout_.panels[0], piece)
                                             : weights_of(0, layout_.panels[0], (piece + count) % lines_.pieces);
        gemm_.run(gemm);
      }
    }
  }

  /// Results that go through the rest of an epilogue are first laid out so that neighbouring pixels lie together.
  void transform_outputs(const Frame& frame, int thread, std::span<const Tile> tiles) const {
    OutputTile job{.positions = frame.scratch<float>(thread, products_),
                   .position_offsets = product_offsets_.data(),
                   .channels = output_.columns,
                   .rows = 1,
                   .bias = epilogue_.bias,
                   .clamp = epilogue_.clamp,
                   .addend_column_step = lines_.step * epilogue_.addend.pitch,
                   .column_step = lines_.step * output_.pitch};
    const int64_t width = layout_.total_width;
    float* results = epilogue_.has_rest() ? frame.scratch<float>(thread, results_) : nullptr;
    Block waiting{.columns = output_.columns, .accumulator_pitch = width, .output_pitch = output_.pitch};
    for (std::span<const Tile> run; !tiles.empty(); tiles = tiles.subspan(run.size())) {
      run = interleaved_run(tiles);
      for (const Tile& tile : run) {
        job.columns = tile.outputs;
        job.addend = frame.at<float>(epilogue_.addend, tile.pixel);
        job.output = results ? results + (&tile - run.data()) * width : frame.at<float>(output_, tile.pixel);
        if (results) job.column_step = std::ssize(run) * width;
        is_uneven(tile) ? sum_directly(frame, thread, tile, job) : transforms_.output(job);
        job.positions = static_cast<const float*>(job.positions) + width;
      }
      for (int i = 0; results && i < run[0].outputs; ++i, results += std::ssize(run) * width)
        queue_rows(frame, waiting, run[0].pixel + i * lines_.step, std::ssize(run), results);
    }
    if (waiting.rows > 0) epilogue_.finish(frame, waiting);
  }

  /// The first tiles, as far as they are alike and start at neighbouring pixels.
  static std::span<const Tile> interleaved_run(std::span<const Tile> tiles) {
    const auto last = std::ranges::adjacent_find(
        tiles, [](const Tile& a, const Tile& b) { return b.pixel != a.pixel + 1 || b.outputs != a.outputs; });
    return {tiles.begin(), last == tiles.end() ? last : last + 1};
  }

  /// `results` follow those that are waiting, which are finished first unless their rows do too.
  void queue_rows(const Frame& frame, Block& waiting, int64_t first, int64_t rows, const float* results) const {
    if (waiting.rows > 0 && waiting.row + waiting.rows == first) {
      waiting.rows += rows;
      return;
    }
    if (waiting.rows > 0) epilogue_.finish(frame, waiting);
    waiting.row = first;
    waiting.rows = rows;
    waiting.accumulator = results;
    waiting.output = frame.at<void>(output_, first);
  }

  /// By the rules of `OutlierGuard`, but for the whole tile.
  bool is_uneven(const Tile& tile) const {
    if (!std::isfinite(tile.energy)) return true;
    const float least = tile.energy / kLargestEnergyRatio;
    std::array<const float*, Lines::kMostTaps + kSide> pixels;
    std::array<float, pixels.size()> energies;
    // Every window holds one of these two.
    pixels[0] = pixel(tile, lines_.taps - (lines_.taps == tile.outputs ? 2 : 1));
    pixels[1] = pixel(tile, tile.outputs - 1);
    transforms_.energies(pixels.data(), 2, input_.columns, importance_, energies.data());
    if (std::min(energies[0], energies[1]) >= least) return false;

    const int count = static_cast<int>(lines_.taps) + tile.outputs - 1;
    for (int i = 0; i < count; ++i) pixels[i] = pixel(tile, i);
    transforms_.energies(pixels.data(), count, input_.columns, importance_, energies.data());
    for (int i = 0; i < tile.outputs; ++i) {
      if (std::accumulate(&energies[i], &energies[i + lines_.taps], 0.0F) < least) return true;
    }
    return holds_no_data(std::span(energies).first(count), tile.energy);
  }

  /// The filters are the rows of the left factor, just as the model has them.
  void sum_directly(const Frame& frame, int thread, const Tile& tile, const OutputTile& job) const {
    auto* windows = frame.scratch<float>(thread, windows_);
    auto* sums = frame.scratch<float>(thread, sums_);
    const int64_t width = round_up(tile.outputs, gemm_.lanes);
    std::fill_n(windows, kChannelsPerPass * lines_.taps * width, 0.0F);
    for (int64_t first = 0; first < input_.columns; first += kChannelsPerPass) {
      const int64_t channels = std::min(kChannelsPerPass, input_.columns - first);
      for (int64_t tap = 0; tap < lines_.taps; ++tap) {
        for (int i = 0; i < tile.outputs; ++i) {
          const float* from = pixel(tile, i + tap) + first;
          for (int64_t c = 0; c < channels; ++c) windows[(c * lines_.taps + tap) * width + i] = from[c];
        }
      }
      gemm_.run({.rows = output_.columns,
                 .columns = width,
                 .a = filters_.values<float>().data() + first * lines_.taps,
                 .a_pitch = input_.columns * lines_.taps,
                 .depth = channels * lines_.taps,
                 .b = windows,
                 .c = sums,
                 .c_pitch = kWindowPitch,
                 .addend = first == 0 ? nullptr : sums,
                 .addend_pitch = kWindowPitch});
    }
    for (int i = 0; i < tile.outputs; ++i) {
      for (int64_t c = 0; c < output_.columns; ++c) {
        const float sum =
            sums[c * kWindowPitch + i] + job.bias[c] + (job.addend ? job.addend[i * job.addend_column_step + c] : 0);
        static_cast<float*>(job.output)[i * job.column_step + c] = std::clamp(sum, job.clamp.low, job.clamp.high);
      }
    }
  }

  Geometry geometry_;
  Lines lines_;
  LinePlan plan_;
  GemmKernel<float> gemm_;
  WinogradKernels transforms_;
  FilterLayout layout_;
  Matrix input_;
  Matrix output_;
  FloatEpilogue epilogue_;
  Tensor filters_;
  const float* weights_;
  const float* importance_;
  const float* zeros_;
  int64_t pitch_;  ///< Of a tile's row in a slab of inputs, with room for the last piece's whole vectors.
  int64_t input_slab_, product_slab_;
  std::array<int64_t, kSide> product_offsets_;
  size_t inputs_, products_, tiles_, windows_, sums_;
  size_t results_ = 0;
};

}  // namespace

StepPtr make_line_winograd_step(const StepContext& context, const Layer& layer, const LinePlan& plan) {
  return std::make_unique<LineWinogradStep>(context, layer, plan);
}

}  // namespace ingot::cpu
