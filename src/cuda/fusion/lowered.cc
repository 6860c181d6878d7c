#include "cuda/fusion/lowered.h"

#include <algorithm>

#include "base/shape.h"
#include "cuda/table.h"

namespace ingot::cuda {

const Note& Lowered::note(const Layer& layer) const {
  static const Note none;
  const auto found = notes.find(layer.outputs[0]);
  return found == notes.end() ? none : found->second;
}

bool Lowered::takes_pitch(const Layer& layer) const {
  return kernels_have(&Kernel::takes_pitch, schedule, layer, note(layer));
}

void Lowered::give_prologue(Layer& layer, const Layer& map, const Shape& shape) {
  Note& note = notes[layer.outputs[0]];
  note.prologue = map.epilogue;
  note.source_shape = shape;
  layer.inputs.resize(Note::kPrologueInputs, -1);
  layer.inputs[0] = -1;
  layer.inputs.insert(layer.inputs.end(), map.operands.begin(), map.operands.end());
  Schedule::absorb(layer, map);
}

void Lowered::give_inputs_of(Layer& layer, const Layer& convolution) {
  Layer reading = convolution;
  reading.operands = convolution.reads();
  reading.epilogue.clear();
  give_prologue(layer, reading, {});
}

bool has_only_channel_operands(const Schedule& schedule, const Layer& layer) {
  return std::ranges::all_of(layer.operands, [&](int slot) {
    return schedule.slot(slot).constant && element_count(schedule.slot(slot).shape, 0, 3) == 1;
  });
}

}  // namespace ingot::cuda
