#include "cuda/device/staging.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "base/shape.h"

namespace ingot::cuda {
namespace {

constexpr size_t kMailboxBytes = 32 << 10;

constexpr size_t kMostSmallInputBytes = 256 << 10;
/// Launches cross the same bus as inputs, and queue behind all the reads that are in flight. So a slice keeps few of
/// those, where a copy engine would fill the bus. The amount is from `executors_bench` on an H100.
constexpr size_t kSliceBytesInFlight = 32 << 10;

/// Whether the transfer kernel can read this host memory.
bool suits_transfer_kernel(const void* host, size_t bytes) {
  constexpr size_t kMostBytes = 1 << 30;
  constexpr unsigned kPinned = 1;
  const auto address = reinterpret_cast<uintptr_t>(host);
  if (bytes == 0 || bytes > kMostBytes || address % 16 != 0) return false;
  unsigned kind = 0;
  uintptr_t on_device = 0;
  uintptr_t start = 0;
  size_t size = 0;
  enum : uint8_t { kMemoryKind = 2, kDeviceAddress = 3, kRangeStart = 11, kRangeSize = 12 };
  const int attributes[] = {kMemoryKind, kDeviceAddress, kRangeStart, kRangeSize};
  void* values[] = {&kind, &on_device, &start, &size};
  return api().pointer_attributes(std::size(attributes), attributes, values, host) == 0 && kind == kPinned &&
         on_device == address && address + bytes <= start + size;
}

const Slot& output_slot(const BoundSegment& run, size_t output) {
  const Schedule& schedule = run.segment().program.schedule;
  return schedule.slot(schedule.outputs[output]);
}

}  // namespace

size_t staged_bytes(const Slot& slot) { return round_up(static_cast<int64_t>(bytes_of(slot)), 256); }

std::vector<Transfer> send_inputs(const BoundSegment& run, Worker::Bindings inputs, bool on_slice, Handle stream) {
  const Schedule& schedule = run.segment().program.schedule;
  std::vector<Transfer> left;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].on_device || !run.segment().reads_input[i]) continue;
    Transfer input{run.memory().inputs[i], inputs[i].data, bytes_of(schedule.slot(schedule.inputs[i]))};
    const bool is_small = input.bytes <= kMostSmallInputBytes;
    if ((is_small || on_slice) && suits_transfer_kernel(input.from, input.bytes)) {
      if (!is_small) input.most_in_flight = kSliceBytesInFlight;
      left.push_back(input);
    } else {
      check(api().copy(input.to, input.from, input.bytes, stream), "copy an input to the GPU");
    }
  }
  return left;
}

void copy_outputs(const BoundSegment& run, Worker::Bindings outputs, Handle stream) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].on_device) continue;
    check(api().copy(outputs[i].data, run.memory().outputs[i], bytes_of(output_slot(run, i)), stream),
          "run on the GPU");
  }
}

Mailbox::Mailbox(const Gpu& gpu) : memory_(gpu.allocate_pinned(kMailboxBytes + sizeof(int))) {}

int* Mailbox::flag() const { return static_cast<int*>(memory_.get()) + kMailboxBytes / sizeof(int); }

std::vector<Transfer> Mailbox::fill(const BoundSegment& run, Worker::Bindings outputs) {
  // From the first output that is for the host to the last.
  size_t first = 0;
  size_t bytes = 0;
  size_t passed = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (i == first && outputs[i].on_device) {
      ++first;
      continue;
    }
    passed += staged_bytes(output_slot(run, i));
    if (!outputs[i].on_device) bytes = passed;
  }
  if (bytes == 0 || bytes > kMailboxBytes) return {};
  *flag() = 0;
  return {{.to = memory_.get(), .from = run.memory().outputs[first], .bytes = bytes, .arrived = flag()}};
}

bool Mailbox::arrives_soon() const {
  // A run that has failed never sets the flag, and for a long one the stream is quick enough.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  while (std::atomic_ref(*flag()).load(std::memory_order_acquire) == 0) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    hwy::Pause();
  }
  return true;
}

void Mailbox::empty(const BoundSegment& run, Worker::Bindings outputs) const {
  const auto* mail = static_cast<const std::byte*>(memory_.get());
  for (size_t i = std::ranges::find(outputs, false, &Binding::on_device) - outputs.begin(), at = 0; i < outputs.size();
       ++i) {
    if (!outputs[i].on_device)
      std::copy_n(mail + at, bytes_of(output_slot(run, i)), static_cast<std::byte*>(outputs[i].data));
    at += staged_bytes(output_slot(run, i));
  }
}

}  // namespace ingot::cuda
