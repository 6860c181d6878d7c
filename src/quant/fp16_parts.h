#pragma once

#include <map>
#include <set>
#include <string>

#include "ingot/engine.h"

namespace ingot {

/// Where a GPU holds numbers in FP16, so that an overflow can be found on any device.
struct Fp16Parts {
  std::map<std::string, std::string> tensors;  ///< Those that it stores so, each with the layer that writes it.
  std::set<std::string> products;              ///< The layers that round both of their factors so.
};

/// For a reduced-precision run of `engine` on `inputs`, up to where a shape or a branch depends on the data.
Fp16Parts fp16_parts(const Engine& engine, const TensorMap& inputs);

}  // namespace ingot
