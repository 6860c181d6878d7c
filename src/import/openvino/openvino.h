#pragma once

#include "ingot/import.h"

namespace ingot {

/// Reads OpenVINO's IR: an `.xml` file, and the `.bin` beside it.
Graph import_openvino(const std::string& path, const ImportOptions& options);
Graph parse_openvino(std::string_view xml, std::string_view weights, const ImportOptions& options);
std::string openvino_weights_path(const std::string& path);

}  // namespace ingot
