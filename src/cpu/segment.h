#pragma once

#include "cpu/steps/step.h"
#include "runtime/backend.h"

namespace ingot::cpu {

/// A static graph as one step per layer.
struct CpuSegment final : Segment {
  CpuSegment(const Graph& graph, const Target& target, ConstantCache& cache);
  PlanInfo describe() const override { return info; }
  /// Sets the sizes of scratch memory to what the steps need.
  void measure_scratch();

  Schedule schedule;
  MemoryPlan memory;
  PackedWeights weights;
  std::vector<StepPtr> steps;
  int threads;
  size_t shared_scratch_bytes = 0;
  size_t thread_scratch_bytes = 0;
  PlanInfo info;
};

std::unique_ptr<Worker> make_cpu_worker(const Slice& slice);

}  // namespace ingot::cpu
