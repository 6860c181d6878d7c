#pragma once

#include <vector>

#include "ingot/tensor.h"

namespace ingot {

/// For each axis, whether Reduce reduces it. `axes` is the node's input 1: left out means all, and empty means none.
std::vector<bool> reduced_axes(int rank, const Tensor& axes);

}  // namespace ingot
