// Along one axis, a transposed convolution's output `q * stride + phase` (before cropping) is the sum over j of
// input[q - j] * weight[j * stride + phase]. For each phase, that is an ordinary convolution over q. Phases share one
// only if they have weights at the same j: a weight of 0 in place of none would spread an infinite pixel as NaN.
#include <algorithm>
#include <map>

#include "base/shape.h"
#include "graph/graph.h"
#include "ingot/ops.h"
#include "ops/window.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// `count` phases from `first` on, along one axis. Each has `taps` weights, for j from `nearest` to `furthest`.
struct Phases {
  int64_t first = 0, count = 1;
  int64_t taps = 0, nearest = 0, furthest = 0;

  int64_t step() const { return taps > 1 ? (furthest - nearest) / (taps - 1) : 1; }
};

/// All the phases of an axis, in order.
CountedVector<Phases> split_phases(const Window& window, int axis) {
  const int64_t stride = window.strides[axis];
  std::map<int64_t, Phases> with_weights;
  for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
    const int64_t place = tap * window.dilations[axis];
    Phases& phase =
        with_weights.try_emplace(place % stride, Phases{place % stride, 1, 0, place / stride}).first->second;
    phase.furthest = place / stride;
    ++phase.taps;
  }
  CountedVector<Phases> runs;
  int64_t next = 0;
  for (const auto& [first, phase] : with_weights) {
    if (first > next) runs.push_back({next, first - next});
    if (!runs.empty() && runs.back().taps == phase.taps && runs.back().nearest == phase.nearest) {
      ++runs.back().count;
    } else {
      runs.push_back(phase);
    }
    next = first + 1;
  }
  if (next < stride) runs.push_back({next, stride - next});
  return runs;
}

/// From [in, out / groups, kh, kw] to [groups * phases_h * phases_w * out / groups, in / groups, taps_h, taps_w].
Tensor phase_weights(const Tensor& weights, const Window& window, const Phases& y, const Phases& x) {
  const int64_t group_inputs = window.input_channels / window.groups;
  const int64_t group_outputs = window.output_channels / window.groups;
  const auto source_tap = [&](const Phases& phases, int axis, int64_t phase, int64_t tap) {
    const int64_t j = phases.furthest - tap * phases.step();
    return (j * window.strides[axis] + phases.first + phase) / window.dilations[axis];
  };
  Tensor result(DType::float32, {window.output_channels * y.count * x.count, group_inputs, y.taps, x.taps});
  const auto from = weights.values<float>();
  const auto to = result.values<float>();
  const int64_t taps = y.taps * x.taps;
  for (int64_t phase = 0; phase < y.count * x.count; ++phase) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = source_tap(y, 0, phase / x.count, tap / x.taps) * window.kernel[1] +
                             source_tap(x, 1, phase % x.count, tap % x.taps);
      for (int64_t in = 0; in < window.input_channels; ++in) {
        const int64_t first_filter = (in / group_inputs * y.count * x.count + phase) * group_outputs;
        const int64_t plane = first_filter * group_inputs + in % group_inputs;
        for (int64_t out = 0; out < group_outputs; ++out) {
          to[(plane + out * group_inputs) * taps + tap] =
              from[(in * group_outputs + out) * window.kernel[0] * window.kernel[1] + source];
        }
      }
    }
  }
  return result;
}

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// The phases of one axis, and the values of q that are computed: enough for the output, and for no pad to be negative.
struct AxisPlan {
  AxisPlan(const Window& window, int axis)
      : runs(split_phases(window, axis)),
        first(floor_div(window.pad_begin[axis], window.strides[axis])),
        last(floor_div(window.pad_begin[axis] + window.output[axis] - 1, window.strides[axis])) {
    for (const Phases& phases : runs) {
      if (phases.taps == 0) continue;
      first = std::min(first, phases.furthest);
      last = std::max(last, window.input[axis] - 1 + phases.nearest);
    }
  }
  int64_t size() const { return last - first + 1; }

  CountedVector<Phases> runs;
  int64_t first, last;
};

Value joined(const std::vector<Value>& parts, int axis) { return parts.size() == 1 ? parts[0] : concat(parts, axis); }

}  // namespace

Value conv_transpose_as_conv(const Value& x, const Tensor& weights, const Attributes& attributes,
                             ConstantCache& cache) {
  const Window window = conv_transpose_window(attributes, x.shape(), weights.shape());
  const Shape& stride = window.strides;
  const AxisPlan rows(window, 0);
  const AxisPlan columns(window, 1);
  const auto convolve = [&](const Phases& down, const Phases& across) {
    const Shape shape = {window.batch, window.groups, down.count, across.count, window.output_channels / window.groups,
                         rows.size(),  columns.size()};
    if (down.taps == 0 || across.taps == 0) return add_op(Op::Expand, {scalar_like(x, 0), ints_like(x, shape)});
    const std::string recipe = "phases" + to_string(stride) + to_string(window.dilations) +
                               to_string(Shape{window.groups, down.first, across.first});
    const Tensor filters =
        cache.tensor(recipe, {weights}, [&] { return phase_weights(weights, window, down, across); });
    const Ints pads = {down.furthest - rows.first, across.furthest - columns.first,
                       rows.last - down.nearest - (window.input[0] - 1),
                       columns.last - across.nearest - (window.input[1] - 1)};
    const Attributes settings = {
        {attr::pads, pads}, {attr::dilations, Ints{down.step(), across.step()}}, {attr::groups, window.groups}};
    return reshape_to(add_op(Op::Conv, {x, x.graph().constant(filters)}, settings), shape);
  };
  std::vector<Value> lines;
  for (const Phases& down : rows.runs) {
    std::vector<Value> parts;
    for (const Phases& across : columns.runs) parts.push_back(convolve(down, across));
    lines.push_back(joined(parts, 3));
  }

  const Value y =
      reshape_to(transpose(joined(lines, 2), {0, 1, 4, 5, 2, 6, 3}),
                 {window.batch, window.output_channels, rows.size() * stride[0], columns.size() * stride[1]});
  if (y.shape()[2] == window.output[0] && y.shape()[3] == window.output[1]) return y;
  const Ints starts = {window.pad_begin[0] - rows.first * stride[0], window.pad_begin[1] - columns.first * stride[1]};
  const Ints ends = {starts[0] + window.output[0], starts[1] + window.output[1]};
  return add_op(Op::Slice, {y, ints_like(y, starts), ints_like(y, ends), ints_like(y, {2, 3})});
}

}  // namespace ingot
