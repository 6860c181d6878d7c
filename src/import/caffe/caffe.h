#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ingot/import.h"

namespace ingot {

/// Reads a `.prototxt`, and the `.caffemodel` that `options` names.
Graph import_caffe(const std::string& path, const ImportOptions& options);
/// The same from the files' contents.
Graph parse_caffe(std::string_view prototxt, std::optional<std::string_view> caffemodel, const ImportOptions& options);

}  // namespace ingot
