#include "plan/parts.h"

#include "base/shape.h"

namespace ingot {

using work::Part;

Part whole_part(const Slot& slot) { return {slot.shape, dense_strides(slot.shape)}; }

std::optional<Part> reshaped(const Part& part, const Shape& shape) {
  Part result{shape, Shape(shape.size(), 1), part.offset};
  size_t from = part.shape.size();
  // What is left of the evenly spaced run that is being divided.
  int64_t left = 1;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      if (part.shape[--from] == 1) continue;
      if (left == 1) stride = part.strides[from];
      if (part.strides[from] != left * stride) return std::nullopt;
      left *= part.shape[from];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return result;
}

Part transposed(const Part& part, const Shape& order) {
  return {permuted(part.shape, order), permuted(part.strides, order), part.offset};
}

bool is_plain_move(const Schedule& schedule, const Layer* layer) {
  return layer && layer->epilogue.empty() && bytes_of(schedule.slot(layer->outputs[0])) > 0 &&
         (layer->is<work::Transpose>() || layer->is<work::Reshape>() || layer->is<work::Slice>() ||
          layer->is<work::Expand>());
}

std::optional<Part> moved(const Schedule& schedule, const Layer& move, Part part) {
  if (const auto* transpose = move.as<work::Transpose>()) return transposed(part, transpose->permutation);
  const Shape& shape = schedule.slot(move.outputs[0]).shape;
  if (move.is<work::Reshape>()) return reshaped(part, shape);
  if (move.is<work::Expand>()) {
    for (size_t axis = 0; axis < part.shape.size(); ++axis) part.strides[axis] *= part.shape[axis] > 1 ? 1 : 0;
    part.strides.insert(part.strides.begin(), shape.size() - part.shape.size(), 0);
    part.shape = shape;
    return part;
  }
  const SliceRanges& ranges = move.get<work::Slice>().ranges;
  for (size_t axis = 0; axis < part.shape.size(); ++axis) {
    part.offset += ranges.starts[axis] * part.strides[axis];
    if (ranges.counts[axis] > 1) part.strides[axis] *= ranges.steps[axis];
  }
  part.shape = ranges.counts;
  return part;
}

}  // namespace ingot
