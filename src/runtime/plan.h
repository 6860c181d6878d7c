#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/memory.h"
#include "runtime/backend.h"
#include "runtime/specialize.h"

namespace ingot {

/// A graph that is yet to be specialised: the engine's, a loop's body, or what follows a dynamic node.
struct Program {
  /// `inherited` is from the program that this one is a part of.
  explicit Program(Graph graph, FreeAxes inherited = FreeAxes::none);

  Graph graph;
  std::vector<bool> is_parameter;  ///< By input.
  FreeAxes free_axes;
  std::vector<std::pair<const void*, size_t>> weights;  ///< The address and size of each constant, sorted.
  uint64_t id;                                          ///< Never reused.
};

/// The time that some layers are expected to take.
struct Estimate {
  void add(const LayerInfo& layer);
  void add(const Estimate& other, int64_t times);

  double milliseconds = 0;
  double untuned_milliseconds = 0;
};

/// How to run a program on inputs of certain shapes, and with certain values of its parameters. See `Stages`.
struct Plan {
  struct Loop {
    /// If `is_steady`, both are from `join_passes`: of one pass, and of `joined_passes`. Else `body` is the node's.
    std::shared_ptr<const Program> body, joined;
    int64_t joined_passes = 1;
    bool is_steady = false;
    bool only_counts = false;
  };

  struct DynamicStep {
    Stages::DynamicNode source;
    Loop loop = {};
  };

  std::shared_ptr<const Segment> segment;  ///< Null if there is nothing to compute before the dynamic steps.
  std::vector<TensorType> segment_outputs;
  std::vector<bool> host_reads;  ///< By output of a segment that has a `later`.
  std::vector<DynamicStep> dynamic_steps;
  std::shared_ptr<const Program> later;
  std::vector<int> later_inputs;
  Estimate estimate;
  std::vector<LayerInfo> slowest_untuned;  ///< A few, the slowest first.
  MemoryCharge charge;                     ///< For what the segment knows of its layers.
  size_t own_bytes = 0;                    ///< That, and the constants that no other plan shares.
};

/// For a step that is no loop. Its result's shape is left out.
LayerInfo describe_host_step(const Plan::DynamicStep& step);

struct PlanRequest {
  PlanOptions options;
  size_t memory_limit = 0;

  bool operator==(const PlanRequest&) const = default;
};

}  // namespace ingot
