#include "cuda/device/api.h"

#include <dlfcn.h>

#include <string>

#include "base/error.h"

namespace ingot::cuda {
namespace {

constexpr Result kOutOfMemory = 2;

std::string describe_result(const Api& driver, Result result) {
  const char* text = nullptr;
  driver.error_text(result, &text);
  return fmt::format("{} (CUDA error {})", text ? text : "unknown error", result);
}

/// Returns what is wrong, or nothing.
std::string open_driver(Api& driver) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) return "the NVIDIA driver (libcuda.so.1) is not installed";
#define INGOT_LOOK_UP(member, symbol, ...) \
  driver.member = reinterpret_cast<decltype(driver.member)>(dlsym(library, #symbol));
#define INGOT_REQUIRE(member, symbol, ...) \
  if (!driver.member) return "the NVIDIA driver lacks " #symbol "; Ingot needs one for CUDA 12 or later";
  INGOT_CUDA_FUNCTIONS(INGOT_LOOK_UP)
  INGOT_CUDA_OPTIONAL_FUNCTIONS(INGOT_LOOK_UP)
  INGOT_CUDA_FUNCTIONS(INGOT_REQUIRE)
#undef INGOT_REQUIRE
#undef INGOT_LOOK_UP
  if (const Result result = driver.init(0))
    return "the NVIDIA driver does not start: " + describe_result(driver, result);
  driver.driver_version(&driver.version);
  return {};
}

}  // namespace

const Api& api() {
  static Api driver;
  static const auto* const problem = new std::string(open_driver(driver));  // outlives engines in static storage
  INGOT_CHECK(problem->empty(), device, "no GPU can be used: {}", *problem);
  return driver;
}

void check(Result result, std::string_view action) {
  if (result == 0) return;
  fail(result == kOutOfMemory ? ErrorCode::out_of_memory : ErrorCode::device, "cannot {}: {}", action,
       describe_result(api(), result));
}

}  // namespace ingot::cuda
