#include "cuda/fusion/lowered.h"

#include <algorithm>

#include "base/shape.h"

namespace ingot::cuda {

const Note& Lowered::note(const Layer& layer) const {
  static const Note none;
  const auto found = notes.find(layer.outputs[0]);
  return found == notes.end() ? none : found->second;
}

int Lowered::add_slot(Slot slot) {
  schedule.slots.push_back(std::move(slot));
  return static_cast<int>(schedule.slots.size()) - 1;
}

void Lowered::give_prologue(Layer& layer, const Layer& map, const Shape& shape) {
  Note& note = notes[layer.outputs[0]];
  note.prologue = map.epilogue;
  note.source_shape = shape;
  layer.inputs.resize(Note::kPrologueInputs, -1);
  layer.inputs[0] = -1;
  layer.inputs.insert(layer.inputs.end(), map.operands.begin(), map.operands.end());
  if (!map.operators.empty()) layer.operators = map.operators + "+" + layer.operators;
  layer.sources.insert(layer.sources.begin(), map.sources.begin(), map.sources.end());
}

void Lowered::remove_unused_layers() {
  std::vector<bool> needed(schedule.slots.size());
  for (const int slot : schedule.outputs) needed[slot] = true;
  std::vector<Layer> kept;
  for (auto layer = schedule.layers.rbegin(); layer != schedule.layers.rend(); ++layer) {
    if (std::none_of(layer->outputs.begin(), layer->outputs.end(), [&](int slot) { return needed[slot]; })) continue;
    for (const int slot : layer->reads()) needed[slot] = true;
    kept.push_back(std::move(*layer));
  }
  schedule.layers.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

bool computes_in_fp16(const Layer& layer, const PlanOptions& options) {
  return options.precision != Precision::fp32 &&
         std::find_first_of(layer.sources.begin(), layer.sources.end(), options.fp32_layers.begin(),
                            options.fp32_layers.end()) == layer.sources.end();
}

const Layer* PrivateWriters::of(int slot, const Layer& reader) const {
  if (writers_[slot] < 0) return nullptr;
  const Layer& writer = schedule_.layers[writers_[slot]];
  return computes_in_fp16(writer, options_) == computes_in_fp16(reader, options_) ? &writer : nullptr;
}

bool has_only_channel_operands(const Schedule& schedule, const Layer& layer) {
  return std::ranges::all_of(layer.operands, [&](int slot) {
    return schedule.slot(slot).constant && element_count(schedule.slot(slot).shape, 0, 3) == 1;
  });
}

bool takes_pitch(const Layer& layer) {
  if (!layer.op || elementwise_function(layer.op->name)) return true;
  static const std::set<std::string_view> ops = {"Conv",   "ConvInteger", "MatMul",    "MatMulInteger", "Pool",
                                                 "Reduce", "Softmax",     "Transpose", "Slice",         "Expand",
                                                 "Concat", "Resize",      "Pad",       "Gather"};
  return ops.contains(layer.op->name);
}

}  // namespace ingot::cuda
