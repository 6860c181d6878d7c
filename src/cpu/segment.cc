#include "cpu/segment.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/stowage.h"
#include "cpu/fusion/fusion.h"
#include "cpu/table.h"
#include "plan/attention_views.h"
#include "plan/lower.h"
#include "plan/stacks.h"

namespace ingot::cpu {
namespace {

LoweringRules lowering_rules(const Target& target) {
  return {.takes_epilogue = [](const Schedule& alone) { return kernel_for(alone, alone.layers[0]).takes_epilogue; },
          .precision = target.precision,
          .fp32_layers = target.fp32_layers,
          .multiplies_bytes = true};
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
size_t weight_bytes(const Schedule& schedule, PackedWeights& packed) {
  std::ranges::sort(packed.sources);
  std::vector<std::pair<const void*, size_t>> blocks;
  for (const Layer& layer : schedule.layers) {
    layer.for_each_read([&](int slot) {
      const Tensor& constant = schedule.slot(slot).constant;
      if (constant && !std::ranges::binary_search(packed.sources, address_of(constant)))
        blocks.emplace_back(address_of(constant), constant.bytes());
    });
  }
  for (const auto& buffer : packed.buffers) blocks.emplace_back(buffer.get(), buffer->bytes());
  std::ranges::sort(blocks);
  blocks.erase(std::unique(blocks.begin(), blocks.end()), blocks.end());
  size_t total = 0;
  for (const auto& [address, bytes] : blocks) total += bytes;
  return total;
}

}  // namespace

CpuSegment::CpuSegment(const Graph& graph, const Target& target, ConstantCache& cache)
    : schedule(lower(graph, lowering_rules(target), cache)), threads(target.threads) {
  fold_embeddings(schedule, target);
  fold_moves_into_attention(schedule, 1, std::numeric_limits<int>::max());
  read_volumes_in_place(schedule);
  join_depthwise_slices(schedule, cache);
  join_quantized_residuals(schedule);
  merge_chains(schedule, target);
  memory = plan_memory(schedule, memory_rules(schedule, target));
  const StepContext context{schedule, memory, target, cache, weights};
  steps.reserve(schedule.layers.size());
  info.layers.reserve(schedule.layers.size());
  for (const Layer& layer : schedule.layers) {
    const Kernel& row = kernel_for(schedule, layer);
    Step& step = *steps.emplace_back(
        with_context([&] { return fmt::format("layer '{}'", layer.name); }, [&] { return row.make(context, layer); }));
    if (step.kernel.empty()) step.kernel = row.name;
    const double microseconds = row.microseconds(schedule, layer) / (row.tier == Tier::reference ? 1 : threads);
    info.layers.push_back(ingot::describe(schedule, layer, step.kernel, row.tier, microseconds));
  }
  link_weights(steps, threads);
  info.weight_bytes = weight_bytes(schedule, weights);
  info.activation_bytes = memory.arena_bytes;
  info.peak_live_bytes = memory.peak_live_bytes;
  measure_scratch();
}

void CpuSegment::finish() {
  watched.reserve(steps.size());
  for (size_t step = 0; step < steps.size(); ++step) {
    const Layer& layer = schedule.layers[step];
    layer.for_each_read([&](int slot) {
      Tensor& constant = schedule.slots[slot].constant;
      if (is_stowed(constant) && std::ranges::binary_search(weights.sources, address_of(constant))) return;
      if (constant) constants.emplace_back(slot, std::exchange(constant, {}));
    });
    for (const int output : layer.outputs) {
      if (Slot& slot = schedule.slots[output]; slot.in_source) watched.push_back({step, output, std::move(slot)});
    }
  }
  schedule = {};
}

void CpuSegment::measure_scratch() {
  for (const StepPtr& step : steps) {
    shared_scratch_bytes = std::max(shared_scratch_bytes, step->shared_scratch.bytes());
    thread_scratch_bytes = std::max(thread_scratch_bytes, step->thread_scratch.bytes());
  }
  info.scratch_bytes = shared_scratch_bytes + threads * thread_scratch_bytes;
}

}  // namespace ingot::cpu
