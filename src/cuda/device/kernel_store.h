// One engine's compiled kernels: from its file, the cache on disk, or the compiler.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "cuda/device/compiler.h"
#include "cuda/device/gpu.h"

namespace ingot::cuda {

/// Thread-safe.
class KernelStore {
 public:
  explicit KernelStore(const Gpu& gpu) : gpu_(gpu) {}

  /// Gets the code of those that are not there yet, compiling in parallel.
  void require(const std::set<KernelSource>& sources);
  /// The function of a kernel that has been required. It lives as long as the store.
  Handle function(const KernelSource& source);

  /// Those that hold the functions given out so far.
  std::vector<Owned> modules() const;

  /// Compiled code, by `kernel_key`.
  std::map<std::string, std::string> all_code() const;
  void add_code(const std::string& key, std::string code);

 private:
  struct Kernel {
    std::string code;
    Owned module;
    Handle function = nullptr;
  };

  const Gpu& gpu_;
  mutable std::mutex mutex_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace ingot::cuda
