#include "cuda/device/kernel_store.h"

#include "base/error.h"
#include "cuda/device/disk_cache.h"
#include "cuda/device/parallel.h"

namespace ingot::cuda {
namespace {

/// Compilers differ in the speed of their code and in their faults, so one does not take what another left on disk.
std::string disk_key(const std::string& key) { return fmt::format("{}-{}", key, nvrtc().version); }

}  // namespace

void KernelStore::require(const std::set<KernelSource>& sources) {
  std::vector<std::pair<std::string, const KernelSource*>> missing;
  for (const KernelSource& source : sources) {
    std::string key = kernel_key(source, gpu_.target());
    const std::lock_guard lock(mutex_);
    if (kernels_.contains(key)) continue;
    if (std::string code = read_cached_kernel(disk_key(key)); !code.empty()) {
      kernels_[key].code = std::move(code);
    } else {
      missing.emplace_back(std::move(key), &source);
    }
  }
  for_each_in_parallel(missing.size(), "Compiling GPU kernels", [&](size_t i) {
    std::string code = compile_kernel(*missing[i].second, gpu_.target()).code;
    write_cached_kernel(disk_key(missing[i].first), code);
    add_code(missing[i].first, std::move(code));
  });
}

Handle KernelStore::function(const KernelSource& source) {
  constexpr int kStaticSharedBytes = 1;
  constexpr int kMostDynamicSharedBytes = 8;
  constexpr int kAllowsLargeClusters = 14;
  const std::string key = kernel_key(source, gpu_.target());
  const std::lock_guard lock(mutex_);
  Kernel& kernel = kernels_.at(key);
  if (kernel.function) return kernel.function;

  const ContextScope scope(gpu_.context());
  Handle module = nullptr;
  if (api().load_module(&module, kernel.code.data()) != 0) {
    // An engine file's code may come from a compiler that is newer than this driver.
    kernel.code = compile_kernel(source, gpu_.target()).code;
    check(api().load_module(&module, kernel.code.data()), "load a kernel");
    write_cached_kernel(disk_key(key), kernel.code);
  }
  kernel.module = gpu_.own(module, api().unload_module);
  Handle function = nullptr;
  int fixed_bytes = 0;
  check(api().module_function(&function, module, "run"), "load a kernel");
  check(api().function_attribute(&fixed_bytes, kStaticSharedBytes, function), "load a kernel");
  check(api().set_function_attribute(function, kMostDynamicSharedBytes, gpu_.target().shared_bytes - fixed_bytes),
        "load a kernel");
  if (gpu_.target().hopper) check(api().set_function_attribute(function, kAllowsLargeClusters, 1), "load a kernel");
  return kernel.function = function;
}

std::vector<Owned> KernelStore::modules() const {
  const std::lock_guard lock(mutex_);
  std::vector<Owned> loaded;
  for (const auto& [key, kernel] : kernels_) {
    if (kernel.module) loaded.push_back(kernel.module);
  }
  return loaded;
}

std::map<std::string, std::string> KernelStore::all_code() const {
  const std::lock_guard lock(mutex_);
  std::map<std::string, std::string> code;
  for (const auto& [key, kernel] : kernels_) code[key] = kernel.code;
  return code;
}

void KernelStore::add_code(const std::string& key, std::string code) {
  const std::lock_guard lock(mutex_);
  kernels_.try_emplace(key, Kernel{std::move(code)});
}

}  // namespace ingot::cuda
