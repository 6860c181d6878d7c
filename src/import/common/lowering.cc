#include "import/common/lowering.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "ingot/ops.h"
#include "passes/match.h"

namespace ingot {

int rank_of(const Value& x) { return rank_of(x.shape()); }

Ints constant_ints(const Value& x, std::string_view what) {
  INGOT_CHECK(x && x.constant(), unsupported, "{} must be a constant", what);
  return to_ints(x.constant());
}

Value as_type(const Value& x, DType dtype) { return x.dtype() == dtype ? x : cast(x, dtype); }

Value with_scalar(Op op, const Value& x, double number) { return add_op(op, {x, scalar_like(x, number)}); }

Value sizes_of(const Value& x, int first, int last) {
  const Shape sizes(x.shape().begin() + first, x.shape().begin() + last);
  return is_static(sizes) ? ints_like(x, sizes) : slice(add_op(Op::Shape, {x}), 0, first, last);
}

Value reshape_axes(const Value& x, int first, int last, const Ints& sizes) {
  Ints target(first, 0);
  target.insert(target.end(), sizes.begin(), sizes.end());
  if (last == rank_of(x)) return reshape(x, target);
  return add_op(Op::Reshape, {x, concat({ints_like(x, target), sizes_of(x, last, rank_of(x))}, 0)});
}

Value merge_axes(const Value& x, int first, int last) {
  if (last == first + 1) return x;
  static_assert(kFree == -1, "a free size must be one that Reshape infers");
  return reshape_axes(x, first, last, {element_count(x.shape(), first, last)});
}

Value permute(const Value& x, const Ints& permutation) {
  return permutation == axis_range(0, rank_of(x)) ? x : transpose(x, permutation);
}

Ints swapped_axes(int rank, int first, int second) {
  Ints permutation;
  for (int axis = 0; axis < rank; ++axis) permutation.push_back(axis == first ? second : axis == second ? first : axis);
  return permutation;
}

Value squeeze_axes(const Value& x, const Ints& axes) {
  // A free batch stays, so that the number of axes does not depend on it.
  Ints dropped = axes;
  for (int axis = 0; axes.empty() && axis < rank_of(x); ++axis) {
    if (x.shape()[axis] == 1) dropped.push_back(axis);
  }
  return dropped.empty() ? x : squeeze(x, dropped);
}

Value repeat(const Value& x, int axis, const Value& count, bool each_entry) {
  if (scalar_value(count) == 1.0) return x;
  const int rank = rank_of(x);
  const int added = each_entry ? axis + 1 : axis;
  const Value copies =
      add_op(Op::Expand, {unsqueeze(x, {added}), concat({count, ints_like(x, Ints(rank - added, 1))}, 0)});
  const Value sizes =
      concat({sizes_of(x, 0, axis), sizes_of(x, axis, axis + 1) * count, sizes_of(x, axis + 1, rank)}, 0);
  return add_op(Op::Reshape, {copies, sizes}, {{attr::allow_zero, 1}});
}

Value per_channel(Op op, const Value& x, const Value& values, int axis) {
  Shape shape(rank_of(x) - normalize_axis(axis, rank_of(x)), 1);
  shape[0] = -1;
  return add_op(op, {x, reshape(values, shape)});
}

Value normalize_locally(const Value& x, int axis, int64_t before, int64_t after, double bias, double alpha,
                        double beta) {
  constexpr int64_t kLongestReach = 512;
  INGOT_CHECK(before >= 0 && after >= 0 && std::max(before, after) <= kLongestReach, invalid_model,
              "the window must span from 1 to {} channels", 2 * kLongestReach + 1);
  const int rank = rank_of(x);
  axis = normalize_axis(axis, rank);
  Ints pads(size_t{2} * rank, 0);
  pads[axis] = before;
  pads[rank + axis] = after;
  const Value padded = add_op(Op::Pad, {x, ints_like(x, pads)});
  // Scaling before squaring keeps the sum within FP16's range.
  const Value squares = padded * alpha * padded;
  Value sum = scalar_like(x, bias);
  for (int64_t start = 0; start <= before + after; ++start) {
    const int64_t stop = start - before - after;
    sum = slice(squares, axis, start, stop == 0 ? std::numeric_limits<int64_t>::max() : stop) + sum;
  }
  return x * with_scalar(Op::Pow, sum, -beta);
}

Value scaled(const Value& x, double factor) {
  if (factor == 1) return x;
  if (is_float(x.dtype()) || factor == std::trunc(factor)) return x * factor;
  return cast(cast(x, DType::float64) * factor, x.dtype());
}

Value softsign(const Value& x) { return x / (add_op(Op::Abs, {x}) + 1); }
Value hard_swish(const Value& x) {
  return x * add_op(Op::HardSigmoid, {x}, {{attr::alpha, 1.0 / 6}, {attr::beta, 0.5}});
}
Value selu(const Value& x, double alpha, double gamma) { return add_op(Op::Elu, {x}, {{attr::alpha, alpha}}) * gamma; }

Moments::Moments(const Value& x, const Ints& axes)
    : mean(reduce(x, Reduction::mean, axes, true)),
      centred(x - mean),
      variance(reduce(centred * centred, Reduction::mean, axes, true)) {}

Value strided_slice(const Value& x, const Value& begin, const Value& end, const Value& strides,
                    const SliceMasks& masks) {
  constexpr int64_t kFar = std::numeric_limits<int32_t>::max();
  const Ints first = constant_ints(begin, "the slice's begin");
  const Ints last = constant_ints(end, "the slice's end");
  const Ints step = constant_ints(strides, "the slice's strides");
  const int count = static_cast<int>(first.size());
  INGOT_CHECK(last.size() == first.size() && step.size() == first.size() && count < 32, invalid_model,
              "begin, end and strides must have one length, below 32");
  const auto has = [](int64_t mask, int entry) { return (mask >> entry & 1) != 0; };

  Ints starts;
  Ints stops;
  Ints axes;
  Ints steps;
  Ints dropped;
  Ints added;
  int64_t axis = 0;
  for (int i = 0; i < count; ++i) {
    if (has(masks.ellipsis, i)) {
      int64_t resume = rank_of(x);
      for (int later = i + 1; later < count; ++later) resume -= has(masks.new_axis, later) ? 0 : 1;
      axis = std::max(axis, resume);
    } else if (has(masks.new_axis, i)) {
      added.push_back(axis - std::ssize(dropped) + std::ssize(added));
    } else if (has(masks.shrink, i)) {
      const int64_t index = has(masks.begin, i) ? 0 : std::clamp(first[i], -kFar, kFar);
      starts.push_back(index);
      stops.push_back(index == -1 ? kFar : index + 1);
      steps.push_back(1);
      dropped.push_back(axis);
      axes.push_back(axis++);
    } else {
      const int64_t far_end = step[i] > 0 ? kFar : -kFar;
      starts.push_back(has(masks.begin, i) ? -far_end : first[i]);
      stops.push_back(has(masks.end, i) ? far_end : last[i]);
      steps.push_back(step[i]);
      axes.push_back(axis++);
    }
  }
  Value result = x;
  if (!axes.empty()) {
    result = add_op(Op::Slice, {x, ints_like(x, starts), ints_like(x, stops), ints_like(x, axes), ints_like(x, steps)});
  }
  if (!dropped.empty()) result = squeeze(result, dropped);
  return added.empty() ? result : unsqueeze(result, added);
}

Value pad_by_rows(const Value& x, const Value& rows, const Value& fill, const std::string& mode) {
  INGOT_CHECK(fits(rows.shape(), {rank_of(x), 2}), invalid_model, "the padding must be [{}, 2], not {}", rank_of(x),
              to_string(rows.shape()));
  return add_op(Op::Pad, {x, reshape(transpose(as_type(rows, DType::int64), {1, 0}), {-1}), fill},
                {{attr::mode, mode}});
}

std::vector<Value> widen_integers(std::vector<Value> values) {
  if (std::ranges::none_of(values, [](const Value& value) { return value.dtype() == DType::int64; })) return values;
  for (Value& value : values) {
    if (value.dtype() == DType::int32) value = as_type(value, DType::int64);
  }
  return values;
}

Value stack(const std::vector<Value>& parts, int64_t axis) {
  std::vector<Value> layers;
  layers.reserve(parts.size());
  for (const Value& part : widen_integers(parts)) layers.push_back(unsqueeze(part, {axis}));
  return concat(layers, axis);
}

Ints transposed_pads(const Shape& input, const Shape& output, const Shape& kernel, const Ints& strides, bool same) {
  const size_t axes = input.size();
  INGOT_CHECK(output.size() == axes && kernel.size() == axes && strides.size() == axes, invalid_model,
              "the output shape, the kernel and the strides must each have {} spatial axes", axes);
  Ints pads(2 * axes);
  for (size_t i = 0; i < axes; ++i) {
    INGOT_CHECK(input[i] > 0 && output[i] > 0, unsupported, "a transposed convolution needs known spatial sizes");
    const int64_t excess = checked_add(checked_multiply(input[i] - 1, strides[i]), kernel[i] - output[i]);
    pads[i] = same ? std::max<int64_t>(excess, 0) / 2 : 0;
    pads[axes + i] = checked_add(excess, -pads[i]);
  }
  return pads;
}

}  // namespace ingot
