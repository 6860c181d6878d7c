// Plans, and the bounded cache that an engine keeps of them for one device.
#pragma once

#include <list>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/fork.h"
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
  uint64_t id;  ///< Never reused.
};

/// How to run a program on inputs of certain shapes, and with certain values of its parameters. See `Stages`.
struct Plan {
  struct DynamicStep {
    Stages::DynamicNode source;
    std::shared_ptr<const Program> loop_body;
  };

  std::shared_ptr<const Segment> segment;  ///< Null if there is nothing to compute before the dynamic steps.
  std::vector<TensorType> segment_outputs;
  std::vector<DynamicStep> dynamic_steps;
  std::shared_ptr<const Program> later;
  std::vector<int> later_inputs;
  MemoryCharge charge;  ///< For what the segment knows of its layers.
};

struct PlanRequest {
  PlanOptions options;
  size_t memory_limit = 0;

  bool operator==(const PlanRequest&) const = default;
};

/// Thread-safe.
class Planner {
 public:
  Planner(Device device, std::unique_ptr<Backend> backend) : device_(device), backend_(std::move(backend)) {}

  const Device& device() const { return device_; }
  Backend& backend() const { return *backend_; }
  std::shared_ptr<const Plan> plan(const Program& program, std::span<const KnownInput> inputs,
                                   const PlanRequest& request);
  /// Has the backend ready its code for other sizes of the program's free batch axes too.
  void warm_up(const Program& program, std::vector<KnownInput> inputs, const PlanOptions& options);
  std::vector<std::byte> save_cache();

 private:
  struct Entry {
    std::string key;
    PlanRequest request;
    std::shared_ptr<const Plan> plan;
  };

  std::shared_ptr<const Plan> find(const std::string& key, const PlanRequest& request);
  std::shared_ptr<const Plan> make(const Program& program, std::span<const KnownInput> inputs, PlanRequest request);
  std::shared_ptr<const Segment> compile(const Graph& graph, const PlanRequest& request);
  void note_host_node(const Node& node, const PlanOptions& options);

  Device device_;
  std::unique_ptr<Backend> backend_;
  TurnMutex making_;  ///< One plan is made at a time, so that contexts which start together share the work.
  std::set<std::string> warned_;
  BriefMutex listing_;
  std::list<Entry> entries_;  ///< Most recently used first.
};

}  // namespace ingot
