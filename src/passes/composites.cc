#include "passes/composites.h"

#include <algorithm>
#include <map>

#include "passes/passes.h"

namespace ingot {

Graph recognize_composites(const Graph& graph, std::span<const std::string> pinned_layers) {
  if (!any_node(graph, [](const Node& node) { return is_one_of(op_of(node), {Op::Softmax, Op::Sigmoid}); }))
    return graph;
  const auto is_pinned = [&](const Node& node) { return std::ranges::count(pinned_layers, node.name()) > 0; };
  const Uses uses(graph);
  std::map<int, Composite> found;
  for (const Node& node : graph.nodes()) {
    if (node.output().dtype() != DType::float32) continue;
    for (const auto match : {match_attention, match_lstm_cell, match_gru_cell}) {
      std::optional<Composite> composite = match(node, uses);
      if (composite && std::ranges::none_of(composite->members, is_pinned))
        found.emplace(index_of(node), std::move(*composite));
    }
  }
  if (found.empty()) return graph;
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    const auto composite = found.find(index_of(node));
    if (composite != found.end()) composite->second.add(rewriter);
    return composite != found.end();
  });
}

}  // namespace ingot
