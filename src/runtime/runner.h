// Runs programs stage by stage. Plans with a single static segment need none of this.
#pragma once

#include "runtime/held.h"
#include "runtime/planner.h"

namespace ingot {

/// What is wanted from a run besides its outputs.
struct Watch {
  const Probe* probe = nullptr;
  std::vector<LayerInfo>* layers = nullptr;  ///< Receives each layer that ran, with its time.
};

/// The estimates of all the plans that a run goes through.
struct Tally {
  void add(const std::shared_ptr<const Plan>& plan, int64_t times);

  Estimate total;
  std::shared_ptr<const Plan> worst;  ///< Has the most time in layers that are not tuned.
  double worst_milliseconds = 0;
};

/// A tensor comes to the host only if the host reads it. Work may still be under way when a call returns.
struct Runner {
  Planner& planner;
  Worker& worker;
  const PlanRequest& request;
  Tally& tally;
  Watch watch;

  /// Room for an output of the last stage, which reads `inputs`. Where it gives none, the worker's is taken.
  using OutputRoom = std::function<Held(size_t output, const TensorType& type, const std::vector<Held>& inputs)>;

  std::vector<Held> run(std::shared_ptr<const Program> program, std::vector<Held> tensors,
                        const OutputRoom& room_for = {}) const;
  void run_segment(const Worker::SegmentPtr& segment, Worker::Bindings inputs, Worker::Bindings outputs) const;
  std::shared_ptr<const Plan> plan_for(const Program& program, const std::vector<Held>& tensors) const;

 private:
  std::vector<Held> run_step(const Plan::DynamicStep& step, const std::vector<Held>& tensors) const;
};

/// `inputs` are the Loop node's.
std::vector<Held> run_loop(const Runner& runner, const Plan::DynamicStep& step, std::vector<Held> inputs);

}  // namespace ingot
