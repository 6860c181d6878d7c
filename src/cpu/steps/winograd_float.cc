// Winograd's method in float32.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/winograd_base.h"
#include "passes/thresholds.h"

namespace ingot::cpu {
namespace {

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
    CountedVector<float> filters(layout.depth() * panel.width);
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

const float* pack_winograd_filters(const StepContext& context, const Tensor& weights, const FilterLayout& layout,
                                   int side) {
  return context.pack<float>(fmt::format("cpu winograd {}, {}", side, layout.key()), {weights},
                             [&] { return transform_filters(context, weights, layout, side); });
}

const float* pack_in_bf16(const StepContext& context, const Tensor& weights, const FilterLayout& layout, int side) {
  return context.pack<float>(fmt::format("cpu bf16 winograd {}, {}", side, layout.key()), {weights}, [&] {
    const Buffer floats = transform_filters(context, weights, layout, side);
    const int64_t depth = layout.group_inputs;
    const int64_t words = ceil_div(depth, 2);
    Buffer packed(words * layout.total_width * side * side * sizeof(float));
    context.fill(packed, int64_t{side} * side, [&](int64_t position) {
      for (const Panel& panel : layout.panels) {
        const int64_t start = position * layout.total_width + panel.start;
        bf16_kernels(context.target.isa)
            .pack(floats.as<float>() + start * depth, panel.width, depth, panel.width,
                  packed.as<float>() + start * words);
      }
    });
    return packed;
  });
}

/// Plain sums of whole numbers are exact, and a threshold after them may count on it.
bool needs_exact_sums(const Layer& layer, const Tensor& weights) {
  const auto jumps = [](const Instruction& step) { return is_threshold(step.function, step.dtype); };
  return std::ranges::any_of(layer.epilogue, jumps) && are_whole_numbers(weights);
}

class FloatWinogradStep final : public WinogradStep<float> {
 public:
  FloatWinogradStep(const StepContext& context, const Layer& layer, const WinogradPlan& plan,
                    const std::optional<FusedPool>& pool)
      : WinogradStep(context, layer, plan, pool ? &pool->geometry : nullptr,
                     {.gemm = plan.in_bf16 ? bf16_kernels(context.target.isa).gemm : float_gemm(context.target.isa),
                      .transforms = winograd_kernels(context.target.isa, plan.side, plan.outputs),
                      .narrow = plan.in_bf16 ? bf16_kernels(context.target.isa).narrow : nullptr}),
        epilogue_(context, layer),
        pool_(pool) {
    if (plan.in_bf16) kernel = "bf16 " + kernel;
    if (pool_) kernel += " + pool";
    const Tensor& weights = context.slot(layer.inputs[1]).constant;
    weights_ = (plan.in_bf16 ? pack_in_bf16 : pack_winograd_filters)(context, weights, layout_, plan.side);
    guard_.emplace(context, weights, geometry_, arithmetic_.transforms, plan.outputs, thread_scratch);
    if (pool_ || epilogue_.has_rest()) reserve_tile();
  }

 private:
  void finish(const Frame& frame, int thread, const Tile& tile, OutputTile job) const override {
    job.bias = epilogue_.bias;
    job.clamp = epilogue_.clamp;
    job.addend = frame.at<float>(epilogue_.addend, tile.pixel);
    job.addend_row_step = row_pixels() * epilogue_.addend.pitch;
    job.addend_column_step = geometry_.x.dilation * epilogue_.addend.pitch;
    if (pool_ || epilogue_.has_rest()) divert(frame, thread, job);
    const auto slice = [&](int64_t tap) { return input_of(frame, tile, tap); };
    tile.drowned ? guard_->transform_output(frame, thread, std::ref(slice), job, tile.drowned)
                 : arithmetic_.transforms.output(job);
    if (pool_) return pool_tile(frame, tile, job);
    if (epilogue_.has_rest()) apply(epilogue_, frame, tile, job);
  }

  void pool_tile(const Frame& frame, const Tile& tile, const OutputTile& from) const {
    const Axis& y = pool_->geometry.y;
    const Axis& x = pool_->geometry.x;
    const int64_t whole = from.columns / x.kernel;
    int64_t pixel = (tile.image * y.output + tile.y.first / y.kernel) * x.output + tile.x.first / x.kernel;
    for (int64_t row = 0; row < from.rows; row += y.kernel, pixel += x.output) {
      const auto pool = [&](int64_t first, int64_t pixels, int64_t width) {
        pool_->run({static_cast<const float*>(from.output) + row * from.row_step + first * x.kernel * from.column_step,
                    std::min(y.kernel, from.rows - row), from.row_step, width, from.column_step, pixels,
                    x.kernel * from.column_step, from.channels, pool_->divisor,
                    frame.at<void>(pool_->output, pixel + first), pool_->output.pitch});
      };
      pool(0, whole, x.kernel);
      if (whole * x.kernel < from.columns) pool(whole, 1, from.columns - whole * x.kernel);
    }
  }

  FloatEpilogue epilogue_;
  std::optional<FusedPool> pool_;
};

}  // namespace

StepPtr make_float_winograd_step(const StepContext& context, const Layer& layer, const WinogradPlan& plan,
                                 const std::optional<FusedPool>& pool) {
  return std::make_unique<FloatWinogradStep>(context, layer, plan, pool);
}

StepPtr try_float_winograd(const StepContext& context, const Layer& layer, const std::optional<FusedPool>& pool) {
  const Tensor& weights = context.slot(layer.inputs[1]).constant;
  if (needs_exact_sums(layer, weights)) return nullptr;
  const WinogradLayer candidate{.geometry = geometry_of(context.schedule, layer),
                                .pool = pool ? &pool->geometry : nullptr,
                                .direct_in_bf16 = layer.precision == Precision::bf16};
  if (!pool && !candidate.direct_in_bf16) {
    if (const auto lines = plan_line_winograd(context.target, candidate.geometry))
      return make_line_winograd_step(context, layer, *lines);
  }
  const std::optional<WinogradPlan> plan = plan_winograd(context.target, candidate);
  return plan ? make_float_winograd_step(context, layer, *plan, pool) : nullptr;
}

}  // namespace ingot::cpu
