#pragma once

#include "base/shape.h"
#include "plan/schedule.h"

namespace ingot::cpu {

/// A layer's input as [outer, length, inner], around an axis.
struct AroundAxis {
  AroundAxis(const Schedule& schedule, const Layer& layer, int axis)
      : input(layer.inputs[0]), output(layer.outputs[0]) {
    const Shape& shape = schedule.slot(input).shape;
    outer = element_count(shape, 0, axis);
    length = shape[axis];
    inner = element_count(shape, axis + 1, rank_of(shape));
  }
  int input, output;
  int64_t outer, length, inner;
};

}  // namespace ingot::cpu
