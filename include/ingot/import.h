#pragma once

#include <map>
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
};

/// Reads an `.onnx`, `.prototxt`, `.uff` or `.tflite` file. One error lists all the operators that are unsupported.
INGOT_API Graph import_model(const std::string& path, const ImportOptions& options = {});

}  // namespace ingot
