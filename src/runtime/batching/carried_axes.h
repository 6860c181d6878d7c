// The axes along which each operator treats all positions alike, and apart from each other.
#pragma once

#include <span>

#include "ingot/graph.h"

namespace ingot {

inline constexpr int64_t kNotCarried = -1;

/// For each axis of the node's input `position`, the axis of the results that it is carried to, or `kNotCarried`. Slice
/// i of the results along that axis is then the same function of slice i of the input, for every i, where an input of
/// size 1 stands for all its slices. An operator that is not known here carries nothing.
///
/// Every shape is static, and `known` has the elements of each input that is a parameter.
Ints carried_axes(const Node& node, size_t position, std::span<const Tensor> known);

}  // namespace ingot
