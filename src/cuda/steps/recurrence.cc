#include "cuda/steps/recurrence.h"

#include <fmt/format.h>

#include <cmath>

namespace ingot::cuda {
namespace {

void describe_cell(const LayerScope& scope, LaunchDraft& draft, RecurrentParams& p) {
  const auto& r = scope.layer.get<Recurrence>();
  std::array<int, 3> kinds = {};
  for (int which = 0; which <= static_cast<int>(r.cell); ++which) {
    kinds.at(which) = static_cast<int>(r.activation(0, which).kind);
    for (int direction = 0; direction < r.directions; ++direction) {
      const Recurrence::Activation& activation = r.activation(direction, which);
      p.activations[direction][which] = {static_cast<float>(activation.alpha), static_cast<float>(activation.beta)};
    }
  }
  draft.add_code(fmt::format("constexpr int kActivations[] = {{{}, {}, {}}};\n", kinds[0], kinds[1], kinds[2]));
  draft.define("CELL", static_cast<int>(r.cell));
  draft.define("RESET_LAST", r.reset_last);
  draft.define("COUPLED", r.coupled);
  draft.define("PEEPHOLES", scope.has_input(Recurrence::kPeepholes));
  draft.define("WIDTH", r.width);
  draft.define("BOUNDED", r.bound != INFINITY);
  draft.define("RAGGED", scope.has_input(Recurrence::kLengths));
  std::array<int64_t, 4> columns = {};
  for (int gate = 0; gate < r.gates(); ++gate) columns.at(gate) = r.column(gate);
  draft.add_code(fmt::format("__device__ constexpr int kGateColumns[] = {{{}}};\n", fmt::join(columns, ", ")));
  p.steps = static_cast<int>(r.steps);
  p.batch = static_cast<int>(r.batch);
  p.directions = static_cast<int>(r.directions);
  p.reverse = r.reverse;
  p.bound = static_cast<float>(r.bound);
}

void describe_tensors(LayerScope& scope, LaunchDraft& draft, RecurrentParams& p) {
  const Layer& layer = scope.layer;
  const auto bind = [&](std::string_view type, auto*& pointer, const std::vector<int>& slots, size_t position) {
    const bool is_there = position < slots.size() && slots[position] >= 0;
    if (!type.empty()) draft.define_type(type, is_there ? scope.schedule.slot(slots[position]).dtype : DType::float32);
    if (is_there) draft.point(pointer, scope.address(slots[position]));
  };
  bind("InputShare", p.shares, layer.inputs, Recurrence::kShares);
  bind("FirstHidden", p.states[0].first, layer.inputs, Recurrence::kHidden);
  bind("FirstMemory", p.states[1].first, layer.inputs, Recurrence::kMemory);
  bind("", p.bias, layer.inputs, Recurrence::kBias);
  bind("", p.peepholes, layer.inputs, Recurrence::kPeepholes);
  bind("Length", p.lengths, layer.inputs, Recurrence::kLengths);
  bind("Output", p.output, layer.outputs, 0);
  bind("LastHidden", p.states[0].last, layer.outputs, 1);
  bind("LastMemory", p.states[1].last, layer.outputs, 2);
  for (int i = 0; i < 2; ++i) {
    if (scope.has_input(Recurrence::kHidden + i))
      p.states[i].first_rows = static_cast<int>(scope.input(Recurrence::kHidden + i).shape[1]);
  }
  draft.define_type("Factor", float_type(layer.factors));
  draft.point(p.overflow, scope.overflow_flag());
}

}  // namespace

void describe_recurrence(LayerScope& scope, LaunchDraft& draft, RecurrentParams& p) {
  describe_cell(scope, draft, p);
  describe_tensors(scope, draft, p);
}

}  // namespace ingot::cuda
