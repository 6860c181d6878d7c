// The two halves of `read_npy`, for arrays that are too large to read at once.
#pragma once

#include <string>

#include "ingot/tensor.h"

namespace ingot {

/// The file's array, which must not be written to. One in C order and little-endian is not copied again.
Tensor map_npy(const std::string& path);
/// Converts as `read_npy` does for an input of type `dtype`.
Tensor convert_within_kind(const Tensor& tensor, DType dtype);

}  // namespace ingot
