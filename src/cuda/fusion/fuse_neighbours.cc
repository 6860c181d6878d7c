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

/// Whether all that the layer does is to add zeros at the end of `axis`.
bool appends_zeros(const Schedule& schedule, const Layer& layer, int axis) {
  if (layer.has_input(2)) {
    const Tensor& fill = schedule.slot(layer.inputs[2]).constant;
    if (!fill || fill.values<float>()[0] != 0) return false;
  }
  const auto& pad = layer.get<work::Pad>();
  Ints others = pad.pads;
  return std::exchange(others[others.size() / 2 + axis], 0) > 0 && others == Ints(others.size()) &&
         pad.mode == work::Pad::Mode::constant && layer.epilogue.empty();
}

/// A reduction of whole rows that a Gather picks, as of a bag of embeddings, reads them where they are.
void read_bag(Lowered& lowered, Layer& reduce, const Layer& gather, const PrivateWriters& writers) {
  const Schedule& schedule = lowered.schedule;
  const auto [picks, axis] = gather.get<work::Gather>();
  const Slot& data = schedule.slot(gather.inputs[0]);
  const Slot& picked = schedule.slot(gather.outputs[0]);
  if (picks != work::Picks::slices || !gather.epilogue.empty() || data.dtype != DType::float32 ||
      axis + 1 == rank_of(data.shape) || rank_of(picked.shape) > kMostRowAxes + 1 || bytes_of(picked) == 0 ||
      bytes_of(data) == 0)
    return;
  Layer reading = gather;
  reading.epilogue = {{Function::operand, DType::float32, {0, -1, -1}}};
  reading.operands = gather.inputs;
  if (const Layer* pad = writers.of<work::Pad>(gather.inputs[0], gather); pad && appends_zeros(schedule, *pad, axis)) {
    reading.operands[0] = pad->inputs[0];
    Schedule::absorb(reading, *pad);
  }
  lowered.notes[reduce.outputs[0]].bag = {axis, data.shape[axis]};
  lowered.give_prologue(reduce, reading, picked.shape);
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
      const Layer* source = writers.of(layer.inputs[0], layer);
      if (source && source->is<work::Map>())
        lowered.give_prologue(layer, *source, schedule.slot(layer.inputs[0]).shape);
      if (source && source->is<work::Gather>()) read_bag(lowered, layer, *source, writers);
    }
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
