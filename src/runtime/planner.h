// Makes and keeps an engine's plans for one device.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/fork.h"
#include "base/memory.h"
#include "graph/constant_cache.h"
#include "runtime/backend.h"
#include "runtime/plan_cache.h"
#include "runtime/specialize.h"

namespace ingot {

/// Thread-safe.
class Planner {
 public:
  Planner(Device device, std::unique_ptr<Backend> backend) : device_(device), backend_(std::move(backend)) {}

  const Device& device() const { return device_; }
  Backend& backend() const { return *backend_; }
  std::shared_ptr<const Plan> plan(const Program& program, std::span<const KnownInput> inputs,
                                   const PlanRequest& request, Worker* waiting = nullptr);
  /// Has the backend ready its code for other sizes of the program's free batches and lengths too.
  void warm_up(const Program& program, const std::vector<KnownInput>& inputs, const PlanOptions& options);
  /// Once for each layer. `worst` is the plan whose untuned layers count most in the estimate.
  void warn_if_untuned(const Estimate& estimate, const Plan& worst);
  std::vector<std::byte> save_cache();

 private:
  /// The program at these sizes, in the operators that the device has. Adds the layers that need FP32 to `options`.
  Stages stages_for(const Program& program, std::span<const KnownInput> inputs, PlanOptions& options);
  std::shared_ptr<const Plan> make(const Program& program, std::span<const KnownInput> inputs, PlanRequest request);
  std::shared_ptr<const Segment> compile(const Graph& graph, const PlanRequest& request);
  void note_host_node(const Node& node, const PlanOptions& options);

  Device device_;
  std::unique_ptr<Backend> backend_;
  ConstantCache constants_;  ///< Those of decompositions.
  TurnMutex making_;         ///< One plan is made at a time, so that contexts which start together share the work.
  std::set<std::string> warned_;
  std::list<std::pair<PlanCache::Key, PlanOptions>> warmed_;
  PlanCache plans_;
  BriefMutex naming_;
  std::set<std::string> named_;  ///< As not tuned.
};

}  // namespace ingot
