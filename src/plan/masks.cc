#include <algorithm>

#include "plan/formats.h"

namespace ingot {
namespace {

/// The slots whose magnitudes a layer's result takes on. A product's factors are narrowed in any case.
std::vector<int> carried_slots(const Layer& layer) { return layer.work.flops > 0 ? layer.operands : layer.reads(); }

}  // namespace

std::vector<bool> mask_slots(const Schedule& schedule) {
  std::vector<bool> from_caller(schedule.slots.size());
  for (const int slot : schedule.inputs) from_caller[slot] = schedule.slot(slot).dtype == DType::float32;
  for (const Layer& layer : schedule.layers) {
    if (layer.is<work::Softmax>() || layer.is_norm()) continue;
    const bool carries = std::ranges::any_of(carried_slots(layer), [&](int slot) { return bool(from_caller[slot]); });
    for (const int slot : layer.outputs) from_caller[slot] = carries && schedule.slot(slot).dtype == DType::float32;
  }

  std::vector<bool> masks(schedule.slots.size());
  const auto mark = [&](int slot) {
    if (slot >= 0) masks[slot] = from_caller[slot];
  };
  for (auto layer = schedule.layers.rbegin(); layer != schedule.layers.rend(); ++layer) {
    if (layer->is<work::Attention>() && layer->inputs.size() > 3) mark(layer->inputs[3]);
    if (layer->is<work::Softmax>()) mark(layer->inputs[0]);
    if (std::ranges::any_of(layer->outputs, [&](int slot) { return bool(masks[slot]); }))
      std::ranges::for_each(carried_slots(*layer), mark);
  }
  return masks;
}

}  // namespace ingot
