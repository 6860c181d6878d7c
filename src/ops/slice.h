#pragma once

#include <span>

#include "ingot/tensor.h"

namespace ingot {

/// What a Slice takes, with one entry per axis: `counts[a]` elements from `starts[a]`, `steps[a]` apart.
struct SliceRanges {
  Shape starts, steps, counts;
};

/// `parameters` are the node's inputs from 1 on: starts, ends, and optionally axes and steps.
SliceRanges slice_ranges(const Shape& x, std::span<const Tensor> parameters);

}  // namespace ingot
