#include "cpu/fusion/fusion.h"
#include "cpu/steps/geometry.h"
#include "plan/stacks.h"

namespace ingot::cpu {
void read_volumes_in_place(Schedule& schedule) {
  // Winograd's method lays the slices of a window side by side, in whole vectors.
  constexpr int64_t kChannelMultiple = 16;
  const std::vector<int> writers = schedule.writers();
  bool has_changed = false;
  for (Layer& layer : schedule.layers) {
    auto* product = std::get_if<work::Product>(&layer.work.kind);
    if (!product || !product->is_convolution() || !has_constant_weights(layer) || product->window.groups > 1) continue;
    const std::optional<StackedVolume> volume = stacked_volume(schedule, writers, layer.inputs[0]);
    if (!volume || volume->slices.taps == 1 || schedule.slot(volume->slot).dtype != DType::float32 ||
        schedule.slot(volume->slot).shape.back() % kChannelMultiple != 0)
      continue;
    product->slices = volume->slices;
    layer.inputs[0] = volume->slot;
    layer.operation = {};
    has_changed = true;
  }
  if (has_changed) schedule.remove_unused_layers();
}

}  // namespace ingot::cpu
