#pragma once

#include <string>

#include "ingot/import.h"

namespace ingot {

/// Reads an `.onnx` file. With `options.outputs`, only the nodes that those need are imported.
Graph import_onnx(const std::string& path, const ImportOptions& options);

}  // namespace ingot
