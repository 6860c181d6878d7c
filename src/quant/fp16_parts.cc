#include "quant/fp16_parts.h"

#include <algorithm>

#include "passes/passes.h"
#include "plan/formats.h"
#include "plan/lower.h"
#include "runtime/specialize.h"

namespace ingot {

Fp16Parts fp16_parts(const Engine& engine, const TensorMap& inputs) {
  const Graph graph = fuse_integer(engine.graph());
  const std::vector<bool> is_parameter = parameter_inputs(graph);
  std::vector<KnownInput> known;
  for (const Value& input : graph.inputs()) {
    const Tensor& tensor = inputs.at(input.name());
    known.push_back({{tensor.dtype(), tensor.shape()}, is_parameter[known.size()] ? tensor : Tensor()});
  }
  ConstantCache cache;
  const LoweringRules rules{.takes_epilogue = [](const Schedule& alone) { return !alone.layers[0].is<work::Concat>(); },
                            .precision = Precision::fp16,
                            .fp32_layers = engine.options().fp32_layers};
  Schedule schedule = lower(split_into_stages(specialize(graph, known)).now, rules, cache);
  choose_formats(schedule, false);

  Fp16Parts parts;
  for (const Layer& layer : schedule.layers) {
    for (const int index : layer.outputs) {
      const Slot& slot = schedule.slot(index);
      if (slot.dtype == DType::float16 && slot.in_source) parts.tensors[slot.name] = layer.name;
    }
    if (layer.is<work::Product>() && layer.factors == Format::fp16) parts.products.insert(layer.name);
  }
  return parts;
}

}  // namespace ingot
