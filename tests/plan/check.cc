#include "plan/check.h"

#include <cstring>

namespace ingot::test {
namespace {

/// Moves a slot's rows between a dense tensor and the memory where the plan puts them.
class PlannedMemory {
 public:
  explicit PlannedMemory(const Lowered& plan) : plan_(plan), arena_(plan.memory.arena_bytes, std::byte{0xff}) {
    for (const int slot : plan.schedule.inputs) inputs_.emplace_back(bytes_of(plan.schedule.slot(slot)));
    for (const int slot : plan.schedule.outputs) outputs_.emplace_back(bytes_of(plan.schedule.slot(slot)));
  }

  Tensor read(int index) {
    if (index < 0) return {};
    const Slot& slot = plan_.schedule.slot(index);
    if (slot.constant) return slot.constant;
    Tensor tensor(slot.dtype, slot.shape);
    move(index, tensor, false);
    return tensor;
  }

  void move(int index, Tensor tensor, bool write) {
    const SlotPlacement& place = plan_.memory.placements[index];
    std::vector<std::byte>& space = place.space == SlotPlacement::Space::input    ? inputs_[place.index]
                                    : place.space == SlotPlacement::Space::output ? outputs_[place.index]
                                                                                  : arena_;
    const Shape& shape = plan_.schedule.slot(index).shape;
    const size_t row = (shape.empty() ? 1 : shape.back()) * size_of(tensor.dtype());
    for (size_t done = 0; done < tensor.bytes(); done += row) {
      const size_t at = place.offset + done / row * place.pitch * size_of(tensor.dtype());
      ASSERT_LE(at + row, space.size());
      std::byte* dense = static_cast<std::byte*>(tensor.data()) + done;
      std::memcpy(write ? &space[at] : dense, write ? dense : &space[at], row);
    }
  }

 private:
  const Lowered& plan_;
  std::vector<std::byte> arena_;
  std::vector<std::vector<std::byte>> inputs_, outputs_;
};

}  // namespace

Lowered lower_and_check(const Graph& graph, bool concurrent, bool fuses_past_codes) {
  ConstantCache cache;
  Lowered plan{lower(graph,
                     {.takes_epilogue = [](const Schedule& alone) { return alone.layers[0].is<work::Product>(); },
                      .unfolds_computed_filters = true,
                      .fuses_past_codes = fuses_past_codes},
                     cache)};
  const auto always = [](const Layer&, int) { return true; };
  plan.memory = plan_memory(plan.schedule, {.takes_pitch = always, .overwrites = always, .concurrent = concurrent});

  const TensorMap inputs = random_inputs(graph);
  const TensorMap want = reference_outputs(graph, inputs);
  PlannedMemory memory(plan);
  for (const int slot : plan.schedule.inputs) memory.move(slot, inputs.at(plan.schedule.slot(slot).name), true);
  for (const Layer& layer : plan.schedule.layers) {
    std::vector<Tensor> arguments;
    std::vector<Tensor> operands;
    for (const int slot : layer.inputs) arguments.push_back(memory.read(slot));
    for (const int slot : layer.operands) operands.push_back(memory.read(slot));
    const std::vector<Tensor> results = evaluate(layer, arguments, operands);
    for (size_t i = 0; i < results.size(); ++i) memory.move(layer.outputs[i], results[i], true);
  }
  for (const int slot : plan.schedule.outputs) {
    const std::string& name = plan.schedule.slot(slot).name;
    EXPECT_TRUE(is_close(memory.read(slot), want.at(name), 1e-5)) << name;
  }
  return plan;
}

Value conv_to(const Value& x, int64_t channels, int64_t size) {
  const auto seed = static_cast<unsigned>(index_of(x) + channels);
  return conv(x, random_tensor({channels, x.shape()[1], size, size}, seed), random_tensor({channels}, seed + 1),
              {.pads = {size / 2}});
}

}  // namespace ingot::test
