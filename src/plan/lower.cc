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

Schedule lower(const Graph& graph, const LoweringRules& rules, ConstantCache& cache) {
  Graph forms = to_channels_first(rules.multiplies_bytes ? multiply_activations_as_integers(graph) : graph);
  forms = merge_parallel_convolutions(compute_only_needed_rows(forms), rules.fp32_layers, cache);
  if (rules.unfolds_computed_filters) forms = fold_computed_filters(forms);
  forms = to_kernel_forms(convolve_before_resizing(forms, cache), rules, cache);
  if (rules.unfolds_computed_filters) forms = unfold_computed_filters(forms);
  LaidOutGraph laid_out = choose_layouts(forms, rules.convolves_planes, cache);
  laid_out.graph = gather_rolls(laid_out.graph);
  return fuse_layers(laid_out, rules);
}

}  // namespace ingot
