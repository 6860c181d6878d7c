#pragma once

#include <string_view>

#include "import/tflite/table.h"
#include "ingot/tensor.h"

namespace ingot::tflite {

/// The tensor whose stored elements are `values`, at the places that a SparsityParameters table gives. The rest are 0.
Tensor densify(const Table& sparsity, DType dtype, const Shape& shape, std::string_view values);

}  // namespace ingot::tflite
