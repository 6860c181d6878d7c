#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "cpu/epilogue.h"
#include "cpu/kernels/winograd.h"
#include "cpu/windows.h"
#include "cpu/winograd.h"

namespace ingot::cpu {
namespace {

/// The weight of a filter's tap at one interpolation point.
double filter_coefficient(int side, int64_t taps, int point, int64_t tap) {
  if (point == side - 1) return tap == taps - 1 ? 1 : 0;
  double coefficient = std::pow(kWinogradPoints[point], tap);
  for (int other = 0; other < side - 1; ++other) {
    if (other != point) coefficient /= kWinogradPoints[point] - kWinogradPoints[other];
  }
  return coefficient;
}

Buffer transform_filters(const StepContext& context, const Tensor& weights, const FilterLayout& layout, int side) {
  const int64_t size = weights.shape().back();
  const int positions = side * side;
  std::vector<float> transform;
  for (int position = 0; position < positions; ++position) {
    for (int64_t tap = 0; tap < layout.taps; ++tap) {
      transform.push_back(static_cast<float>(filter_coefficient(side, size, position / side, tap / size) *
                                             filter_coefficient(side, size, position % side, tap % size)));
    }
  }
  const int64_t matrix_size = layout.group_inputs * layout.total_width;
  Buffer packed(checked_multiply(matrix_size, positions) * sizeof(float));
  const GemmKernel<float> gemm = float_gemm(context.target.isa);
  context.fill(packed, std::ssize(layout.panels), [&](int64_t index) {
    const Panel& panel = layout.panels[index];
    std::vector<float> filters(layout.depth() * panel.width);
    pack_panel(row_kernels(context.target.isa), weights.values<float>().data() + panel.column * layout.depth(), 1,
               layout.depth(), layout.depth(), panel.columns, filters.data());
    // A few positions at a time, so that the writes form few streams.
    for (int64_t position = 0; position < positions; position += gemm.tile_rows) {
      float* to = packed.as<float>() + position * matrix_size + panel.start * layout.group_inputs;
      for (int64_t channel = 0; channel < layout.group_inputs; ++channel) {
        gemm.run({.rows = std::min(gemm.tile_rows, positions - position),
                  .columns = panel.width,
                  .a = transform.data() + position * layout.taps,
                  .a_pitch = layout.taps,
                  .depth = layout.taps,
                  .b = filters.data() + channel * layout.taps * panel.width,
                  .c = to + channel * panel.width,
                  .c_pitch = matrix_size});
      }
    }
  });
  return packed;
}

/// A block's transformed tiles are one matrix [tile, channel] per position, each in a slab of its own. A product is
/// written to a spare slab, and the slab that it read becomes the spare: that halves the memory, and the writes find
/// their lines in the cache.
class WinogradStep final : public Step {
 public:
  WinogradStep(const StepContext& context, const Layer& layer, const WinogradPlan& plan,
               const std::optional<FusedPool>& pool)
      : plan_(plan),
        geometry_(geometry_of(context.schedule, layer)),
        gemm_(float_gemm(context.target.isa)),
        transforms_(winograd_kernels(context.target.isa, plan.side, plan.outputs)),
        layout_(geometry_, gemm_.lanes, gemm_.panel_columns),
        epilogue_(context, layer),
        pool_(pool),
        input_(context.matrix(layer.inputs[0])),
        output_(context.matrix(layer.outputs[0])),
        row_spans_(tile_spans(geometry_.y, pool ? &pool->geometry.y : nullptr, plan.outputs)),
        column_spans_(tile_spans(geometry_.x, pool ? &pool->geometry.x : nullptr, plan.outputs)),
        tiles_(geometry_.batch * std::ssize(row_spans_) * std::ssize(column_spans_)),
        positions_(int64_t{plan.side} * plan.side),
        input_width_(round_up(input_.columns, gemm_.lanes)) {
    kernel = fmt::format("winograd F({},{}){}", plan.outputs, geometry_.x.kernel, pool ? " + pool" : "");
    weights_ = pack_winograd_filters(context, context.slot(layer.inputs[1]).constant, layout_, plan.side);
    zeros_ =
        reinterpret_cast<const float*>(constant_bytes(context, plan.side * geometry_.x.dilation * input_.pitch * 4));

    // An odd number of cache lines spreads the positions over all sets of the cache.
    const int64_t slab_lines =
        ceil_div(ceil_div(tiles_, plan.blocks) * std::max(input_width_, layout_.total_width), 16);
    slab_size_ = (slab_lines | 1) * 16;
    spares_ = plan.cooperative ? context.target.threads : 1;
    ScratchLayout& scratch = plan.cooperative ? shared_scratch : thread_scratch;
    slabs_ = scratch.add<float>(slab_size_ * (positions_ + spares_));
    if (plan.cooperative) spare_ = thread_scratch.add<int64_t>(1);
    if (pool_ || epilogue_.has_rest())
      tile_ = thread_scratch.add<float>(layout_.total_width * plan.outputs * plan.outputs);
  }

