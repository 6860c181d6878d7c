#include <algorithm>

#include "graph/graph.h"
#include "plan/stacks.h"

namespace ingot {
namespace {

bool is_float_depthwise(const Schedule& schedule, const Layer& layer) {
  const auto* product = layer.as<work::Product>();
  if (!product || !product->is_convolution() || !product->constant_weights || !product->is_planar()) return false;
  const Window& window = product->window;
  return !layer.has_input(2) && product->slices.taps == 1 && schedule.slot(layer.inputs[0]).dtype == DType::float32 &&
         window.groups > 1 && window.groups == window.input_channels && window.groups == window.output_channels;
}

/// Whether the epilogue starts by adding its first operand to the sums, and has no other use for either.
bool starts_by_adding(const Expression& steps) {
  const auto first_operand = [](const Instruction& step) {
    return step.function == Function::operand && step.arguments[0] == 0;
  };
  return steps.size() >= 3 && first_operand(steps[1]) && std::ranges::count_if(steps, first_operand) == 1 &&
         steps[2].function == Function::add && readers_of(steps, 0) == std::vector{2} &&
         readers_of(steps, 1) == std::vector{2};
}

void drop_first_addition(Layer& layer) {
  layer.operands.erase(layer.operands.begin());
  layer.epilogue.erase(layer.epilogue.begin() + 1, layer.epilogue.begin() + 3);
  for (Instruction& step : layer.epilogue) {
    if (step.function == Function::operand) --step.arguments[0];
    for (int i = 0; i < info(step.function).arity; ++i) step.arguments[i] -= 2;
  }
  if (layer.epilogue.size() == 1) layer.epilogue.clear();
}

bool has_same_window(const Schedule& schedule, const Layer& a, const Layer& b) {
  const auto shapes = [&](const Layer& layer) {
    const Window& window = layer.get<work::Product>().window;
    return std::tie(schedule.slot(layer.inputs[0]).shape, window.kernel, window.output, window.strides,
                    window.dilations, window.pad_begin);
  };
  return shapes(a) == shapes(b);
}

/// The layers for the taps along the depth that `last` adds up, first to last.
std::vector<const Layer*> terms_of(const Schedule& schedule, const PrivateWriters& writers, const Layer& last) {
  std::vector<const Layer*> terms = {&last};
  while (starts_by_adding(terms.front()->epilogue)) {
    const Layer* earlier = writers.of(terms.front()->operands[0], last);
    if (!earlier || !is_float_depthwise(schedule, *earlier) || !has_same_window(schedule, *earlier, last) ||
        earlier->epilogue.size() > 3)
      break;
    terms.insert(terms.begin(), earlier);
  }
  return terms.front()->epilogue.empty() ? terms : std::vector<const Layer*>();
}

}  // namespace

void join_depthwise_slices(Schedule& schedule, ConstantCache& cache) {
  if (std::ranges::none_of(schedule.slots, [](const Slot& slot) { return slot.shape.size() == 5; })) return;
  const std::vector<int> writers = schedule.writers();
  const PrivateWriters private_writers(schedule);
  for (auto last = schedule.layers.rbegin(); last != schedule.layers.rend(); ++last) {
    if (!is_float_depthwise(schedule, *last)) continue;
    const std::vector<const Layer*> terms = terms_of(schedule, private_writers, *last);
    if (terms.size() < 2) continue;
    std::vector<int> inputs;
    std::vector<Tensor> filters;
    for (const Layer* term : terms) {
      inputs.push_back(term->inputs[0]);
      filters.push_back(schedule.slot(term->inputs[1]).constant);
    }
    const std::optional<StackedVolume> volume = shifted_volume(schedule, writers, inputs);
    if (!volume) continue;
    const Tensor stacked = cache.tensor("stacked taps", filters, [&] {
      return evaluate(Op::Concat, filters, {{attr::axis, 2}})[0];
    });
    for (size_t i = terms.size() - 1; i-- > 0;) {
      Schedule::absorb(*last, *terms[i]);
      schedule.layers[terms[i] - schedule.layers.data()].epilogue.clear();  // so that it is not joined again
    }
    drop_first_addition(*last);
    std::get<work::Product>(last->work.kind).slices = volume->slices;
    last->inputs = {volume->slot, schedule.add_slot({"", DType::float32, stacked.shape(), stacked})};
    last->operation = {};
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot
