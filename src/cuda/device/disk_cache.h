// Compiled kernels on disk, in $INGOT_CACHE_DIR, or ingot/ under the user's cache folder. An empty INGOT_CACHE_DIR
// turns it off. The cache only ever saves time: a file that is damaged or cannot be written is passed over.
#pragma once

#include <string>

namespace ingot::cuda {

/// Empty if there is none.
std::string read_cached_kernel(const std::string& key);
void write_cached_kernel(const std::string& key, const std::string& code);

}  // namespace ingot::cuda
