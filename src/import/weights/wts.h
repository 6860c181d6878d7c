#pragma once

#include <string_view>

#include "ingot/tensor.h"

namespace ingot {

/// A count, then one line per tensor: its name, in TensorRT's style a type, a count, and a hex word per element.
TensorMap parse_wts(std::string_view text);
/// A count, then per tensor its name, type and shape as text, and its elements as raw bytes.
TensorMap parse_wts2(std::string_view bytes);

}  // namespace ingot
