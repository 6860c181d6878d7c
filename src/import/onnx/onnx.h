#pragma once

#include <string>
#include <string_view>

#include "ingot/import.h"

namespace ingot {

/// Reads an `.onnx` file. With `options.outputs`, only the nodes that those need are imported.
Graph import_onnx(const std::string& path, const ImportOptions& options);
/// The same from the file's contents. `path` locates external data; with none, that is an error.
Graph parse_onnx(std::string_view bytes, const ImportOptions& options, const std::string& path = "");

}  // namespace ingot
