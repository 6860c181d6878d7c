// Exporters write a spectrum's phase as atan(imaginary / real). Where a bin is 0, as in a steady stretch of a signal,
// that is 0 / 0. A model may never meet this elsewhere, if its transform leaves rounding noise there.
#include <algorithm>

#include "ingot/ops.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace ingot {
namespace {

/// The Fourier transform that `value` is a part of, or no node.
Node transform_behind(const Value& value) {
  Node node = value.producer();
  while (node && definition(node).moves_data && op_of(node) != Op::Concat) node = node.input(0).producer();
  return node && is_one_of(op_of(node), {Op::DFT, Op::STFT}) ? node : Node();
}

bool is_phase(const Node& node) {
  const Node ratio = op_of(node) == Op::Atan ? made_by(node.input(0), Op::Div) : Node();
  const Node transform = ratio ? transform_behind(ratio.input(0)) : Node();
  return transform && transform == transform_behind(ratio.input(1));
}

Value phase_or_zero(const Node& node) {
  if (!is_phase(node)) return {};
  const Node ratio = node.input(0).producer();
  const Value zero = scalar_like(ratio.output(), 0);
  const Value is_empty =
      add_op(Op::And, {add_op(Op::Equal, {ratio.input(0), zero}), add_op(Op::Equal, {ratio.input(1), zero})});
  return add_op(Op::Atan, {add_op(Op::Where, {is_empty, zero, ratio.output()})});
}

}  // namespace

Graph define_empty_phases(const Graph& graph) {
  static constexpr Rule kRules[] = {phase_or_zero};
  const auto may_have_some = [](const Node& node) { return is_phase(node) || has_subgraphs(node); };
  return any_node(graph, may_have_some) ? apply_rules(graph, kRules, define_empty_phases) : graph;
}

}  // namespace ingot
