#include "runtime/backend.h"

#include <chrono>
#include <cstring>

#include "base/error.h"

namespace ingot {

double Worker::time_ms(const SegmentPtr& segment, Bindings inputs, Bindings outputs) {
  const auto start = std::chrono::steady_clock::now();
  run(segment, inputs, outputs, nullptr);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

void Worker::enqueue(const SegmentPtr& /*segment*/, Bindings /*inputs*/, Bindings /*outputs*/, void* /*stream*/) {
  fail(ErrorCode::invalid_argument, "only a context on a GPU can queue work on a CUDA stream");
}

void Worker::copy(Binding to, Binding from, size_t bytes) { std::memcpy(to.data, from.data, bytes); }

const Driver& driver_for(DeviceKind kind) {
  return kind == DeviceKind::cpu ? cpu_driver() : kind == DeviceKind::cuda ? cuda_driver() : reference_driver();
}

}  // namespace ingot
