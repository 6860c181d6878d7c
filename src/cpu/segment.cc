#include "cpu/segment.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "plan/lower.h"

namespace ingot::cpu {
namespace {

LoweringRules lowering_rules() {
  return {.takes_epilogue = [](const Node&) { return false; }};
}

MemoryRules memory_rules(const Schedule& schedule) {
  return {.takes_pitch =
              [&](const Layer& layer, int slot) {
                const StepKind& kind = step_kind(schedule, layer);
                return kind.takes_pitch && kind.takes_pitch(schedule, layer, slot);
              },
          .overwrites = [&](const Layer& layer, int) { return step_kind(schedule, layer).in_place; }};
}

/// Packed weights, and the constants that kernels read as they are.
size_t weight_bytes(const CpuSegment& segment) {
  std::map<const void*, size_t> blocks;
  for (const auto& buffer : segment.weights) blocks[buffer.get()] = buffer->bytes();
  for (const Layer& layer : segment.schedule.layers) {
    for (const Tensor& constant : segment.schedule.constants(layer.reads())) blocks[constant.data()] = constant.bytes();
  }
  size_t total = 0;
  for (const auto& [address, bytes] : blocks) total += bytes;
  return total;
}

}  // namespace

CpuSegment::CpuSegment(const Graph& graph, const Target& target, ConstantCache& cache)
    : schedule(lower(graph, lowering_rules(), cache)), threads(target.threads) {
  memory = plan_memory(schedule, memory_rules(schedule));
  const StepContext context{schedule, memory, target, cache, weights};
  for (const Layer& layer : schedule.layers) {
    const Step& step = *steps.emplace_back(with_context(
        fmt::format("layer '{}'", layer.name), [&] { return step_kind(schedule, layer).make(context, layer); }));
    shared_scratch_bytes = std::max(shared_scratch_bytes, step.shared_scratch.bytes());
    thread_scratch_bytes = std::max(thread_scratch_bytes, step.thread_scratch.bytes());
    info.layers.push_back(ingot::describe(schedule, layer, step.kernel));
  }
  info.weight_bytes = weight_bytes(*this);
  info.activation_bytes = memory.arena_bytes;
  info.peak_live_bytes = memory.peak_live_bytes;
  info.scratch_bytes = shared_scratch_bytes + threads * thread_scratch_bytes;
}

}  // namespace ingot::cpu
