#pragma once

#include <string>

#include "ingot/tensor.h"

namespace ingot::cuda {

/// Defines `wgmma(sums, a, b, accumulate)` for 64 rows by `columns`. The instruction names every register, so its
/// wrapper is written out for each width. `a` is a descriptor like `b`, or else a fragment in four registers.
std::string wgmma_code(int columns, DType element, bool a_in_registers = false);

}  // namespace ingot::cuda
