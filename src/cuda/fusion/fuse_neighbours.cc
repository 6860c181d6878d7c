#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// Windows that do not overlap cost the convolution no extra products.
bool can_pool_results(const Lowered& lowered, const Layer& conv, const Layer& layer) {
  const Schedule& schedule = lowered.schedule;
  const auto& pool = layer.get<work::Pool>();
  if (!conv.get<work::Product>().is_convolution() || !is_matrix_product(schedule, conv) || lowered.note(conv).pool)
    return false;
  if (!layer.epilogue.empty() || !pool.channels_last) return false;
  const DType between = schedule.slot(layer.inputs[0]).dtype;
  if (between != DType::float32 && !(pool.is_max && is_8bit(between))) return false;
  const Window& window = pool.window;
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t last = (window.output[axis] - 1) * window.strides[axis];
    if (window.kernel[axis] > std::min<int64_t>(window.strides[axis], 3) || window.dilations[axis] != 1) return false;
    if (window.pad_begin[axis] != 0 || last + (pool.is_max ? 1 : window.kernel[axis]) > window.input[axis])
      return false;
  }
  return std::ranges::all_of(conv.operands,
                             [&](int slot) { return element_count(schedule.slot(slot).shape, 0, 3) == 1; });
}

}  // namespace

void fuse_neighbours(Lowered& lowered) {
  Schedule& schedule = lowered.schedule;
  const PrivateWriters writers(schedule);
  for (Layer& layer : schedule.layers) {
    if (layer.is<work::Pool>()) {
      const Layer* conv = writers.of<work::Product>(layer.inputs[0], layer);
      if (!conv || !can_pool_results(lowered, *conv, layer)) continue;
      lowered.notes[layer.outputs[0]].pool = layer.get<work::Pool>();
      Schedule::take_over(layer, *conv);
    } else if (layer.is<work::Reduce>()) {
      const Layer* map = writers.of<work::Map>(layer.inputs[0], layer);
      if (map) lowered.give_prologue(layer, *map, schedule.slot(layer.inputs[0]).shape);
    }
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
