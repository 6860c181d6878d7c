#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "ingot/graph.h"

namespace ingot {

struct ImportOptions {
  /// The `.caffemodel` that goes with a `.prototxt`.
  std::string weights = {};
  /// Shapes of inputs, by name; the empty name stands for a model's only input. They settle free dimensions, and for
  /// Caffe and UFF they replace the declared shape. Sizes may be `kFree`.
  std::map<std::string, Shape> shapes = {};
  /// UFF inputs that the caller supplies as NCHW although the graph reads NHWC.
  std::vector<std::string> planar_inputs = {};
  /// Names of any tensors to have as the outputs, in place of the model's own.
  std::vector<std::string> outputs = {};
  /// The names that inputs will be given by. An ONNX input that has an initializer is a weight unless it is listed
  /// here, and TFLite's inputs and outputs go by the names of its signature if one of those is.
  std::vector<std::string> inputs = {};
};

/// Reads an `.onnx`, `.prototxt`, `.uff`, `.tflite`, OpenVINO `.xml` or PyTorch `.pt2` file. One error lists all the
/// operators that are unsupported.
INGOT_API Graph import_model(const std::string& path, const ImportOptions& options = {});
/// The same for the contents of an `.onnx` file that has no external data.
INGOT_API Graph import_onnx_bytes(std::span<const std::byte> bytes, const ImportOptions& options = {});
/// The same for the JSON in a `.pt2` file, with the tensors that its signature names. They are copied.
INGOT_API Graph import_torch_program(std::string_view json, const TensorMap& weights,
                                     const ImportOptions& options = {});
/// Whether that takes an operator such as "torch.ops.aten.relu.default", with its usual arguments at least.
INGOT_API bool is_torch_operator_supported(std::string_view target);

}  // namespace ingot
