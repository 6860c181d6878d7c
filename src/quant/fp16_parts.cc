#include "quant/fp16_parts.h"

#include <algorithm>

#include "passes/passes.h"
#include "plan/lower.h"
#include "plan/storage.h"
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
  const LoweringRules rules{.takes_epilogue = [](const Node& node) { return node.op() != "Concat"; }};
  const Schedule schedule = lower(split_into_stages(specialize(graph, known)).now, rules, cache);

  const auto in_fp16 = [&](const Layer& layer) {
    return std::ranges::find_first_of(layer.sources, engine.options().fp32_layers) == layer.sources.end();
  };
  const std::vector<bool> is_fp16 = fp16_slots(schedule, in_fp16);
  Fp16Parts parts;
  for (const Layer& layer : schedule.layers) {
    for (const int slot : layer.outputs) {
      if (is_fp16[slot] && schedule.slot(slot).in_source) parts.tensors[schedule.slot(slot).name] = layer.name;
    }
    if ((layer.is("Conv") || layer.is("MatMul")) && in_fp16(layer)) parts.products.insert(layer.name);
  }
  return parts;
}

}  // namespace ingot
