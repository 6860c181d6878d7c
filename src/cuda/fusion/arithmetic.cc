// Arithmetic on indices comes in runs of small operators, each of which would be a launch.
#include <algorithm>

#include "base/dtype.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

constexpr size_t kMostSteps = 48;

bool has_only_integers(const Schedule& schedule, const Layer& layer) {
  const auto is_real = [&](int slot) { return is_float(schedule.slot(slot).dtype); };
  return !is_real(layer.outputs[0]) && std::ranges::none_of(layer.reads(), is_real);
}

/// The `work::Map` that does what a `work::Arithmetic` does, with the maps that `writer_of` gives for its inputs.
Layer as_map(const Schedule& schedule, const Layer& layer, const std::function<const Layer*(int slot)>& writer_of) {
  Layer map = layer;
  map.work = {work::Map()};
  map.inputs.clear();
  map.operation = {};
  const auto [function, alpha, beta] = layer.get<work::Arithmetic>();
  Instruction last{.function = function, .dtype = schedule.slot(layer.outputs[0]).dtype, .alpha = alpha, .beta = beta};
  for (int argument = 0; const int input : layer.inputs) {
    const Layer reading{.epilogue = {{Function::operand, schedule.slot(input).dtype, {0, -1, -1}}},
                        .operands = {input}};
    const Layer* writer = writer_of(input);
    if (writer) Schedule::absorb(map, *writer);
    const Layer& source = writer ? *writer : reading;
    const auto start = static_cast<int>(map.epilogue.size());
    for (Instruction step : source.epilogue) {
      for (int i = 0; i < info(step.function).arity; ++i) step.arguments[i] += start;
      if (step.function == Function::operand) step.arguments[0] += static_cast<int>(map.operands.size());
      map.epilogue.push_back(step);
    }
    map.operands.insert(map.operands.end(), source.operands.begin(), source.operands.end());
    last.arguments[argument++] = static_cast<int>(map.epilogue.size()) - 1;
  }
  map.epilogue.push_back(last);
  return map;
}

}  // namespace

void map_arithmetic(Lowered& lowered) {
  Schedule& schedule = lowered.schedule;
  const PrivateWriters writers(schedule);
  std::vector<bool> is_joinable(schedule.slots.size());
  for (Layer& layer : schedule.layers) {
    if (!layer.is<work::Arithmetic>()) continue;
    const int result = layer.outputs[0];
    is_joinable[result] = has_only_integers(schedule, layer);
    Layer joined = as_map(schedule, layer, [&](int slot) {
      const bool suits = is_joinable[slot] && schedule.slot(slot).shape == schedule.slot(result).shape;
      return suits ? writers.of(slot, layer) : nullptr;
    });
    const bool fits = joined.operands.size() <= kMostOperands && joined.epilogue.size() <= kMostSteps;
    layer = fits ? std::move(joined) : as_map(schedule, layer, [](int) { return nullptr; });
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
