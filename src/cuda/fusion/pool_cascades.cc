#include <utility>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// Two copies of 16 bytes of each then fit in any GPU's shared memory.
constexpr int64_t kMostCascadePixels = 2048;

bool suits_cascade(const Schedule& schedule, const Layer& layer) {
  const auto* pool = layer.as<work::Pool>();
  if (!pool || !pool->is_max || !pool->is_planar() || !layer.epilogue.empty()) return false;
  const Slot& x = schedule.slot(layer.inputs[0]);
  const Slot& result = schedule.slot(layer.outputs[0]);
  const Window& window = pool->window;
  for (int axis = 0; axis < 2; ++axis) {
    if (window.kernel[axis] != 2 * window.pad_begin[axis] + 1 || window.strides[axis] * window.dilations[axis] != 1)
      return false;
  }
  return x.shape == result.shape && x.dtype == result.dtype && bytes_of(x) > 0 &&
         (x.dtype == DType::float32 || is_half(x.dtype) || is_8bit(x.dtype)) &&
         x.shape[3] * size_of(x.dtype) % 16 == 0 && element_count(window.input) <= kMostCascadePixels;
}

}  // namespace

void join_pools(Lowered& lowered) {
  Schedule& schedule = lowered.schedule;
  std::map<int, Layer*> ending_in;  // by the last result so far
  for (Layer& layer : schedule.layers) {
    if (!suits_cascade(schedule, layer)) continue;
    const int result = layer.outputs[0];
    const auto earlier = ending_in.extract(layer.inputs[0]);
    Layer* first = earlier ? earlier.mapped() : nullptr;
    if (!first || first->outputs.size() == kMostCascadeStages || first->precision != layer.precision) {
      ending_in[result] = &layer;
      continue;
    }
    if (first->is<work::Pool>()) first->work.kind = work::PoolCascade{{window_of(*first)}};
    std::get<work::PoolCascade>(first->work.kind).windows.push_back(window_of(layer));
    first->members.insert(first->members.end(), layer.members.begin(), layer.members.end());
    first->outputs.push_back(std::exchange(layer.outputs, {})[0]);
    first->operation = {};
    ending_in[result] = first;
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
