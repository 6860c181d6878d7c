#include "cuda/device/nvrtc.h"

#include <dlfcn.h>

#include <cstdlib>
#include <optional>
#include <sstream>
#include <vector>

#include "base/error.h"
#include "cuda/device/api.h"
#include "cuda/device/gpu.h"

namespace ingot::cuda {
namespace {

/// Earlier ones lack wgmma for unsigned by signed bytes.
constexpr int kOldestNvrtc = 12040;

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

std::vector<std::string> nvrtc_candidates() {
  if (const char* chosen = std::getenv("INGOT_NVRTC")) return {chosen};
  std::vector<std::string> paths;
  // The Python package lists those of NVIDIA's wheels here.
  const char* packaged = std::getenv("INGOT_PACKAGED_NVRTC");
  std::istringstream lines(packaged ? packaged : "");
  for (std::string path; std::getline(lines, path);) paths.push_back(path);
  const char* home = std::getenv("CUDA_HOME");
  for (const std::string& folder : {std::string(), std::string(home ? home : "/usr/local/cuda") + "/lib64/"}) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) paths.push_back(folder + name);
  }
  return paths;
}

std::optional<Nvrtc> open_nvrtc(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto find = [&]<class Pointer>(Pointer& function, const char* symbol) {
    return (function = reinterpret_cast<Pointer>(dlsym(library, symbol))) != nullptr;
  };
  Nvrtc found;
  int (*version)(int*, int*) = nullptr;
  if (!(library && find(version, "nvrtcVersion") && find(found.create, "nvrtcCreateProgram") &&
        find(found.destroy, "nvrtcDestroyProgram") && find(found.compile, "nvrtcCompileProgram") &&
        find(found.log_size, "nvrtcGetProgramLogSize") && find(found.log, "nvrtcGetProgramLog") &&
        find(found.code_size, "nvrtcGetCUBINSize") && find(found.code, "nvrtcGetCUBIN")))
    return std::nullopt;
  int major = 0;
  int minor = 0;
  version(&major, &minor);
  found.version = 1000 * major + 10 * minor;

  // NVRTC opens its library of built-ins by name alone, which fails outside the loader's path unless that is loaded.
  if (Dl_info file{}; dladdr(reinterpret_cast<void*>(version), &file)) {
    const std::string_view name = file.dli_fname;
    dlopen(fmt::format("{}libnvrtc-builtins.so.{}.{}", name.substr(0, name.rfind('/') + 1), major, minor).c_str(),
           RTLD_NOW);
  }
  return found;
}

struct NvrtcSearch {
  std::optional<Nvrtc> found;
  std::string problem = "NVRTC (libnvrtc.so.12 or .13) is not installed";
};

const NvrtcSearch& search_for_nvrtc() {
  static const auto* const result = [] {
    auto* search = new NvrtcSearch;  // outlives engines in static storage
    const int driver_version = Gpu::count() > 0 ? api().version : 0;
    for (const std::string& path : nvrtc_candidates()) {
      const std::optional<Nvrtc> candidate = open_nvrtc(path);
      if (!candidate) continue;
      const std::string objection = objection_to_nvrtc(candidate->version, driver_version);
      if (objection.empty()) {
        search->found = candidate;
        break;
      }
      search->problem = fmt::format("{} {}", path, objection);
    }
    return search;
  }();
  return *result;
}

}  // namespace

std::string objection_to_nvrtc(int version, int driver_version) {
  if (version < kOldestNvrtc)
    return fmt::format("is NVRTC {}, and the kernels need {} or later", version_text(version),
                       version_text(kOldestNvrtc));
  // A driver loads the machine code of any compiler of its own major version, or of an earlier one.
  if (driver_version > 0 && version / 1000 > driver_version / 1000) {
    return fmt::format("is NVRTC {}, whose code this driver for CUDA {} cannot load", version_text(version),
                       version_text(driver_version));
  }
  return {};
}

bool has_compiler() { return search_for_nvrtc().found.has_value(); }

const Nvrtc& nvrtc() {
  const NvrtcSearch& search = search_for_nvrtc();
  INGOT_CHECK(search.found, device,
              "GPU kernels must be compiled, but {}. Install the CUDA toolkit or PyPI's nvidia-cuda-nvrtc "
              "(nvidia-cuda-nvrtc-cu12 for a CUDA 12 driver), name the library in INGOT_NVRTC, or use an engine file "
              "that was built with --device cuda for this GPU",
              search.problem);
  return *search.found;
}

}  // namespace ingot::cuda
