// What an engine file keeps for one kind of GPU. Nothing here needs a GPU.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::cuda {

using TextMap = std::map<std::string, std::string>;

struct SavedCache {
  TextMap code;     ///< By `kernel_key`.
  TextMap winners;  ///< Of tuning, by a step's signature.
};

std::vector<std::byte> write_saved_cache(const SavedCache& cache);
/// Throws if it is damaged.
SavedCache read_saved_cache(std::string_view bytes);

}  // namespace ingot::cuda
