#include "cpu/table.h"

#include <algorithm>

#include "cpu/device/description.h"
#include "graph/graph.h"
#include "plan/lower.h"

namespace ingot::cpu {
namespace {

/// Empty tensors are rare, and would otherwise be a special case in every kernel.
bool has_empty_tensor(const Schedule& schedule, const Layer& layer) {
  const auto is_empty = [&](int slot) { return slot >= 0 && std::ranges::count(schedule.slot(slot).shape, 0) > 0; };
  const auto is_empty_data = [&](int slot) { return is_empty(slot) && !schedule.slot(slot).constant; };
  return std::ranges::any_of(layer.outputs, is_empty) || (layer.has_input(0) && is_empty(layer.inputs[0])) ||
         std::ranges::any_of(layer.inputs, is_empty_data) || std::ranges::any_of(layer.operands, is_empty_data);
}

}  // namespace

double Kernel::microseconds(const Schedule& schedule, const Layer& layer) const {
  return estimate ? estimate(schedule, layer) : kZen5.of(tier).microseconds(schedule, layer);
}

const Kernels& kernel_table() {
  static const Kernels table = [] {
    Kernels rows;
#define INGOT_STEP_FILE(name) add_##name##_kernels(rows);
#include "cpu/step_files.inc"
#undef INGOT_STEP_FILE
    std::ranges::stable_sort(rows, {}, &Kernel::tier);
    return rows;
  }();
  return table;
}

const Kernel& kernel_for(const Schedule& schedule, const Layer& layer) {
  const Kernel* best = &kernel_table().back();
  if (has_empty_tensor(schedule, layer)) return *best;
  for (const Kernel& row : kernel_table()) {
    if (row.tier > best->tier) break;
    if (!row.takes(schedule, layer)) continue;
    if (row.tier < best->tier || row.microseconds(schedule, layer) < best->microseconds(schedule, layer)) best = &row;
  }
  return *best;
}

bool has_kernel(const Node& node) {
  // The host is where such a node runs as it is.
  if (definition(node).dynamic) return true;
  const Schedule alone = single_layer(node, {});
  return kernel_for(alone, alone.layers[0]).tier != Tier::reference;
}

MemoryRules memory_rules(const Schedule& schedule, const Target& target) {
  const auto takes_pitch = [&](const Layer& layer, int slot) {
    const Kernel& row = kernel_for(schedule, layer);
    return row.takes_pitch && row.takes_pitch(schedule, layer, slot);
  };
  const auto overwrites = [&](const Layer& layer, int slot) {
    return std::ranges::count(layer.operands, slot) > 0 && kernel_for(schedule, layer).in_place;
  };
  return {.takes_pitch = takes_pitch, .overwrites = overwrites, .centres = target.threads > 1 && !target.lean};
}

}  // namespace ingot::cpu
