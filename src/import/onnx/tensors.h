// ONNX's element types and stored tensors.
#pragma once

#include <memory>
#include <string>

#include "base/dtype.h"
#include "base/file.h"
#include "import/onnx/model.h"
#include "import/onnx/small_floats.h"

namespace ingot::onnx {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;  ///< Integers of under 8 bits are held in bytes. Nothing if it is unsupported.
  int bits = 0;
  std::optional<SmallFloat> small_float = {};

  bool is_short_float() const { return dtype && is_half(*dtype); }
  bool is_packed() const { return bits < 8; }
  /// The type that stands for it inside the graph.
  DType working_dtype() const { return is_short_float() ? DType::float32 : dtype.value(); }
};

/// Throws unless the type with this `TensorProto.DataType` code is supported.
const ElementType& element_type(int64_t code);
const ElementType& element_type(DType dtype);

struct TypedTensor {
  Tensor tensor;  ///< Of the type's `working_dtype`.
  const ElementType* type = nullptr;
};

/// Decodes the tensors of one model, including those in files beside it.
class TensorReader {
 public:
  /// With no path, external data is an error.
  explicit TensorReader(std::string model_path) : model_path_(std::move(model_path)) {}
  TypedTensor read(const StoredTensor& stored);
  /// The same for a tensor that is read only once. If the model is from a path, its elements there are then discarded,
  /// so that the weights are not in memory twice.
  TypedTensor take(const StoredTensor& stored);

 private:
  TypedTensor read_dense(std::string_view message);
  TypedTensor read_sparse(std::string_view message);
  Bytes external_bytes(std::string_view message, size_t needed);

  std::string model_path_;
  // A model may have a file for each tensor, and so more than can be open at once.
  std::string open_location_;
  std::unique_ptr<InputFile> open_file_;
};

}  // namespace ingot::onnx
