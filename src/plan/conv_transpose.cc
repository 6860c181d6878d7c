// Along one axis, a transposed convolution's output `q * stride + phase` (before cropping) is the sum over j of
// input[q - j] * weight[j * stride + phase]. For each phase, that is an ordinary convolution over q. Phases share one
// only if they have weights at the same j: a weight of 0 in place of none would spread an infinite pixel as NaN.
// The kernel may count as starting a few places late, and the crop as that much longer, so that it drops whole q's.
#include <algorithm>
#include <map>

#include "base/error.h"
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
  int64_t delay = 0;  ///< Of the kernel.

  int64_t step() const { return taps > 1 ? (furthest - nearest) / (taps - 1) : 1; }
};

/// All the phases of an axis, in order.
CountedVector<Phases> split_phases(const Window& window, int axis, int64_t delay) {
  const int64_t stride = window.strides[axis];
  std::map<int64_t, Phases> with_weights;
  for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
    const int64_t place = delay + tap * window.dilations[axis];
    Phases& phase =
        with_weights.try_emplace(place % stride, Phases{place % stride, 1, 0, place / stride, 0, delay}).first->second;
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

/// From [in, out / groups, kernel...] to [groups * phases... * out / groups, in / groups, taps...], for one run of
/// phases on each axis.
Value phase_weights(const Value& weights, const Window& window, const std::vector<Phases>& runs) {
  // Where each tap of each phase is in the kernel, as [phases, taps].
  CountedVector<int64_t> places = {0};
  int64_t phases = 1;
  int64_t taps = 1;
  Shape shape = {window.output_channels, window.input_channels / window.groups};
  for (size_t axis = 0; axis < runs.size(); ++axis) {
    const Phases& run = runs[axis];
    CountedVector<int64_t> longer;
    for (int64_t phase = 0; phase < phases * run.count; ++phase) {
      for (int64_t tap = 0; tap < taps * run.taps; ++tap) {
        const int64_t j = run.furthest - tap % run.taps * run.step();
        longer.push_back(places[phase / run.count * taps + tap / run.taps] * window.kernel[axis] +
                         (j * window.strides[axis] + run.first + phase % run.count - run.delay) /
                             window.dilations[axis]);
      }
    }
    places = std::move(longer);
    phases *= run.count;
    taps *= run.taps;
    shape.push_back(run.taps);
  }
  shape[0] *= phases;
  const Value grouped =
      reshape_to(weights, {window.groups, shape[1], weights.shape()[1], element_count(window.kernel)});
  const Value picked = gather(grouped, weights.graph().constant(tensor_of({phases, taps}, places)), 3);
  return reshape_to(transpose(picked, {0, 3, 2, 1, 4}), shape);
}

Value shared_phase_weights(const Value& weights, const Window& window, const std::vector<Phases>& runs,
                           ConstantCache& cache) {
  if (!weights.constant()) return phase_weights(weights, window, runs);
  Shape key = {window.groups};
  for (const Phases& run : runs) key.insert(key.end(), {run.first, run.delay});
  const std::string recipe = "phases" + to_string(window.strides) + to_string(window.dilations) + to_string(key);
  return weights.graph().constant(cache.tensor(recipe, {weights.constant()}, [&] {
    Graph graph;
    graph.output(phase_weights(graph.input("weights", weights.shape()), window, runs));
    return interpret(graph, std::span(&weights.constant(), 1))[0];
  }));
}

/// Each group's, once for each phase.
Value phase_bias(const Value& bias, int64_t groups, int64_t phases, ConstantCache& cache) {
  const Shape shape = {groups, phases, bias.shape()[0] / groups};
  if (!bias.constant()) {
    return reshape_to(add_op(Op::Expand, {reshape_to(bias, {groups, 1, shape[2]}), ints_like(bias, shape)}),
                      {element_count(shape)});
  }
  return bias.graph().constant(cache.tensor("phase bias" + to_string(shape), {bias.constant()}, [&] {
    const Tensor grouped = bias.constant().reshaped({groups, 1, shape[2]});
    return evaluate(Op::Expand, {grouped, ints_tensor(shape)})[0].reshaped({element_count(shape)});
  }));
}

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// The phases of one axis, and the values of q that are computed: enough for the output, and for no pad to be negative.
struct AxisPlan {
  AxisPlan(const Window& window, int axis, int64_t delay)
      : runs(split_phases(window, axis, delay)),
        crop(window.pad_begin[axis] + delay),
        first(floor_div(crop, window.strides[axis])),
        last(floor_div(crop + window.output[axis] - 1, window.strides[axis])) {
    for (const Phases& phases : runs) {
      if (phases.taps == 0) continue;
      first = std::min(first, phases.furthest);
      last = std::max(last, window.input[axis] - 1 + phases.nearest);
    }
  }
  int64_t size() const { return last - first + 1; }

  CountedVector<Phases> runs;
  int64_t crop, first, last;
};

AxisPlan plan_axis(const Window& window, int axis) {
  const int64_t stride = window.strides[axis];
  const AxisPlan plain(window, axis, 0);
  const AxisPlan delayed(window, axis, (stride - window.pad_begin[axis] % stride) % stride);
  return delayed.size() < plain.size() && delayed.runs.size() <= plain.runs.size() ? delayed : plain;
}

struct PhaseConvolutions {
  /// Where each phase has a convolution of its own, its axes come first, so that joining them copies nothing.
  int first_phase_axis() const {
    const auto has_single_phases = [](const AxisPlan& axis) {
      return std::ranges::count(axis.runs, 1, &Phases::count) == std::ssize(axis.runs);
    };
    return std::ranges::all_of(axes, has_single_phases) ? 0 : 2;
  }

  /// [batch, groups, out / groups, places...] with an axis for the phases of each, from `first_phase_axis` on. It is
  /// for these runs of the first axes, and all those of the others.
  Value all_after(std::vector<Phases> runs) const {
    if (runs.size() == axes.size()) return convolve(runs);
    std::vector<Value> parts;
    runs.emplace_back();
    for (const Phases& run : axes[runs.size() - 1].runs) {
      runs.back() = run;
      parts.push_back(all_after(runs));
    }
    return parts.size() == 1 ? parts[0] : concat(parts, first_phase_axis() + std::ssize(runs) - 1);
  }

  Value convolve(const std::vector<Phases>& runs) const {
    Shape shape = {window.batch, window.groups, window.output_channels / window.groups};
    Shape of_bias = {1, shape[1], shape[2]};
    Ints pads(2 * axes.size());
    Ints dilations;
    for (int i = 0; i < std::ssize(axes); ++i) {
      shape.insert(shape.begin() + first_phase_axis() + i, runs[i].count);
      shape.push_back(axes[i].size());
      of_bias.insert(of_bias.begin() + first_phase_axis(), 1);
      of_bias.push_back(1);
      pads[i] = runs[i].furthest - axes[i].first;
      pads[axes.size() + i] = axes[i].last - runs[i].nearest - (window.input[i] - 1);
      dilations.push_back(runs[i].step());
    }
    // The bias goes in before the phases are interleaved, where it costs no pass of its own.
    if (std::ranges::count(runs, 0, &Phases::taps) > 0)
      return add_op(Op::Expand, {bias ? reshape_to(bias, of_bias) : scalar_like(x, 0), ints_like(x, shape)});
    const Attributes settings = complete_attributes(
        definition(Op::Conv), {{attr::pads, pads}, {attr::dilations, dilations}, {attr::groups, window.groups}});
    std::vector<Value> inputs = {x, shared_phase_weights(weights, window, runs, cache)};
    if (bias) inputs.push_back(phase_bias(bias, window.groups, inputs[1].shape()[0] / window.output_channels, cache));
    return reshape_to(window_form(Op::Conv, settings, inputs, cache), shape);
  }

  const Value &x, &weights, &bias;
  Window window;
  std::vector<AxisPlan> axes;
  ConstantCache& cache;
};

}  // namespace

