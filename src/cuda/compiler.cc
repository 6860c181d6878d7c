#include "cuda/compiler.h"

#include <dlfcn.h>
#include <xxhash.h>

#include <cstdlib>
#include <memory>
#include <vector>

#include "base/error.h"

namespace ingot::cuda {
namespace {

struct KernelFile {
  const char* name;
  const char* text;
};

constexpr KernelFile kKernelFiles[] = {
#include "cuda/kernel_files.inc"
};

std::string hash_text(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

struct Nvrtc {
  int (*create)(void**, const char*, const char*, int, const char* const*, const char* const*) = nullptr;
  int (*destroy)(void**) = nullptr;
  int (*compile)(void*, int, const char* const*) = nullptr;
  int (*log_size)(void*, size_t*) = nullptr;
  int (*log)(void*, char*) = nullptr;
  int (*code_size)(void*, size_t*) = nullptr;
  int (*code)(void*, char*) = nullptr;
};

/// NVRTC opens its library of built-ins by name alone, which fails outside the loader's path unless that is loaded.
void open_builtins_beside(void* library) {
  int major = 0;
  int minor = 0;
  void* version = dlsym(library, "nvrtcVersion");
  Dl_info found{};
  if (!version || !dladdr(version, &found)) return;
  reinterpret_cast<int (*)(int*, int*)>(version)(&major, &minor);
  const std::string_view path = found.dli_fname;
  dlopen(fmt::format("{}libnvrtc-builtins.so.{}.{}", path.substr(0, path.rfind('/') + 1), major, minor).c_str(),
         RTLD_NOW);
}

std::vector<std::string> nvrtc_candidates() {
  if (const char* chosen = std::getenv("INGOT_NVRTC")) return {chosen};
  std::vector<std::string> paths;
  const char* home = std::getenv("CUDA_HOME");
  for (const std::string& folder : {std::string(), std::string(home ? home : "/usr/local/cuda") + "/lib64/"}) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) paths.push_back(folder + name);
  }
  return paths;
}

const Nvrtc* open_nvrtc() {
  for (const std::string& path : nvrtc_candidates()) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) continue;
    static Nvrtc functions;
    const auto find = [&]<class Pointer>(Pointer& function, const char* symbol) {
      return (function = reinterpret_cast<Pointer>(dlsym(library, symbol))) != nullptr;
    };
    if (find(functions.create, "nvrtcCreateProgram") && find(functions.destroy, "nvrtcDestroyProgram") &&
        find(functions.compile, "nvrtcCompileProgram") && find(functions.log_size, "nvrtcGetProgramLogSize") &&
        find(functions.log, "nvrtcGetProgramLog") && find(functions.code_size, "nvrtcGetCUBINSize") &&
        find(functions.code, "nvrtcGetCUBIN")) {
      open_builtins_beside(library);
      return &functions;
    }
  }
  return nullptr;
}

const Nvrtc* nvrtc() {
  static const Nvrtc* const functions = open_nvrtc();
  return functions;
}

}  // namespace

const std::string& kernel_files_hash() {
  static const std::string hash = [] {
    std::string all;
    for (const KernelFile& file : kKernelFiles) all.append(file.name).append(file.text);
    return hash_text(all);
  }();
  return hash;
}

std::string kernel_key(const KernelSource& source, const Target& target) {
  return hash_text(kernel_files_hash() + target.name() + source.file + source.definitions);
}

bool has_compiler() { return nvrtc() != nullptr; }

CompiledKernel compile_kernel(const KernelSource& source, const Target& target) {
  INGOT_CHECK(has_compiler(), device,
              "GPU kernels must be compiled, but NVRTC (libnvrtc.so.12 or .13) is not installed. Install the CUDA "
              "toolkit or PyPI's nvidia-cuda-nvrtc, name the library in INGOT_NVRTC, or use an engine file that was "
              "built with --device cuda for this GPU");
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const KernelFile& file : kKernelFiles) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  const std::string text = fmt::format("{}#include \"{}\"\n", source.definitions, source.file);
  void* program = nullptr;
  INGOT_CHECK(nvrtc()->create(&program, text.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                              names.data()) == 0,
              device, "NVRTC cannot start");
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc()->destroy);
  const auto fetch = [&](int (*size_of)(void*, size_t*), int (*get)(void*, char*)) {
    size_t size = 0;
    size_of(program, &size);
    std::string result(size, '\0');
    get(program, result.data());
    return result;
  };
  const std::string architecture = "-arch=" + target.name();
  const char* const options[] = {architecture.c_str(), "-std=c++17", "-default-device", "-w", "--ptxas-options=-v"};
  const bool compiled = nvrtc()->compile(program, std::size(options), options) == 0;
  const std::string log = fetch(nvrtc()->log_size, nvrtc()->log);
  INGOT_CHECK(compiled, device, "NVRTC cannot compile {} for {}:\n{}", source.file, target.name(), log.c_str());
  // If the assembler moves sums between registers while the tensor cores still work on them, the waits that it adds
  // are not enough (seen with CUDA 13.0). A kernel that leaves nothing in flight across its loop is slower, but right.
  constexpr std::string_view kCautious = "#define FINISH_EACH_STAGE\n";
  if (log.find("warpgroup.wait is injected") != std::string::npos) {
    INGOT_CHECK(!source.definitions.ends_with(kCautious), device, "this NVRTC miscompiles {}:\n{}", source.file,
                log.c_str());
    return {compile_kernel({source.file, source.definitions + std::string(kCautious)}, target).code, log};
  }
  return {fetch(nvrtc()->code_size, nvrtc()->code), log};
}

}  // namespace ingot::cuda
