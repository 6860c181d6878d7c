// Runs programs on host tensors, stage by stage. Plans with a single static segment need none of this.
#pragma once

#include "runtime/planner.h"

namespace ingot {

/// What is wanted from a run besides its outputs.
struct Watch {
  const Probe* probe = nullptr;
  std::vector<LayerInfo>* layers = nullptr;  ///< Receives each layer that ran, with its time.
};

struct Runner {
  Planner& planner;
  Worker& worker;
  const PlanRequest& request;
  Watch watch;

  std::vector<Tensor> run(std::shared_ptr<const Program> program, std::vector<Tensor> tensors) const;
  void run_segment(const Worker::SegmentPtr& segment, Worker::Bindings inputs, Worker::Bindings outputs) const;

 private:
  std::vector<Tensor> run_step(const Plan::DynamicStep& step, const std::vector<Tensor>& tensors) const;
};

}  // namespace ingot
