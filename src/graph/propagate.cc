// Settles small results, above all shape arithmetic, while a graph is built.
#include <algorithm>

#include "base/shape.h"
#include "graph/data.h"

namespace ingot::detail {
namespace {

constexpr int64_t kMostPropagatedElements = 1024;

bool is_small(const TensorType& type) {
  return type.shape && is_static(*type.shape) && element_count(*type.shape) <= kMostPropagatedElements;
}

void store_sizes(ValueData& result, const Tensor& sizes) {
  const auto values = sizes.values<int64_t>();
  const bool complete = std::find(values.begin(), values.end(), kUnknownElement) == values.end();
  (complete ? result.constant : result.partial) = sizes;
}

Tensor unknown_sizes(const Shape& shape) { return Tensor::of(shape, Ints(element_count(shape), kUnknownElement)); }

}  // namespace

void propagate_constants(const NodeData& node, const GraphData& graph, std::vector<ValueData>& results) {
  const OpDef& op = *node.op;
  if (!op.foldable || op.dynamic) return;
  if (!std::all_of(results.begin(), results.end(), [](const ValueData& result) { return is_small(result.type); }))
    return;

  if (op.id == Op::Shape) {
    if (std::optional<Shape> sizes = graph.values[node.inputs[0]].type.shape) {
      std::replace(sizes->begin(), sizes->end(), kFree, kUnknownElement);
      store_sizes(results[0], ints_tensor(*sizes));
    }
    return;
  }

  std::vector<Tensor> inputs(node.inputs.size());
  bool partial = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.inputs[i] < 0) continue;
    const ValueData& input = graph.values[node.inputs[i]];
    inputs[i] = input.constant;
    if (inputs[i]) continue;
    const bool is_moved = op.moves_data && (i == 0 || op.id == Op::Concat);
    if (!is_moved || input.type.dtype != DType::int64 || !is_small(input.type)) return;
    inputs[i] = input.partial ? input.partial : unknown_sizes(*input.type.shape);
    partial = true;
  }
  const std::vector<Tensor> outputs = evaluate(op, node.attributes, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (partial) {
      store_sizes(results[i], outputs[i]);
    } else {
      results[i].constant = outputs[i];
    }
  }
}

}  // namespace ingot::detail
