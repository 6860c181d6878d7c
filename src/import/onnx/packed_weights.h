// Weights of a few bits, which stay packed if a product reads them.
#pragma once

#include "import/onnx/call.h"

namespace ingot::onnx {

/// What `Item::packed` holds for a DequantizeLinear: nothing unless it is of a constant matrix, in blocks of rows.
std::shared_ptr<const PackedWeights> packed_form(Call& dequantize);
/// MatMul, with its second factor kept packed if it is.
Value lower_matmul(Call& call);
Value lower_matmul_nbits(Call& call);

}  // namespace ingot::onnx
