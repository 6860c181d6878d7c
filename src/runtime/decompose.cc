#include "runtime/decompose.h"

#include <algorithm>

#include "base/error.h"
#include "graph/rewriter.h"

namespace ingot {
namespace {

bool is_settled(const Node& node) {
  const auto is_known = [&](int position) { return !node.input(position) || node.input(position).constant(); };
  return std::ranges::all_of(node.inputs(), [](const Value& input) { return !input || has_static_shape(input); }) &&
         std::ranges::all_of(definition(node).parameters, is_known);
}

}  // namespace

Graph decompose(const Graph& graph, const std::function<bool(const Node&)>& has_kernel, ConstantCache& cache) {
  const auto must_go = [&](const Node& node) {
    return definition(node).decompose && is_settled(node) && !has_kernel(node);
  };
  if (!any_node(graph, must_go)) return graph;
  bool has_changed = false;
  const Graph simpler = rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    if (!must_go(node)) return false;
    const std::vector<Value> results = with_context(
        describe(node), [&] { return definition(node).decompose(node.attributes(), rewriter[node.inputs()], cache); });
    for (size_t i = 0; i < results.size(); ++i) rewriter.replace(node.output(i), results[i]);
    has_changed |= !results.empty();
    return !results.empty();
  });
  return has_changed ? decompose(simpler, has_kernel, cache) : graph;
}

}  // namespace ingot
