#include "plan/schedule.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/shape.h"

namespace ingot {

std::vector<int> Layer::reads() const {
  std::vector<int> slots;
  slots.reserve(inputs.size() + operands.size());
  for_each_read([&](int slot) { slots.push_back(slot); });
  return slots;
}

std::string Layer::operators() const {
  std::string text;
  for (const std::string_view member : members) text.append(text.empty() ? "" : "+").append(member);
  return text;
}

std::vector<Tensor> Schedule::constants(const std::vector<int>& indices) const {
  std::vector<Tensor> tensors;
  tensors.reserve(indices.size());
  for (const int index : indices) tensors.push_back(index < 0 ? Tensor() : slots[index].constant);
  return tensors;
}

std::vector<int> Schedule::writers() const {
  std::vector<int> result(slots.size(), -1);
  for (int i = 0; i < std::ssize(layers); ++i) {
    for (const int index : layers[i].outputs) result[index] = i;
  }
  return result;
}

std::vector<int> Schedule::private_writers() const {
  std::vector<int> reads(slots.size());
  for (const Layer& layer : layers) layer.for_each_read([&](int slot) { ++reads[slot]; });
  std::vector<int> result = writers();
  for (size_t index = 0; index < result.size(); ++index) {
    if (result[index] >= 0 && (layers[result[index]].outputs.size() > 1 || reads[index] != 1)) result[index] = -1;
  }
  for (const int index : outputs) result[index] = -1;
  return result;
}

int Schedule::add_slot(Slot slot) {
  slots.push_back(std::move(slot));
  return static_cast<int>(slots.size()) - 1;
}

void Schedule::absorb(Layer& layer, const Layer& earlier) {
  layer.members.insert(layer.members.begin(), earlier.members.begin(), earlier.members.end());
  layer.work.flops += earlier.work.flops;
  if (earlier.precision == Precision::fp32) layer.precision = Precision::fp32;
}

void Schedule::take_over(Layer& layer, const Layer& earlier) {
  absorb(layer, earlier);
  Layer merged = earlier;
  merged.outputs = std::move(layer.outputs);
  merged.members = std::move(layer.members);
  merged.work.flops = layer.work.flops;
  merged.precision = layer.precision;
  layer = std::move(merged);
}

void Schedule::remove_unused_layers() {
  std::vector<bool> needed(slots.size());
  for (const int slot : outputs) needed[slot] = true;
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer) {
    if (std::ranges::none_of(layer->outputs, [&](int slot) { return bool(needed[slot]); })) {
      layer->outputs.clear();
      continue;
    }
    layer->for_each_read([&](int slot) { needed[slot] = true; });
  }
  std::erase_if(layers, [](const Layer& layer) { return layer.outputs.empty(); });
}

Readers::Readers(const Schedule& schedule) : starts_(schedule.slots.size() + 2) {
  for (const Layer& layer : schedule.layers) layer.for_each_read([&](int slot) { ++starts_[slot + 2]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  layers_.resize(starts_.back());
  for (int i = 0; i < std::ssize(schedule.layers); ++i)
    schedule.layers[i].for_each_read([&](int slot) { layers_[starts_[slot + 1]++] = i; });
}

const Layer* PrivateWriters::of(int slot, const Layer& reader) const {
  if (slot < 0 || writers_[slot] < 0) return nullptr;
  const Layer& writer = schedule_.layers[writers_[slot]];
  return writer.precision == reader.precision ? &writer : nullptr;
}

size_t bytes_of(const Slot& slot) { return element_count(slot.shape) * size_of(slot.dtype); }

LayerInfo describe(const Schedule& schedule, const Layer& layer, std::string kernel, Tier tier, double microseconds) {
  const Slot& result = schedule.slot(layer.outputs[0]);
  return {layer.name, layer.operators(),  std::move(kernel), result.dtype, result.shape, layer.work.flops, 0,
          tier,       microseconds / 1000};
}

std::vector<Tensor> evaluate(const Layer& layer, std::span<const Tensor> inputs, std::span<const Tensor> operands) {
  const auto& [op, attributes] = layer.operation;
  INGOT_CHECK(op || layer.is<work::Map>(), internal, "a fused layer has no reference");
  std::vector<Tensor> results = op ? evaluate(*op, attributes, inputs) : std::vector<Tensor>(1);
  results[0] = evaluate(layer.epilogue, results[0], operands);
  return results;
}

Tensor to_source_layout(const Slot& slot, const Tensor& stored) {
  if (std::is_sorted(slot.axes.begin(), slot.axes.end())) return stored.reshaped(slot.source_shape);
  return evaluate(Op::Transpose, {stored.reshaped(permuted(slot.source_shape, slot.axes))},
                  {{attr::permutation, inverse_permutation(slot.axes)}})[0];
}

}  // namespace ingot
