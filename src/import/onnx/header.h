// What an ONNX file says of itself, beside its network.
#pragma once

#include "import/onnx/scope.h"

namespace ingot::onnx {

/// The metadata entry "ingot.onnx", which docs/onnx.md describes.
std::string describe_header(const ModelProto& model, const Scope& scope);

}  // namespace ingot::onnx
