// Pool over channels-last pictures.
#include "cpu/steps/fused_pool.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

/// Neighbouring outputs along one axis whose windows have the same taps inside the picture.
struct WindowRun {
  int64_t output, outputs;
  int64_t input, taps;  ///< The first output's first tap that is inside, and how many are.
  int64_t divisor;
};

CountedVector<WindowRun> window_runs(const Axis& axis, bool count_padding, bool merge) {
  CountedVector<WindowRun> runs;
  for (int64_t i = 0; i < axis.output; ++i) {
    const auto taps_before = [&](int64_t edge) {
      return std::min(ceil_div(std::max<int64_t>(edge - axis.origin(i), 0), axis.dilation), axis.kernel);
    };
    const int64_t taps = taps_before(axis.input) - taps_before(0);
    const WindowRun run{i, 1, taps > 0 ? axis.origin(i) + taps_before(0) * axis.dilation : 0, taps,
                        count_padding ? taps_before(axis.input + axis.pad_end) : taps};
    if (merge && !runs.empty() && taps == axis.kernel && runs.back().taps == taps) {
      ++runs.back().outputs;
    } else {
      runs.push_back(run);
    }
  }
  return runs;
}

class PoolStep final : public Step {
 public:
  PoolStep(const StepContext& context, const Layer& layer)
      : geometry_(geometry_of(context.schedule, layer)),
        input_(context.matrix(layer.inputs[0])),
        output_(context.matrix(layer.outputs[0])),
        pool_(row_kernels(context.target.isa).pool(pool_combiner(layer), context.slot(input_.slot).dtype)),
        rows_(window_runs(geometry_.y, layer.get<work::Pool>().counts_padding, false)),
        columns_(window_runs(geometry_.x, layer.get<work::Pool>().counts_padding, true)) {}

  void run(const Frame& frame) const override {
    const Axis& y = geometry_.y;
    const Axis& x = geometry_.x;
    const int64_t grain = ceil_div(kGrain, x.input * input_.columns);
    frame.pool.run_ranges(geometry_.batch * y.output, grain, [&](int64_t first, int64_t last, int) {
      for (int64_t line = first; line < last; ++line) {
        const WindowRun& row = rows_[line % y.output];
        for (const WindowRun& run : columns_) {
          pool_({.input = frame.at<void>(input_, (line / y.output * y.input + row.input) * x.input + run.input),
                 .height = row.taps,
                 .row_step = y.dilation * x.input * input_.pitch,
                 .width = run.taps,
                 .column_step = x.dilation * input_.pitch,
                 .pixels = run.outputs,
                 .pixel_step = x.stride * input_.pitch,
                 .channels = input_.columns,
                 .divisor = std::max(static_cast<float>(row.divisor) * static_cast<float>(run.divisor), 1.0F),
                 .output = frame.at<void>(output_, line * x.output + run.output),
                 .output_pitch = output_.pitch});
        }
      }
    });
  }

 private:
  Geometry geometry_;
  Matrix input_;
  Matrix output_;
  PoolKernel pool_;
  CountedVector<WindowRun> rows_;
  CountedVector<WindowRun> columns_;
};

}  // namespace

void add_pool_kernels(Kernels& table) {
  table.push_back({
      .name = "pool",
      .summary = "FP32 and 8-bit pools of one or two axes",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return layer.is<work::Pool>() && has_planar_window(layer) &&
                   has_pool_kernel(schedule.slot(layer.inputs[0]).dtype);
          },
      .make = make_step<PoolStep>,
      .example =
          [](Example& e) {
            return average_pool(e.picture(e.size(1, 40)), {3, 2}, {.strides = {2}, .pads = {1}});
          },
      .takes_pitch = takes_any_pitch,
  });
}

}  // namespace ingot::cpu
