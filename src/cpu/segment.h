#pragma once

#include "cpu/steps/step.h"
#include "runtime/backend.h"

namespace ingot::cpu {

/// A static graph as one step per layer.
struct CpuSegment final : Segment {
  CpuSegment(const Graph& graph, const Target& target, ConstantCache& cache);
  /// Sets the sizes of scratch memory to what the steps need.
  void measure_scratch();
  /// Must come before a run. Takes what that needs from the schedule and frees the rest, which is half of a plan.
  void finish();

  Schedule schedule;
  MemoryPlan memory;
  std::vector<std::pair<int, Tensor>> constants;  ///< With their slots.
  /// The slots that an observer is shown, in running order.
  struct Watched {
    size_t step;
    int index;
    Slot slot;
  };
  std::vector<Watched> watched;
  PackedWeights weights;
  std::vector<StepPtr> steps;
  int threads;
  size_t shared_scratch_bytes = 0;
  size_t thread_scratch_bytes = 0;
};

std::unique_ptr<Worker> make_cpu_worker(const Slice& slice);

}  // namespace ingot::cpu
