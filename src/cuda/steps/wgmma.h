#pragma once

#include <string>

#include "ingot/tensor.h"

namespace ingot::cuda {

/// Defines `wgmma(sums, a, b, accumulate)` for 64 rows by `columns`. The instruction names every register, so its
/// wrapper is written out for each width.
std::string wgmma_code(int columns, DType element);

}  // namespace ingot::cuda
