#include "cuda/staging.h"

#include <algorithm>

#include "base/shape.h"

namespace ingot::cuda {
namespace {

constexpr size_t kMailboxBytes = 32 << 10;

/// Whether a kernel can read this host memory, and it is so little that one should.
bool suits_transfer_kernel(const void* host, size_t bytes) {
  // With more, the slices' reads hold up each other's launches, which cross the same bus.
  constexpr size_t kMostBytes = 256 << 10;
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

std::vector<Transfer> send_inputs(const BoundSegment& run, Worker::Bindings inputs, Handle stream) {
  const Schedule& schedule = run.segment().program.schedule;
  std::vector<Transfer> left;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].on_device || !run.segment().reads_input[i]) continue;
    const Transfer input{run.memory().inputs[i], inputs[i].data, bytes_of(schedule.slot(schedule.inputs[i]))};
    if (suits_transfer_kernel(input.from, input.bytes)) {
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

Mailbox::Mailbox(const Gpu& gpu) : memory_(gpu.allocate_pinned(kMailboxBytes)) {}

std::vector<Transfer> Mailbox::fill(const BoundSegment& run, Worker::Bindings outputs) const {
  size_t bytes = 0;
  for (size_t i = 0; i < outputs.size(); ++i) bytes += staged_bytes(output_slot(run, i));
  if (bytes == 0 || bytes > kMailboxBytes || std::ranges::any_of(outputs, &Binding::on_device)) return {};
  return {{memory_.get(), run.memory().outputs[0], bytes}};
}

void Mailbox::empty(const BoundSegment& run, Worker::Bindings outputs) const {
  const auto* next = static_cast<const std::byte*>(memory_.get());
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::copy_n(next, bytes_of(output_slot(run, i)), static_cast<std::byte*>(outputs[i].data));
    next += staged_bytes(output_slot(run, i));
  }
}

}  // namespace ingot::cuda
