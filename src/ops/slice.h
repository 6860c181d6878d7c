#pragma once

#include <span>

#include "ingot/graph.h"

namespace ingot {

/// What a Slice takes, with one entry per axis: `counts[a]` elements from `starts[a]`, `steps[a]` apart.
struct SliceRanges {
  Shape starts, steps, counts;
};

/// `parameters` are the node's inputs from 1 on: starts, ends, and optionally axes and steps.
SliceRanges slice_ranges(const Shape& x, std::span<const Tensor> parameters);
/// Of a Slice whose input has a known shape, and whose parameters are constants.
SliceRanges slice_ranges(const Node& slice);

}  // namespace ingot
