// Files that hold weights but no network, for use with the graph API.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ingot/tensor.h"

namespace ingot {

/// The named tensors of a `.wts` file (tensorrtx's or TensorRT's style) or a `.wts2` file.
class INGOT_API Weights {
 public:
  explicit Weights(const std::string& path);

  /// The tensor of that name, as `shape`. One size may be `kFree`, to follow from the number of values.
  /// A missing name or a wrong count is an error that says which.
  Tensor get(std::string_view name, const Shape& shape) const;
  /// Every tensor as it is stored. A `.wts` file has no shapes, so its tensors are vectors.
  const TensorMap& tensors() const { return tensors_; }

 private:
  std::string path_;
  TensorMap tensors_;
};

/// The little-endian tensor that starts `offset` bytes into a file.
INGOT_API Tensor read_raw(const std::string& path, int64_t offset, const Shape& shape, DType dtype = DType::float32);

/// Caffe's mean picture, a `.binaryproto` file, as float32 [channels, height, width].
INGOT_API Tensor read_binaryproto(const std::string& path);

}  // namespace ingot
