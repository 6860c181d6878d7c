// Spares a Sample the launches that would prepare its inputs.
#include <algorithm>

#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// Each of the threads that share a point computes its position anew.
bool is_cheap(const Layer& map) {
  constexpr size_t kMostSteps = 16;
  return map.epilogue.size() <= kMostSteps && map.operands.size() <= 3;
}

}  // namespace

void fuse_sample_inputs(Lowered& lowered) {
  Schedule& schedule = lowered.schedule;
  const PrivateWriters writers(schedule);
  for (Layer& layer : schedule.layers) {
    if (!layer.is<work::Sample>()) continue;
    const Layer* map = writers.of<work::Map>(layer.inputs[1], layer);
    if (map && is_cheap(*map) && schedule.slot(layer.inputs[1]).dtype == DType::float32) {
      lowered.notes[layer.outputs[0]].positions = *map;
      layer.inputs.resize(Note::kPrologueInputs, -1);
      layer.inputs[1] = -1;
      layer.inputs.insert(layer.inputs.end(), map->operands.begin(), map->operands.end());
      Schedule::absorb(layer, *map);
    }
    const Layer* turn = writers.of<work::Transpose>(layer.inputs[0], layer);
    const Slot& picture = schedule.slot(layer.inputs[0]);
    if (!turn || !turn->epilogue.empty() || picture.shape.back() > kFewColumns ||
        schedule.slot(turn->inputs[0]).dtype != picture.dtype ||
        std::ranges::count(layer.operands, turn->inputs[0]) > 0)
      continue;
    lowered.notes[layer.outputs[0]].axes[turn->inputs[0]] = turn->get<work::Transpose>().permutation;
    layer.inputs[0] = turn->inputs[0];
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
