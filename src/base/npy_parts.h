// The two halves of `read_npy`, for arrays that are too large to read at once.
#pragma once

#include <functional>
#include <string>

#include "ingot/tensor.h"

namespace ingot {

/// An array that is read a part at a time.
struct ArrayReader {
  DType dtype = DType::float32;
  Shape shape;
  /// A tensor of shape `part`, of the elements from `first` on.
  std::function<Tensor(int64_t first, const Shape& part)> read;
};

ArrayReader reader_of(const Tensor& array);
/// Only an array that is not in C order and little-endian is held in memory.
ArrayReader open_npy(const std::string& path);
/// Converts as `read_npy` does for an input of type `dtype`.
Tensor convert_within_kind(const Tensor& tensor, DType dtype);

}  // namespace ingot