  void run(const Frame& frame) const override {
    if (plan_.cooperative) {
      for (int64_t index = 0; index < plan_.blocks; ++index) run_together(frame, index);
      return;
    }
    frame.pool.run(plan_.blocks, [&](int64_t index, int thread) {
      TileBlock block = block_at(index, frame.scratch<float>(thread, slabs_));
      for (int64_t tile = 0; tile < block.count; ++tile) transform_input(frame, block, tile);
      int64_t spare = 0;
      for (int64_t position = 0; position < positions_; ++position) {
        multiply(block, position, spare, weights_after(index, position, thread, frame.pool.size()));
      }
      for (int64_t tile = 0; tile < block.count; ++tile) transform_output(frame, thread, block, tile);
    });
  }

  Upcoming first_weights(int thread, int threads) const override {
    return weights_of(plan_.cooperative ? ThreadPool::share_start(positions_, thread, threads) % positions_ : 0,
                      layout_.panels[0]);
  }

 private:
  struct TileBlock {
    int64_t first, count;
    float* slabs;
    std::array<int64_t, size_t{kLargestTile} * kLargestTile> products;  ///< Where each position's lies in the slabs.
  };
  struct Tile {
    int64_t image;
    TileSpan y, x;
  };

  Upcoming weights_of(int64_t position, const Panel& panel) const {
    return {weights_ + (position * layout_.total_width + panel.start) * input_.columns,
            panel.width * input_.columns * 4};
  }

  /// What a thread multiplies by after this position of a block, as long as it keeps to its share of the tasks.
  Upcoming weights_after(int64_t block, int64_t position, int thread, int threads) const {
    const auto share_end = [&](int64_t tasks) { return ThreadPool::share_start(tasks, thread + 1, threads); };
    if (position + 1 != (plan_.cooperative ? share_end(positions_) : positions_))
      return weights_of((position + 1) % positions_, layout_.panels[0]);
    const bool last = block + 1 == (plan_.cooperative ? plan_.blocks : share_end(plan_.blocks));
    return last && !later_weights.empty() ? later_weights[thread] : first_weights(thread, threads);
  }

  TileBlock block_at(int64_t index, float* slabs) const {
    const int64_t first = tiles_ * index / plan_.blocks;
    return {first, tiles_ * (index + 1) / plan_.blocks - first, slabs};
  }

  Tile tile_at(int64_t index) const {
    const int64_t line = index / std::ssize(column_spans_);
    return {line / std::ssize(row_spans_), row_spans_[line % row_spans_.size()],
            column_spans_[index % column_spans_.size()]};
  }

  void run_together(const Frame& frame, int64_t index) const {
    TileBlock block = block_at(index, reinterpret_cast<float*>(frame.shared_scratch + slabs_));
    frame.pool.run_ranges(block.count, 1, [&](int64_t first, int64_t last, int) {
      for (int64_t tile = first; tile < last; ++tile) transform_input(frame, block, tile);
    });
    for (int thread = 0; thread < spares_; ++thread) *frame.scratch<int64_t>(thread, spare_) = thread * slab_size_;
    frame.pool.run(positions_, [&](int64_t position, int thread) {
      multiply(block, position, *frame.scratch<int64_t>(thread, spare_),
               weights_after(index, position, thread, frame.pool.size()));
    });
    frame.pool.run_ranges(block.count, 1, [&](int64_t first, int64_t last, int thread) {
      for (int64_t tile = first; tile < last; ++tile) transform_output(frame, thread, block, tile);
    });
  }

  void transform_input(const Frame& frame, const TileBlock& block, int64_t index) const {
    const Tile tile = tile_at(block.first + index);
    const Axis& y = geometry_.y;
    const Axis& x = geometry_.x;
    const int64_t left = x.origin(tile.x.first);
    const auto columns_before = [&](int64_t edge) {
      return static_cast<int>(std::min<int64_t>(ceil_div(std::max<int64_t>(edge - left, 0), x.dilation), plan_.side));
    };
    InputTile job{.column_step = x.dilation * input_.pitch,
                  .first_column = columns_before(0),
                  .end_column = columns_before(x.input),
                  .channels = input_.columns,
                  .positions = block.slabs + spares_ * slab_size_ + index * input_width_,
                  .position_step = slab_size_};
    for (int i = 0; i < plan_.side && job.first_column < job.end_column; ++i) {
      const int64_t row = y.origin(tile.y.first) + i * y.dilation;
      const int64_t pixel = (tile.image * y.input + row) * x.input + left + job.first_column * x.dilation;
      job.rows[i] = y.contains(row) ? frame.at<float>(input_, pixel) : zeros_;
    }
    transforms_.input(job);
  }

