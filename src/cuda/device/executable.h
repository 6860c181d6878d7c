// A program whose weights and kernels are on a GPU, and the same bound to one worker's memory.
#pragma once

#include <vector>

#include "cuda/device/graph_builder.h"
#include "cuda/device/kernel_store.h"
#include "cuda/program.h"

namespace ingot::cuda {

struct TransferParams;

class GpuSegment : public Segment {
 public:
  GpuSegment(Program program, const Gpu& gpu, KernelStore& kernels, ConstantCache& cache);

  const Program program;
  const Gpu& gpu;
  KernelStore& kernels;
  std::vector<std::shared_ptr<const Owned>> constants;
  std::vector<bool> reads_input;
  Handle transfer_function = nullptr;
  /// Whether every step is Ingot's own kernels, so that they can be a graph.
  bool only_kernels = true;
};

/// The memory that a run works in, all of it on the device.
struct RunMemory {
  std::byte* arena = nullptr;
  std::vector<void*> inputs, outputs;
  RunStatus* status = nullptr;

  bool operator==(const RunMemory&) const = default;
};

/// A copy for the transfer kernel. Both addresses are multiples of 16, and one is in pinned memory.
struct Transfer {
  void* to = nullptr;
  const void* from = nullptr;
  size_t bytes = 0;
  size_t most_in_flight = bytes;
  /// Null, or a flag in pinned memory that becomes 1 once the host can see all that the run has written there.
  int* arrived = nullptr;

  bool operator==(const Transfer&) const = default;
};

/// Those that go before a run's steps, and after them.
struct Transfers {
  std::vector<Transfer> before, after;

  bool operator==(const Transfers&) const = default;
};

/// The GPU's context must be current for all of this.
class BoundSegment {
 public:
  BoundSegment(const GpuSegment& segment, RunMemory memory);

  const GpuSegment& segment() const { return segment_; }
  const RunMemory& memory() const { return memory_; }
  /// Makes another of a step's variants the one that runs.
  void choose(size_t step, size_t variant);
  void run_step(size_t step, Handle stream) const;
  void run_steps(Handle stream) const;
  /// The same on a stream that is being captured, where independent steps can become branches.
  void capture_steps(Handle stream) const;
  void run_transfers(const std::vector<Transfer>& transfers, Handle stream) const;
  /// All the steps as a graph, in which those that do not depend on each other run side by side.
  Owned as_graph(const Partition* partition, const Transfers& transfers) const;
  /// One step, `count` times in a row.
  Owned repeats_as_graph(size_t step, int count) const;

  std::byte* pointer(const Address& address) const;
  /// Waits for the stream.
  Tensor download(int slot, Handle stream) const;

 private:
  struct BoundLaunch {
    const Launch* launch;
    Handle function;
    Tensor params;  ///< A tensor, for its alignment.
  };

  KernelCall call(const Launch& shape, Handle function, const void* params) const;
  /// `params` must outlive the call.
  KernelCall transfer_call(const Transfer& transfer, TransferParams& params) const;
  /// Adds a step's launches in a row after `ends`, and makes `ends` the last of them.
  void add_step(GraphSink& graph, size_t step, std::vector<Handle>& ends) const;
  /// The same for all steps, each after those that it depends on.
  void add_steps(GraphSink& graph, std::vector<Handle>& ends) const;
  void add_transfers(GraphBuilder& graph, const std::vector<Transfer>& transfers, std::vector<Handle>& ends) const;
  void run_custom(const Layer& layer, Handle stream) const;
  void run_on_host(const Layer& layer, Handle stream) const;
  /// From the slot's first element to its last, with any gaps between rows.
  size_t span_bytes(int slot) const;

  const GpuSegment& segment_;
  const Program& program_;
  RunMemory memory_;
  std::vector<std::vector<BoundLaunch>> steps_;
};

/// Milliseconds between two events around `enqueue`, once the stream has run it.
class Stopwatch {
 public:
  explicit Stopwatch(const Gpu& gpu) : start_(make_event(gpu, true)), stop_(make_event(gpu, true)) {}

  template <class Enqueue>
  void time(Handle stream, Enqueue enqueue) const {
    check(api().record_event(start_.get(), stream), "time a run");
    enqueue();
    check(api().record_event(stop_.get(), stream), "time a run");
  }
  /// Waits.
  double milliseconds() const;

 private:
  Owned start_, stop_;
};

}  // namespace ingot::cuda
