// Pools of pictures.
#include <cmath>

#include "cpu/steps/fused_pool.h"
#include "cpu/table.h"
#include "graph/graph.h"
#include "plan/examples.h"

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

/// With the channels first, vectors run along a line. A few lines at a time are pooled down into scratch memory, and
/// then across.
class PlanePoolStep final : public Step {
 public:
  PlanePoolStep(const StepContext& context, const Layer& layer)
      : geometry_(geometry_of(context.schedule, layer)),
        input_(layer.inputs[0]),
        output_(layer.outputs[0]),
        is_max_(layer.get<work::Pool>().is_max),
        pool_(row_kernels(context.target.isa).pool(pool_combiner(layer), DType::float32)),
        across_(row_kernels(context.target.isa).pool_lines),
        rows_(window_runs(geometry_.y, layer.get<work::Pool>().counts_padding, true)) {
    const Axis& x = geometry_.x;
    pitch_ = round_up(std::max(x.pad_begin + x.input, (x.output - 1) * x.stride + x.extent()), 16);
    lines_ = std::max<int64_t>(2048 / pitch_, 1);
    down_ = thread_scratch.add<float>(lines_ * pitch_ + 2 * row_kernels(context.target.isa).lanes);
    for (const WindowRun& run : window_runs(x, layer.get<work::Pool>().counts_padding, false))
      divisors_.push_back(std::max(static_cast<float>(run.divisor), 1.0F));
  }

  void run(const Frame& frame) const override {
    const int64_t pixels = geometry_.y.input * geometry_.x.input;
    frame.pool.run_ranges(geometry_.batch * geometry_.input_channels, ceil_div(kGrain, pixels),
                          [&](int64_t plane, int64_t last, int thread) {
                            // Pooling nothing gives what the padding must hold.
                            pool_({.input = frame.at<float>(input_),
                                   .pixels = 1,
                                   .channels = lines_ * pitch_,
                                   .divisor = 1,
                                   .output = frame.scratch<float>(thread, down_)});
                            for (; plane < last; ++plane) {
                              for (const WindowRun& run : rows_) {
                                for (int64_t done = 0; done < run.outputs; done += lines_)
                                  pool_lines(frame, thread, plane, run, done);
                              }
                            }
                          });
  }

 private:
  void pool_lines(const Frame& frame, int thread, int64_t plane, const WindowRun& run, int64_t done) const {
    const Axis y = geometry_.y;
    const Axis x = geometry_.x;
    const int64_t lines = std::min(lines_, run.outputs - done);
    auto* down = frame.scratch<float>(thread, down_);
    float* to = frame.at<float>(output_) + (plane * y.output + run.output + done) * x.output;
    const float taps = std::max(static_cast<float>(run.divisor), 1.0F);
    const bool is_all = x.is_identity();
    pool_({.input = frame.at<float>(input_) + (plane * y.input + run.input + done * y.stride) * x.input,
           .height = run.taps,
           .row_step = y.dilation * x.input,
           .width = 1,
           .pixels = lines,
           .pixel_step = y.stride * x.input,
           .channels = x.input,
           .divisor = is_all ? taps : 1,
           .output = is_all ? to : down + x.pad_begin,
           .output_pitch = is_all ? x.output : pitch_});
    if (!is_all) across_({down, lines, pitch_, x, is_max_ ? nullptr : divisors_.data(), taps, to});
  }

  Geometry geometry_;
  int input_, output_;
  bool is_max_;
  PoolKernel pool_;
  decltype(RowKernels::pool_lines) across_;
  CountedVector<WindowRun> rows_;
  CountedVector<float> divisors_;  ///< For each column of the result.
  int64_t pitch_, lines_;
  size_t down_;
};

class PoolIndicesStep final : public Step {
 public:
  PoolIndicesStep(const StepContext& /*context*/, const Layer& layer)
      : window_(layer.get<work::PoolIndices>().window),
        input_(layer.inputs[0]),
        output_(layer.outputs[0]),
        rows_(window_runs(axis_of(window_, 0), false, false)),
        columns_(window_runs(axis_of(window_, 1), false, false)) {}

  void run(const Frame& frame) const override {
    const int64_t height = window_.output[0];
    frame.pool.run_ranges(window_.batch * window_.input_channels * height, ceil_div(kGrain / 4, window_.input[1]),
                          [&](int64_t line, int64_t last, int) {
                            const float* x = frame.at<float>(input_);
                            const int64_t down = window_.dilations[0] * window_.input[1];
                            const int64_t across = window_.dilations[1];
                            for (int64_t* to = frame.at<int64_t>(output_) + line * window_.output[1]; line < last;
                                 ++line) {
                              const WindowRun row = rows_[line % height];
                              const int64_t start = (line / height * window_.input[0] + row.input) * window_.input[1];
                              for (const WindowRun& run : columns_)
                                *to++ = first_maximum(x, start + run.input, row.taps, down, run.taps, across);
                            }
                          });
  }

 private:
  /// NaN is the largest.
  static int64_t first_maximum(const float* x, int64_t start, int64_t rows, int64_t down, int64_t columns,
                               int64_t across) {
    if (rows == 0 || columns == 0) return -1;
    int64_t best = start;
    float largest = x[start];
    for (; rows > 0; --rows, start += down) {
      for (int64_t at = start; at < start + columns * across; at += across) {
        if (std::isnan(x[at])) [[unlikely]]
          return at;
        best += (at - best) & -int64_t{x[at] > largest};
        largest = std::max(largest, x[at]);
      }
    }
    return best;
  }

  Window window_;
  int input_, output_;
  CountedVector<WindowRun> rows_, columns_;
};

}  // namespace

void add_pool_kernels(Kernels& table) {
  table.push_back({
      .name = "pool",
      .summary = "FP32 and 8-bit pools",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return layer.is<work::Pool>() && has_planar_window(layer) &&
                   has_pool_kernel(schedule.slot(layer.inputs[0]).dtype);
          },
      .make = make_step<PoolStep>,
      .example =
          [](Example& e) {
            return average_pool(transpose(e.picture(9), {0, 3, 1, 2}), {3, 2}, {.strides = {2}, .pads = {1}});
          },
      .takes_pitch = takes_any_pitch,
  });
  table.push_back({
      .name = "plane pool",
      .summary = "FP32 pools whose channels are first",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            if (!takes_floats<work::Pool>(schedule, layer)) return false;
            const auto& pool = layer.get<work::Pool>();
            return !pool.channels_last && pool.window.input.size() == 2;
          },
      .make = make_step<PlanePoolStep>,
      .example =
          [](Example& e) {
            const Attributes window = {{attr::kernel, Ints{e.size(2, 3), 3}},
                                       {attr::strides, Ints{2, e.size(1, 3)}},
                                       {attr::pads, Ints(4, e.size(0, 1))},
                                       {attr::mode, e.size(0, 1) ? "max" : "average"}};
            return add_op(Op::Pool, {e.input({2, e.size(2, 5), e.size(3, 90), e.size(3, 70)})}, window);
          },
  });
  table.push_back({
      .name = "pool indices",
      .summary = "The places of FP32 maxima, in windows of two axes",
      .takes =
          [](const Schedule& schedule, const Layer& layer) {
            return takes_floats<work::PoolIndices>(schedule, layer) &&
                   layer.get<work::PoolIndices>().window.input.size() == 2;
          },
      .make = make_step<PoolIndicesStep>,
      .example = pool_indices_example,
  });
}

}  // namespace ingot::cpu
