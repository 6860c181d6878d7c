#include "plan/lower.h"

#include "base/shape.h"
#include "graph/graph.h"
#include "passes/passes.h"
#include "plan/stages.h"

namespace ingot {

bool is_pointwise(const Node& node) {
  if (op_of(node) != Op::Quantize && op_of(node) != Op::Dequantize)
    return elementwise_function(op_of(node)).has_value();
  const auto is_scalar = [](const Value& value) {
    return !value || (value.constant() && value.constant().size() == 1);
  };
  return is_scalar(node.input(1)) && is_scalar(node.input(2));
}

Value reshape_to(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.constant()) return x.graph().constant(x.constant().reshaped(shape));
  if (const Node before = x.producer(); before && op_of(before) == Op::Reshape)
    return reshape_to(before.input(0), shape);
  return add_op(Op::Reshape, {x, ints_like(x, shape)}, {{attr::allow_zero, 1}});
}

Schedule lower(const Graph& graph, const LoweringRules& rules, ConstantCache& cache) {
  const Graph forms = to_kernel_forms(fuse_attention(to_channels_first(graph), rules), cache);
  return fuse_layers(choose_layouts(forms, cache), rules);
}

}  // namespace ingot
