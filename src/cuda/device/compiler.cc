#include "cuda/device/compiler.h"

#include <xxhash.h>

#include <atomic>
#include <memory>
#include <vector>

#include "base/error.h"
#include "base/log.h"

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

CompiledKernel compile_kernel(const KernelSource& source, const Target& target) {
  constexpr int kFirstForBlackwell = 12080;
  INGOT_CHECK(target.architecture < 100 || nvrtc().version >= kFirstForBlackwell, device,
              "this NVRTC is too old for {}, which needs 12.8 or later", target.name());
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const KernelFile& file : kKernelFiles) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  const std::string text = fmt::format("{}#include \"{}\"\n", source.definitions, source.file);
  void* program = nullptr;
  INGOT_CHECK(nvrtc().create(&program, text.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                             names.data()) == 0,
              device, "NVRTC cannot start");
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc().destroy);
  const auto fetch = [&](int (*size_of)(void*, size_t*), int (*get)(void*, char*)) {
    size_t size = 0;
    size_of(program, &size);
    std::string result(size, '\0');
    get(program, result.data());
    return result;
  };
  const std::string architecture = "-arch=" + target.name();
  // NVRTC parses for one thread at a time, which bounds a build on many cores. A minimal one has less to parse.
  const char* const options[] = {architecture.c_str(), "-std=c++17", "-default-device",
                                 "-minimal",           "-w",         "--ptxas-options=-v"};
  const bool compiled = nvrtc().compile(program, std::size(options), options) == 0;
  const std::string log = fetch(nvrtc().log_size, nvrtc().log);
  INGOT_CHECK(compiled, device, "NVRTC cannot compile {} for {}:\n{}", source.file, target.name(), log.c_str());
  // If the assembler moves sums between registers while the tensor cores still work on them, the waits that it adds
  // are not enough (seen with CUDA 13.0). A kernel that leaves nothing in flight across its loop is slower, but right.
  // The wording of the assembler's remarks on wgmma changes between versions, and their numbers do not: C7517 is an
  // added wait, and the others of C751x say that it has fenced or serialised the products.
  constexpr std::string_view kCautious = "#define FINISH_EACH_STAGE\n";
  if (log.find("(C751") != std::string::npos && !source.definitions.starts_with(kCautious))
    return {compile_kernel({source.file, std::string(kCautious) + source.definitions}, target).code, log};
  INGOT_CHECK(log.find("(C7517)") == std::string::npos, device, "this NVRTC miscompiles {}:\n{}", source.file,
              log.c_str());
  if (static std::atomic<bool> warned; log.find("(C7515)") != std::string::npos && !warned.exchange(true))
    log_message(LogLevel::warning,
                "this NVRTC makes the tensor cores wait after each product; 12.9 and later are faster");
  return {fetch(nvrtc().code_size, nvrtc().code), log};
}

}  // namespace ingot::cuda
