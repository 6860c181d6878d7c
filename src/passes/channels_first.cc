#include <algorithm>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"
#include "passes/passes.h"

namespace ingot {
namespace {

bool has_channels_last(const Node& node) {
  const Op op = op_of(node);
  return (op == Op::Conv || op == Op::ConvInteger || op == Op::Pool) && attr::channels_last(node) &&
         node.input(0).has_shape();
}

}  // namespace

Graph to_channels_first(const Graph& graph) {
  if (!any_node(graph, has_channels_last)) return graph;
  return rewrite_nodes(graph, [](const Node& node, Rewriter& rewriter) {
    if (!has_channels_last(node) || node.output().constant()) return false;
    Ints order = axis_range(0, rank_of(node.input(0).shape()));
    std::rotate(order.begin() + 1, order.end() - 1, order.end());
    std::vector<Value> inputs = rewriter[node.inputs()];
    inputs[0] = transpose(inputs[0], order);
    const Value y = add_op(op_of(node), inputs, Attributes(node.attributes()).set(attr::channels_last, 0));
    rewriter.replace(node.output(), transpose(y, inverse_permutation(order)));
    return true;
  });
}

}  // namespace ingot
