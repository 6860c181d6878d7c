// `--save`.
#pragma once

#include <string>
#include <vector>

#include "ingot/tensor.h"

namespace ingot::cli {

/// Writes 0.npy, 1.npy, ... and outputs.json, the list of `names`. Several runs' results are joined into one batch
/// where their shapes allow it, and else go to 0-0.npy, 0-1.npy, ... A run that failed is empty, and leaves a gap in
/// those.
void save_outputs(const std::string& folder, const std::vector<std::string>& names, const std::vector<TensorMap>& runs);
/// Every file that `save_outputs` may write. None if `folder` is empty.
std::vector<std::string> saved_paths(const std::string& folder, size_t outputs, size_t runs = 1);

}  // namespace ingot::cli
