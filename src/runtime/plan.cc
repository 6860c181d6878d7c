#include "runtime/plan.h"

#include <algorithm>
#include <atomic>

#include "base/shape.h"
#include "base/stowage.h"

namespace ingot {
namespace {

void list_weights(const Graph& graph, std::vector<std::pair<const void*, size_t>>& weights) {
  for_each_constant(graph,
                    [&](const Tensor& constant) { weights.emplace_back(address_of(constant), constant.bytes()); });
  for (const Node& node : graph.nodes()) {
    for (const auto& [name, setting] : node.attributes().entries()) {
      if (const auto* subgraph = std::get_if<Graph>(&setting)) list_weights(*subgraph, weights);
    }
  }
}

}  // namespace

Program::Program(Graph graph, FreeAxes inherited)
    : graph(std::move(graph)),
      is_parameter(parameter_inputs(this->graph)),
      free_axes(std::max(inherited, free_axes_of(this->graph))) {
  static std::atomic<uint64_t> next_id;
  id = next_id++;
  list_weights(this->graph, weights);
  std::ranges::sort(weights);
}

LayerInfo describe_host_step(const Plan::DynamicStep& step) {
  constexpr double kElementsPerMillisecond = 500e3;  // roughly NonZero's, on one core
  const Node& node = step.source.node;
  double elements = 0;
  for (const Value& input : node.inputs())
    elements += input && has_static_shape(input) ? static_cast<double>(element_count(input.shape())) : 0;
  return {.name = node.name(),
          .operators = node.op(),
          .kernel = "host",
          .dtype = node.output().dtype(),
          .estimated_milliseconds = elements / kElementsPerMillisecond};
}

void Estimate::add(const LayerInfo& layer) {
  milliseconds += layer.estimated_milliseconds;
  if (layer.tier != Tier::tuned) untuned_milliseconds += layer.estimated_milliseconds;
}

void Estimate::add(const Estimate& other, int64_t times) {
  milliseconds += other.milliseconds * static_cast<double>(times);
  untuned_milliseconds += other.untuned_milliseconds * static_cast<double>(times);
}

}  // namespace ingot
