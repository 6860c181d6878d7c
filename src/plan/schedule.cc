#include "plan/schedule.h"

#include <algorithm>

#include "base/shape.h"

namespace ingot {

std::vector<int> Layer::reads() const {
  std::vector<int> slots = inputs;
  std::erase(slots, -1);
  slots.insert(slots.end(), operands.begin(), operands.end());
  return slots;
}

std::vector<Tensor> Schedule::constants(const std::vector<int>& indices) const {
  std::vector<Tensor> tensors;
  tensors.reserve(indices.size());
  for (const int index : indices) tensors.push_back(index < 0 ? Tensor() : slots[index].constant);
  return tensors;
}

std::vector<std::vector<int>> Schedule::readers() const {
  std::vector<std::vector<int>> result(slots.size());
  for (int i = 0; i < std::ssize(layers); ++i) {
    for (const int index : layers[i].reads()) result[index].push_back(i);
  }
  return result;
}

std::vector<int> Schedule::writers() const {
  std::vector<int> result(slots.size(), -1);
  for (int i = 0; i < std::ssize(layers); ++i) {
    for (const int index : layers[i].outputs) result[index] = i;
  }
  return result;
}

std::vector<int> Schedule::private_writers() const {
  const std::vector<std::vector<int>> all_readers = readers();
  std::vector<int> result = writers();
  for (size_t index = 0; index < result.size(); ++index) {
    if (result[index] >= 0 && (layers[result[index]].outputs.size() > 1 || all_readers[index].size() != 1))
      result[index] = -1;
  }
  for (const int index : outputs) result[index] = -1;
  return result;
}

size_t bytes_of(const Slot& slot) { return element_count(slot.shape) * size_of(slot.dtype); }

LayerInfo describe(const Schedule& schedule, const Layer& layer, std::string kernel) {
  const Slot& result = schedule.slot(layer.outputs[0]);
  return {layer.name, layer.operators, std::move(kernel), result.dtype, result.shape, layer.flops};
}

std::vector<Tensor> evaluate(const Layer& layer, std::span<const Tensor> inputs, std::span<const Tensor> operands) {
  std::vector<Tensor> results = layer.op ? evaluate(*layer.op, layer.attributes, inputs) : std::vector<Tensor>(1);
  results[0] = evaluate(layer.epilogue, results[0], operands);
  return results;
}

Tensor to_source_layout(const Slot& slot, const Tensor& stored) {
  if (std::is_sorted(slot.axes.begin(), slot.axes.end())) return stored.reshaped(slot.source_shape);
  return evaluate("Transpose", {stored.reshaped(permuted(slot.source_shape, slot.axes))},
                  {{"permutation", inverse_permutation(slot.axes)}})[0];
}

}  // namespace ingot
