#pragma once

#include <functional>
#include <string_view>

namespace ingot::cuda {

/// Runs `work(0)` to `work(count - 1)` on all the cores, and rethrows the first failure. A `task` with a name reports
/// its progress, from the calling thread.
void for_each_in_parallel(size_t count, std::string_view task, const std::function<void(size_t)>& work);

}  // namespace ingot::cuda
