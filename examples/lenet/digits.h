#pragma once

#include <string>
#include <vector>

#include "ingot/tensor.h"

namespace examples {

struct Digits {
  std::vector<std::string> paths;
  std::vector<ingot::Tensor> pictures;
};

/// Reads pictures and MNIST's idx3 "ubyte" files, and folders of either. One that is unreadable is skipped with a
/// warning; it is an error if all are.
Digits read_digits(const std::vector<std::string>& paths);

}  // namespace examples
