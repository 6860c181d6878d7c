#pragma once

#include <string>

#include "cuda/fusion/gemm_form.h"
#include "cuda/steps/expression_code.h"
#include "ingot/tensor.h"

namespace ingot::cuda {

/// Defines `wgmma(sums, a, b, accumulate)` for 64 rows by `columns`. The instruction names every register, so its
/// wrapper is written out for each width. `a` is a descriptor like `b`, or else a fragment in four registers. A
/// transposed `b`, of 16 bits, has a row for each step of the depth.
std::string wgmma_code(int columns, DType element, bool a_in_registers = false, bool transposes_b = false);

/// For `GemmForm::lane_columns`. The cache takes about as long over a row's 32 bytes as over 64, so wide results of 8
/// bits are stored, and their residuals loaded, 16 to a thread.
int lane_columns_for(const GemmForm& form, const ExpressionSpec& epilogue);

}  // namespace ingot::cuda
