#include "cpu/segment.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "cpu/fusion/fusion.h"
#include "plan/lower.h"

namespace ingot::cpu {
namespace {

LoweringRules lowering_rules() {
  const auto takes_epilogue = [](const Node& node) {
    const std::string& op = node.op();
    return op == "Conv" || op == "ConvInteger" || op == "MatMul" || op == "MatMulInteger" || op == "LayerNorm";
  };
  return {.takes_epilogue = takes_epilogue, .takes_attention = [](const auto&...) { return true; }};
}

void link_weights(const std::vector<StepPtr>& steps, int threads) {
  std::vector<Upcoming> later;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (!(*step)->first_weights(0, threads).data) continue;
    (*step)->later_weights = std::exchange(later, {});
    for (int thread = 0; thread < threads; ++thread) later.push_back((*step)->first_weights(thread, threads));
  }
}

/// Packed weights, and the other constants, which kernels read as they are.
size_t weight_bytes(const Schedule& schedule, const PackedWeights& packed) {
  std::map<const void*, size_t> blocks;
  for (const Layer& layer : schedule.layers) {
    for (const Tensor& constant : schedule.constants(layer.reads())) {
      if (!packed.sources.contains(constant.data())) blocks[constant.data()] = constant.bytes();
    }
  }
  for (const auto& buffer : packed.buffers) blocks[buffer.get()] = buffer->bytes();
  size_t total = 0;
  for (const auto& [address, bytes] : blocks) total += bytes;
  return total;
}

}  // namespace

CpuSegment::CpuSegment(const Graph& graph, const Target& target, ConstantCache& cache)
    : schedule(lower(graph, lowering_rules(), cache)), threads(target.threads) {
  const Fusion fusion(schedule, target);
  memory = plan_memory(schedule, fusion.memory_rules());
  const StepContext context{schedule, memory, target, cache, weights};
  for (const Layer& layer : schedule.layers) {
    const Step& step = *steps.emplace_back(
        with_context(fmt::format("layer '{}'", layer.name), [&] { return fusion.make_step(context, layer); }));
    info.layers.push_back(ingot::describe(schedule, layer, step.kernel));
  }
  link_weights(steps, threads);
  info.weight_bytes = weight_bytes(schedule, weights);
  info.activation_bytes = memory.arena_bytes;
  info.peak_live_bytes = memory.peak_live_bytes;
  measure_scratch();
}

void CpuSegment::measure_scratch() {
  for (const StepPtr& step : steps) {
    shared_scratch_bytes = std::max(shared_scratch_bytes, step->shared_scratch.bytes());
    thread_scratch_bytes = std::max(thread_scratch_bytes, step->thread_scratch.bytes());
  }
  info.scratch_bytes = shared_scratch_bytes + threads * thread_scratch_bytes;
}

}  // namespace ingot::cpu
