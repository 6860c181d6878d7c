#include "passes/passes.h"
#include "passes/rules.h"
#include "passes/scales.h"

namespace ingot {

Graph simplify(const Graph& graph) {
  static constexpr Rule kRules[] = {
      drop_idle_movement, recognize_group_norm, drop_neutral_arithmetic, drop_needless_cast,
      expand_small_power, merge_bounds,         merge_transposes,        merge_reshapes,
      fold_pad_into_conv, recognize_norm,       recognize_instance_norm, recognize_softmax,
  };
  static constexpr Rule kInexactRules[] = {recognize_gated_activation};
  // Scales go last: folding them first would hide the formulas that the rules look for.
  return fold_scales(apply_rules(to_channels_first(graph), kRules, simplify, kInexactRules));
}

Graph drop_size_arithmetic(const Graph& graph) {
  static constexpr Rule kRules[] = {reshape_by_own_sizes};
  const auto may_have_some = [](const Node& node) { return op_of(node) == Op::Shape || has_subgraphs(node); };
  return any_node(graph, may_have_some) ? apply_rules(graph, kRules, drop_size_arithmetic) : graph;
}

}  // namespace ingot
