// Moves a run's inputs and outputs between host memory and their stand-ins on the GPU. A copy engine takes about 8 us
// to hand over to the multiprocessors or back, and all slices queue for the same few. So a kernel makes small copies.
#pragma once

#include <vector>

#include "cuda/device/executable.h"

namespace ingot::cuda {

/// The room that a stand-in takes. Those of a run's inputs, and then of its outputs, lie side by side.
size_t staged_bytes(const Slot& slot);

/// Queues the copies of inputs from the host, except those that it returns for the transfer kernel.
std::vector<Transfer> send_inputs(const BoundSegment& run, Worker::Bindings inputs, bool on_slice, Handle stream);
/// Queues the copies of outputs to the host.
void copy_outputs(const BoundSegment& run, Worker::Bindings outputs, Handle stream);

/// Pinned memory, through which small outputs come back together.
class Mailbox {
 public:
  explicit Mailbox(const Gpu& gpu);

  /// The transfer that fills it; none if the outputs do not suit it.
  std::vector<Transfer> fill(const BoundSegment& run, Worker::Bindings outputs);
  /// Waits a short while for that transfer, and says whether it has run. It is quicker than waiting for the stream,
  /// and keeps this thread out of the driver while others launch.
  bool arrives_soon() const;
  /// Once it has run.
  void empty(const BoundSegment& run, Worker::Bindings outputs) const;

 private:
  int* flag() const;

  Owned memory_;
};

}  // namespace ingot::cuda
