// NumPy's .npy files.
#pragma once

#include <string>

#include "ingot/tensor.h"

namespace ingot {

/// Reads versions 1 to 3, in C or Fortran order and either byte order.
INGOT_API Tensor read_npy(const std::string& path);
/// The same, for a model input of type `dtype`. Floats are converted to other floats, and 32- and 64-bit integers to
/// one another. Any other type, or a value that does not fit, is an error.
INGOT_API Tensor read_npy(const std::string& path, DType dtype);
/// NumPy has no bfloat16, which is written as float32. An old file stays whole on failure.
INGOT_API void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace ingot