Value conv_transpose_as_conv(const Value& x, const Value& weights, const Value& bias, const Attributes& attributes,
                             ConstantCache& cache) {
  const Window window = conv_transpose_window(attributes, x.shape(), weights.shape());
  const int rank = rank_of(window.input);
  PhaseConvolutions phases{x, weights, bias, window, {}, cache};
  for (int i = 0; i < rank; ++i) phases.axes.push_back(plan_axis(window, i));
  const int phase_axis = phases.first_phase_axis();
  Ints order = phase_axis == 0 ? Ints{rank, rank + 1, rank + 2} : Ints{0, 1, rank + 2};
  Shape shape = {window.batch, window.output_channels};
  Ints starts;
  Ints ends;
  for (int i = 0; i < rank; ++i) {
    const AxisPlan& axis = phases.axes[i];
    order.insert(order.end(), {3 + rank + i, phase_axis + i});
    shape.push_back(axis.size() * window.strides[i]);
    starts.push_back(axis.crop - axis.first * window.strides[i]);
    ends.push_back(starts.back() + window.output[i]);
  }
  const Value y = reshape_to(transpose(phases.all_after({}), order), shape);
  if (std::equal(window.output.begin(), window.output.end(), shape.begin() + 2)) return y;
  return add_op(Op::Slice, {y, ints_like(y, starts), ints_like(y, ends), ints_like(y, axis_range(2, 2 + rank))});
}

}  // namespace ingot
