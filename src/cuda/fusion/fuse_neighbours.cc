#include <algorithm>
#include <utility>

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

/// Whether the layer only makes 8-bit codes of one tensor.
bool only_quantizes(const Layer& layer) {
  const Expression& steps = layer.epilogue;
  return layer.is<work::Map>() && steps.size() == 2 && steps[0].function == Function::operand &&
         steps[1].function == Function::quantize && is_8bit(steps[1].dtype) && layer.precision != Precision::fp32;
}

Expression on_accumulator(Expression expression) {
  expression[0] = {};
  return expression;
}

/// Attention writes the codes in place of its result, and a norm that others read too writes them beside it.
void quantize_at_the_source(Lowered& lowered, Layer& layer, const PrivateWriters& writers,
                            const std::vector<int>& all_writers) {
  const int source = layer.operands[0];
  if (const Layer* attention = writers.of<work::Attention>(source, layer)) {
    const Expression epilogue = on_accumulator(layer.epilogue);
    Schedule::take_over(layer, *attention);
    layer.epilogue = epilogue;
    return;
  }
  if (all_writers[source] < 0) return;
  Layer& norm = lowered.schedule.layers[all_writers[source]];
  if (!norm.is<work::Norm>() || norm.outputs.size() > 1 || norm.precision != layer.precision ||
      norm.get<work::Norm>().axis != rank_of(lowered.schedule.slot(source).shape) - 1)
    return;
  lowered.notes[source].codes = on_accumulator(layer.epilogue);
  norm.members.insert(norm.members.end(), layer.members.begin(), layer.members.end());
  norm.outputs.push_back(std::exchange(layer.outputs, {})[0]);
  norm.operation = {};
}

}  // namespace

void fuse_neighbours(Lowered& lowered) {
  Schedule& schedule = lowered.schedule;
  const PrivateWriters writers(schedule);
  const std::vector<int> all_writers = schedule.writers();
  for (Layer& layer : schedule.layers) {
    if (only_quantizes(layer)) {
      quantize_at_the_source(lowered, layer, writers, all_writers);
    } else if (layer.is<work::Pool>()) {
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
