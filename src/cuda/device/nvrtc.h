// NVIDIA's run-time compiler, which is opened when a kernel is first needed.
#pragma once

#include <cstddef>
#include <string>

namespace ingot::cuda {

struct Nvrtc {
  int (*create)(void**, const char*, const char*, int, const char* const*, const char* const*) = nullptr;
  int (*destroy)(void**) = nullptr;
  int (*compile)(void*, int, const char* const*) = nullptr;
  int (*log_size)(void*, size_t*) = nullptr;
  int (*log)(void*, char*) = nullptr;
  int (*code_size)(void*, size_t*) = nullptr;
  int (*code)(void*, char*) = nullptr;
  /// As the driver counts: 12080 is 12.8.
  int version = 0;
};

/// Whether there is one that suits the kernels and the driver.
bool has_compiler();
/// The first of those. Otherwise throws an error that says what was found, and what to install.
const Nvrtc& nvrtc();

/// Why NVRTC `version` will not do, or nothing. `driver_version` is 0 without a driver.
std::string objection_to_nvrtc(int version, int driver_version);

}  // namespace ingot::cuda
