// Operators that the user defines.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ingot/graph.h"

namespace ingot {

/// A tensor without its elements.
struct TensorInfo {
  DType dtype = DType::float32;
  Shape shape;
};

/// The functions may be called from several threads at once, and report a mistake by throwing. They get a node's
/// attributes as the model gives them. Equal inputs must give equal results, since constants are folded.
struct CustomOp {
  /// What `Graph::add` calls it, and the type of the layer in an ONNX, Caffe, UFF or TFLite file.
  std::string name;
  /// Attributes that a node may leave out. A whole number given for a real one is converted.
  Attributes defaults = {};
  /// Checks the inputs and describes the results. Sizes may be `kFree`, but a result's only where an input's is.
  std::function<std::vector<TensorInfo>(const Attributes&, std::span<const TensorInfo> inputs)> infer = {};
  /// Fills `outputs`, which are allocated but not cleared.
  std::function<void(const Attributes&, std::span<const Tensor> inputs, std::span<Tensor> outputs)> cpu = {};
  /// Optional. Queues the same work on `stream` (a `cudaStream_t`), whose context is current. The tensors wrap dense
  /// GPU memory. The stream may be capturing a CUDA graph for replay, so do not wait for it or allocate.
  std::function<void(const Attributes&, std::span<const Tensor> inputs, std::span<Tensor> outputs, void* stream)> cuda =
      {};
};

/// Makes the operator known for the life of the process. Do this before importing a model or loading an engine that
/// uses it. Throws if the name is taken.
INGOT_API void register_custom_op(CustomOp op);

}  // namespace ingot
