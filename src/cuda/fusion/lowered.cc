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

bool Lowered::reads_view_of(const Layer& layer, int slot) const {
  return std::ranges::any_of(note(layer).views, [&](const auto& view) { return layer.operands[view.first] == slot; });
}

bool Lowered::takes_spread(const Layer& layer, const std::vector<Spread>& axes) const {
  constexpr int64_t kVector = 8;
  size_t runs = 0;
  for (const Spread& axis : axes) runs += axis[0].size > 1 || &axis == &axes.back() ? axis.size() : 0;
  if (axes.empty() || runs > kMostRowAxes + 1 || !kernels_have(&Kernel::takes_spread, schedule, layer, note(layer)))
    return false;
  const bool turns = std::ranges::any_of(note(layer).views, [](const auto& view) { return view.second.turn > 0; });
  if (turns && (axes.back().size() > 1 || axes.back()[0].stride != 1)) return false;
  // Each part is a launch, and many narrow ones would each write a few bytes of every sector.
  if (const auto* concat = layer.as<work::Concat>();
      concat && layer.inputs.size() > 2 && concat->axis + 1 < std::ssize(axes) &&
      axes[concat->axis].back().stride == 1 && axes[concat->axis].back().size < kVector * std::ssize(layer.inputs))
    return false;
  const bool only_maps = layer.is<work::Map>() || layer.is<work::Concat>() || layer.is<work::Transpose>() ||
                         layer.is<work::Slice>() || layer.is<work::Expand>();
  if (only_maps) return true;
  if (const auto* softmax = layer.as<work::Softmax>(); softmax && softmax->axis + 1 != std::ssize(axes)) return false;
  const Spread& columns = axes.back();
  const Run& row = columns.back();
  // A pool of bytes stores more than `kVector` of them at once.
  if (layer.is<work::Pool>() && columns.size() > 1) return false;
  if (row.stride == 1) {
    return columns.size() <= kMostColumnRuns && std::ranges::all_of(axes, [&](const Spread& axis) {
             return std::ranges::all_of(
                 axis, [&](const Run& run) { return (&run == &row ? run.size : run.stride) % kVector == 0; });
           });
  }
  if (layer.is<work::Sample>()) return columns.size() == 1 && row.size <= kFewColumns;
  // A warp of a matrix kernel has 8 neighbouring rows, which fill a sector if they are turned into floats in a row.
  // One of RoiAlign has 4, and its block the rest.
  const Run neighbours = joined({axes.begin(), axes.end() - 1}).back();
  return (note(layer).gemm || layer.is<work::Regions>()) && size_of(schedule.slot(layer.outputs[0]).dtype) == 4 &&
         columns.size() == 1 && neighbours.stride == 1 && neighbours.size >= kVector;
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
