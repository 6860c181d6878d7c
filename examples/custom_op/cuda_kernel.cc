// The kernel is PTX and the driver is opened at run time, so building needs no CUDA toolkit and running on a CPU needs
// no driver. With nvcc, all of this would be `soft_shrink<<<blocks, threads, 0, stream>>>(x, y, count, lambda)`.
#include "cuda_kernel.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace {

constexpr const char* kPtx = R"(
.version 7.0
.target sm_80
.address_size 64

.visible .entry soft_shrink(.param .u64 x, .param .u64 y, .param .u64 count, .param .f32 lambda) {
  .reg .pred past_end;
  .reg .u32 block, threads, thread;
  .reg .u64 index, limit, address;
  .reg .f32 value, bound, clamped;

  mov.u32 block, %ctaid.x;
  mov.u32 threads, %ntid.x;
  mov.u32 thread, %tid.x;
  cvt.u64.u32 index, thread;
  mad.wide.u32 index, block, threads, index;
  ld.param.u64 limit, [count];
  setp.ge.u64 past_end, index, limit;
  @past_end ret;

  ld.param.u64 address, [x];
  mad.lo.u64 address, index, 4, address;
  ld.f32 value, [address];
  ld.param.f32 bound, [lambda];
  min.f32 clamped, value, bound;
  neg.f32 bound, bound;
  max.f32 clamped, clamped, bound;
  sub.f32 value, value, clamped;
  ld.param.u64 address, [y];
  mad.lo.u64 address, index, 4, address;
  st.f32 [address], value;
  ret;
}
)";

/// The arguments must have exactly the types that the driver's function takes.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto function = reinterpret_cast<int (*)(Arguments...)>(driver ? dlsym(driver, name) : nullptr);
  if (!function) throw std::runtime_error(std::string(name) + " needs a driver for CUDA 12 or later");
  if (const int status = function(arguments...)) {
    throw std::runtime_error(std::string(name) + " failed with CUDA error " + std::to_string(status));
  }
}

/// A kernel from a "library" serves every device and context.
void* load_kernel() {
  void* library = nullptr;
  void* kernel = nullptr;
  call_driver("cuLibraryLoadData", &library, kPtx, nullptr, nullptr, 0U, nullptr, nullptr, 0U);
  call_driver("cuLibraryGetKernel", &kernel, library, "soft_shrink");
  return kernel;
}

}  // namespace

void launch_soft_shrink(const void* x, void* y, int64_t count, float lambda, void* stream) {
  constexpr unsigned kThreads = 256;
  static void* const kernel = load_kernel();
  const auto blocks = static_cast<unsigned>((count + kThreads - 1) / kThreads);
  void* parameters[] = {&x, &y, &count, &lambda};
  if (blocks > 0)
    call_driver("cuLaunchKernel", kernel, blocks, 1U, 1U, kThreads, 1U, 1U, 0U, stream, parameters, nullptr);
}
