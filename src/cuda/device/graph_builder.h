// CUDA graphs, put together node by node. Stream capture would be shorter, but a capture is broken by any thread of the
// process that waits for the whole device, and it makes that thread's call fail too.
#pragma once

#include <span>
#include <vector>

#include "cuda/device/gpu.h"

namespace ingot::cuda {

/// A kernel with all that it takes to launch it, on a stream or in a graph.
struct KernelCall {
  Handle function = nullptr;
  const void* params = nullptr;
  std::array<unsigned, 3> grid = {1, 1, 1}, block = {1, 1, 1};
  unsigned shared_bytes = 0;
  /// Whether it may start while the kernels before it still run.
  bool starts_early = false;
  std::array<LaunchAttribute, 2> attributes = {};
  unsigned attribute_count = 0;

  Result launch(Handle stream) const;
};

/// Where the calls of a graph go.
class GraphSink {
 public:
  /// Returns the call's node, which follows those of `after`.
  virtual Handle add(const KernelCall& call, std::span<const Handle> after) = 0;

 protected:
  ~GraphSink() = default;
};

class GraphBuilder final : public GraphSink {
 public:
  /// Whether the driver can make graphs.
  static bool available();

  /// The kernels run on `partition` if there is one, whatever stream the graph is launched on.
  GraphBuilder(const Gpu& gpu, const Partition* partition);

  Handle add(const KernelCall& call, std::span<const Handle> after) override;
  /// A graph that is ready for launch.
  Owned finish() const;

 private:
  const Gpu& gpu_;
  std::unique_lock<std::mutex> partition_lock_;
  Handle context_;
  ContextScope scope_;
  Owned graph_;
};

/// The graph of a stream that the caller is capturing.
class CapturedStream final : public GraphSink {
 public:
  /// Whether the driver lets a capture branch.
  static bool available();

  explicit CapturedStream(Handle stream) : stream_(stream) {}

  /// The nodes that the stream's next work will follow.
  std::vector<Handle> ends() const;
  void set_ends(std::span<const Handle> nodes);
  Handle add(const KernelCall& call, std::span<const Handle> after) override;

 private:
  Handle stream_;
};

}  // namespace ingot::cuda
