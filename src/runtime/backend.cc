#include "runtime/backend.h"

#include <chrono>
#include <cstring>

#include "base/error.h"
#include "base/fork.h"

namespace ingot {
namespace {

/// That of the process that started the GPU's driver, or 0.
std::atomic<uint32_t> gpu_generation;

}  // namespace

double Worker::time_ms(const SegmentPtr& segment, Bindings inputs, Bindings outputs) {
  const auto start = std::chrono::steady_clock::now();
  run(segment, inputs, outputs, nullptr);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

void Worker::enqueue(const SegmentPtr& /*segment*/, Bindings /*inputs*/, Bindings /*outputs*/, void* /*stream*/) {
  fail(ErrorCode::invalid_argument, "only a context on a GPU can queue work on a CUDA stream");
}

void Worker::copy(Binding to, Binding from, size_t bytes) {
  if (bytes > 0) std::memcpy(to.data, from.data, bytes);
}

bool is_gpu_inherited() {
  const uint32_t started_in = gpu_generation;
  return started_in != 0 && started_in != process_generation();
}

void check_not_inherited(DeviceKind kind) {
  INGOT_CHECK(kind != DeviceKind::cuda || !is_gpu_inherited(), device,
              "the GPU cannot be used in a process that was forked after its parent had used it: load the model after "
              "the fork, or start the process with 'spawn'");
}

const Driver& driver_for(DeviceKind kind) {
  check_not_inherited(kind);
  if (kind == DeviceKind::cuda && gpu_generation == 0) {
    gpu_generation = process_generation();  // Another thread may fork while the driver starts.
    if (cuda_driver().count() == 0) gpu_generation = 0;
  }
  return kind == DeviceKind::cpu ? cpu_driver() : kind == DeviceKind::cuda ? cuda_driver() : reference_driver();
}

}  // namespace ingot
