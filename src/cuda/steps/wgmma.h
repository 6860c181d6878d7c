#pragma once

#include <string>

#include "ingot/tensor.h"

namespace ingot::cuda {

/// Defines `wgmma(sums, a, b, accumulate)` for 64 rows by `columns`. The instruction names every register, so its
/// wrapper is written out for each width. `a` is a descriptor like `b`, or else a fragment in four registers. A
/// transposed `b`, of 16 bits, has a row for each step of the depth.
std::string wgmma_code(int columns, DType element, bool a_in_registers = false, bool transposes_b = false);

}  // namespace ingot::cuda
