#include "cuda/device/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "base/log.h"
#include "ingot/device.h"

namespace ingot::cuda {

void for_each_in_parallel(size_t count, std::string_view task, const std::function<void(size_t)>& work) {
  if (count == 0) return;
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> done = 0;
  const auto total = static_cast<int64_t>(count);
  const auto drain = [&](bool reports) {
    for (size_t i = next++; i < count; i = next++, ++done) {
      if (reports) report_progress(task, done, total);
      try {
        work(i);
      } catch (...) {
        next = count;
        throw;
      }
    }
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < std::min<int64_t>(total, device_info("cpu").cores); ++i) {
    helpers.push_back(std::async(drain, false));  // deferred, and so left with nothing to do, if no thread can start
  }
  drain(!task.empty());
  for (std::future<void>& helper : helpers) helper.get();
  if (!task.empty()) report_progress(task, total, total);
}

}  // namespace ingot::cuda
