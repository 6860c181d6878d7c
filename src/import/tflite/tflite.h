#pragma once

#include <string>
#include <string_view>

#include "ingot/import.h"

namespace ingot {

Graph import_tflite(const std::string& path, const ImportOptions& options);
/// The same from the file's contents.
Graph parse_tflite(std::string_view file, const ImportOptions& options);

}  // namespace ingot