  void multiply(TileBlock& block, int64_t position, int64_t& spare, Upcoming next_weights) const {
    const int64_t depth = input_.columns;
    const int64_t source = (spares_ + position) * slab_size_;
    block.products[position] = std::exchange(spare, source);
    const bool last = position + 1 == positions_;
    const int64_t part = block.count * input_width_ / std::ssize(layout_.panels);
    Gemm<float> gemm{.rows = block.count,
                     .a = block.slabs + source,
                     .a_pitch = input_width_,
                     .depth = depth,
                     .c_pitch = layout_.total_width};
    for (const Panel& panel : layout_.panels) {
      gemm.columns = panel.width;
      gemm.b = static_cast<const float*>(weights_of(position, panel).data);
      gemm.c = block.slabs + block.products[position] + panel.start;
      gemm.next_b = &panel == &layout_.panels.back() ? next_weights : weights_of(position, (&panel)[1]);
      if (plan_.cooperative && !last) {
        gemm.next_a = {block.slabs + source + slab_size_ + (&panel - layout_.panels.data()) * part, part * 4};
      }
      gemm_.run(gemm);
    }
  }

  void transform_output(const Frame& frame, int thread, const TileBlock& block, int64_t index) const {
    const Tile tile = tile_at(block.first + index);
    const int64_t pixel = (tile.image * geometry_.y.output + tile.y.first) * geometry_.x.output + tile.x.first;
    const int64_t row_pixels = geometry_.y.dilation * geometry_.x.output;
    const int64_t column_pixels = geometry_.x.dilation;
    const bool direct = !pool_ && !epilogue_.has_rest();
    const OutputTile job{.positions = block.slabs + index * layout_.total_width,
                         .position_offsets = block.products.data(),
                         .channels = output_.columns,
                         .rows = tile.y.count,
                         .columns = tile.x.count,
                         .bias = epilogue_.bias,
                         .clamp = epilogue_.clamp,
                         .addend = frame.at<float>(epilogue_.addend, pixel),
                         .addend_row_step = row_pixels * epilogue_.addend.pitch,
                         .addend_column_step = column_pixels * epilogue_.addend.pitch,
                         .output = direct ? frame.at<float>(output_, pixel) : frame.scratch<float>(thread, tile_),
                         .row_step = direct ? row_pixels * output_.pitch : plan_.outputs * layout_.total_width,
                         .column_step = direct ? column_pixels * output_.pitch : layout_.total_width};
    transforms_.output(job);
    if (pool_) return pool_tile(frame, tile, job);
    const int64_t run = column_pixels == 1 ? job.columns : 1;
    for (int64_t y = 0; !direct && y < job.rows; ++y) {
      for (int64_t x = 0; x < job.columns; x += run) {
        const int64_t row = pixel + y * row_pixels + x * column_pixels;
        epilogue_.finish(frame, {row, run, 0, job.channels, job.output + y * job.row_step + x * job.column_step,
                                 job.column_step, frame.at<void>(output_, row), output_.pitch});
      }
    }
  }

  void pool_tile(const Frame& frame, const Tile& tile, const OutputTile& from) const {
    const Axis& y = pool_->geometry.y;
    const Axis& x = pool_->geometry.x;
    const int64_t whole = from.columns / x.kernel;
    int64_t pixel = (tile.image * y.output + tile.y.first / y.kernel) * x.output + tile.x.first / x.kernel;
    for (int64_t row = 0; row < from.rows; row += y.kernel, pixel += x.output) {
      const auto pool = [&](int64_t first, int64_t pixels, int64_t width) {
        pool_->run({from.output + row * from.row_step + first * x.kernel * from.column_step,
                    std::min(y.kernel, from.rows - row), from.row_step, width, from.column_step, pixels,
                    x.kernel * from.column_step, from.channels, pool_->divisor,
                    frame.at<void>(pool_->output, pixel + first), pool_->output.pitch});
      };
      pool(0, whole, x.kernel);
      if (whole * x.kernel < from.columns) pool(whole, 1, from.columns - whole * x.kernel);
    }
  }

  WinogradPlan plan_;
  Geometry geometry_;
  GemmKernel<float> gemm_;
  WinogradKernels transforms_;
  FilterLayout layout_;
  FloatEpilogue epilogue_;
  std::optional<FusedPool> pool_;
  Matrix input_;
  Matrix output_;
  std::vector<TileSpan> row_spans_;
  std::vector<TileSpan> column_spans_;
  int64_t tiles_;
  int64_t positions_;
  int64_t input_width_;
  const float* weights_;
  const float* zeros_;
  int64_t slab_size_;
  int64_t spares_;  ///< The first slabs.
  size_t slabs_;
  size_t spare_ = 0;
  size_t tile_ = 0;
};

}  // namespace

const float* pack_winograd_filters(const StepContext& context, const Tensor& weights, const FilterLayout& layout,
                                   int side) {
  return context.pack<float>(fmt::format("cpu winograd {}, {}", side, layout.key()), {weights},
                             [&] { return transform_filters(context, weights, layout, side); });
}

StepPtr make_winograd_step(const StepContext& context, const Layer& layer, const WinogradPlan& plan,
                           const std::optional<FusedPool>& pool) {
  return std::make_unique<WinogradStep>(context, layer, plan, pool);
}

}  // namespace ingot::cpu
