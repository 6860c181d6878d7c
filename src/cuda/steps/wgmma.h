#pragma once

#include <string>

#include "cuda/fusion/gemm_form.h"
#include "cuda/steps/expression_code.h"
#include "ingot/tensor.h"

namespace ingot::cuda {

struct WgmmaOperands {
  bool a_in_registers = false;  ///< As a fragment of four. Else it is a descriptor like `b`.
  bool a_is_weights = false;    ///< Weights of 8 bits are signed, whatever the other operand is.
  bool transposes_b = false;    ///< For 16 bits: it has a row for each step of the depth.
};

/// Defines `wgmma(sums, a, b, accumulate)` for 64 rows by `columns`. The instruction names every register, so its
/// wrapper is written out for each width.
std::string wgmma_code(int columns, DType element, WgmmaOperands operands = {});

/// For `GemmForm::lane_columns`. The cache takes about as long over a row's 32 bytes as over 64, so wide results of 8
/// bits are stored, and their residuals loaded, 16 to a thread.
int lane_columns_for(const GemmForm& form, const ExpressionSpec& epilogue);

}  // namespace ingot::cuda
