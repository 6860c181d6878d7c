#include "base/error.h"
#include "graph/graph.h"

namespace ingot {

std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> inputs,
                              const std::function<void(const Node&, const std::vector<Tensor>&)>& observe) {
  const std::vector<Value> declared = graph.inputs();
  INGOT_CHECK(inputs.size() == declared.size(), invalid_argument, "the graph has {} inputs, but {} are given",
              declared.size(), inputs.size());
  std::vector<Tensor> tensors(value_count(graph));
  for (size_t i = 0; i < inputs.size(); ++i) tensors[index_of(declared[i])] = inputs[i];
  const auto read = [&](const std::vector<Value>& values) {
    std::vector<Tensor> result;
    result.reserve(values.size());
    for (const Value& value : values) {
      result.push_back(!value ? Tensor() : value.constant() ? value.constant() : tensors[index_of(value)]);
    }
    return result;
  };
  for (const Node& node : graph.nodes()) {
    const std::vector<Tensor> results = with_context(
        describe(node), [&] { return evaluate(definition(node), node.attributes(), read(node.inputs())); });
    for (size_t i = 0; i < results.size(); ++i) tensors[index_of(node.output(i))] = results[i];
    if (observe) observe(node, results);
  }
  return read(graph.outputs());
}

}  // namespace ingot
