// What the copies of an Engine and its contexts share.
#pragma once

#include <map>
#include <memory>

#include "format/file.h"
#include "runtime/planner.h"

namespace ingot::detail {

/// An engine's inputs, or its outputs.
class Ports {
 public:
  explicit Ports(const std::vector<Value>& values);

  const std::vector<Port>& list() const { return list_; }
  /// `list().size()` if there is none of that name.
  size_t position(std::string_view name) const;

 private:
  std::vector<Port> list_;
  std::map<std::string, size_t, std::less<>> positions_;
};

/// Thread-safe.
class EngineState {
 public:
  explicit EngineState(EngineImage image);
  EngineState(const EngineState&) = delete;
  EngineState& operator=(const EngineState&) = delete;
  ~EngineState();

  Graph graph() const;
  const EngineOptions& options() const { return image_.options; }
  const Ports& inputs() const { return inputs_; }
  const Ports& outputs() const { return outputs_; }

  /// Made on first use, with the cache that the engine's file has for the device.
  Planner& planner(const Device& device);
  /// The planner's backend may stow the weights that nothing else holds yet.
  std::shared_ptr<const Program> program(Planner& planner, const PlanOptions& plan);
  /// With each device's cache as it now stands.
  EngineImage image();

 private:
  TurnMutex making_;             ///< Held by whoever reads or makes the planners and programs.
  mutable BriefMutex changing_;  ///< Held as well while they are stored, and for the image's graph.
  EngineImage image_;            ///< Its graph is replaced by an equal one as weights are stowed.
  const Ports inputs_;
  const Ports outputs_;
  std::map<std::string, std::unique_ptr<Planner>> planners_;
  std::shared_ptr<const Program> plain_program_, fused_program_, half_program_;
};

struct EngineAccess {
  static EngineState& state(const Engine& engine) { return *engine.state_; }
};

/// Throws unless `graph` can run in `precision`.
void check_precision(const Graph& graph, Precision precision);

}  // namespace ingot::detail
