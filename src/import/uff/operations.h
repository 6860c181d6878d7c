// UFF's operations. Tensors keep the source graph's order of axes, and are transposed around the operators that care.
#pragma once

#include <string_view>
#include <vector>

#include "import/uff/file.h"

namespace ingot::uff {

struct Operation {
  const FileNode& node;
  std::vector<Value> inputs;

  const Value& input(size_t position = 0) const;
};

using Converter = Value (*)(const Operation&);

/// Null if the operation is not one of UFF's own that compute.
Converter find_converter(std::string_view operation);

}  // namespace ingot::uff
