#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// Kernels apply the scale at another point than the graph does. Within this factor of 1, that overflows nothing.
constexpr double kFurthestScale = 65536;

struct AttentionMatch {
  Value queries, keys_transposed, values, bias;
  double scale = 1;
  bool zero_nan = false;
  Node scores, softmax;
};

/// The node that computes `value`, if it is an `op` and nothing else reads the value.
Node private_producer(const Value& value, Op op, const Uses& uses) {
  return uses.sole_reader(value) ? made_by(value, op) : Node();
}

/// Moves multiplications and divisions by a number from `value` into `scale`.
Value without_scale(Value value, double& scale, const Uses& uses) {
  const auto number = [](const Value& operand) { return operand.constant() && operand.constant().size() == 1; };
  while (true) {
    const Node product = private_producer(value, Op::Mul, uses);
    const Node node = product ? product : private_producer(value, Op::Div, uses);
    if (!node) return value;
    const int factor = product && number(node.input(0)) ? 0 : 1;
    if (!number(node.input(factor)) || node.input(1 - factor).shape() != value.shape()) return value;
    const double by = to_doubles(node.input(factor).constant())[0];
    const double both = product ? scale * by : scale / by;
    if (!(std::abs(both) <= kFurthestScale && std::abs(both) >= 1 / kFurthestScale)) return value;
    scale = both;
    value = node.input(1 - factor);
  }
}

/// The softmax in where(isnan(softmax), 0, softmax), which PyTorch writes for the sake of rows that are fully masked.
Node guarded_softmax(const Value& weights, const Uses& uses) {
  const Node where = private_producer(weights, Op::Where, uses);
  const Node is_nan = where ? private_producer(where.input(0), Op::IsNaN, uses) : Node();
  if (!is_nan || is_nan.input(0) != where.input(2)) return {};
  const Value softmax = where.input(2);
  const bool is_private =
      uses.readers(softmax).size() == 2 && !uses.is_output(softmax) && softmax.shape() == weights.shape();
  return is_private && is_filled_with(where.input(1), 0) ? made_by(softmax, Op::Softmax) : Node();
}

std::optional<AttentionMatch> match_attention(const Node& last, const Uses& uses) {
  if (op_of(last) != Op::MatMul || last.output().dtype() != DType::float32) return std::nullopt;
  const Node guarded = guarded_softmax(last.input(0), uses);
  const Node softmax = guarded ? guarded : private_producer(last.input(0), Op::Softmax, uses);
  if (!softmax || attr::log(softmax)) return std::nullopt;
  const Value scores = softmax.input(0);
  const int rank = rank_of(scores.shape());
  if (rank < 2 || normalize_axis(attr::axis(softmax), rank) != rank - 1) return std::nullopt;

  const Node sum = private_producer(scores, Op::Add, uses);
  for (int side = 0; side < (sum ? 2 : 1); ++side) {
    AttentionMatch match{.zero_nan = static_cast<bool>(guarded)};
    const Value product = without_scale(sum ? sum.input(side) : scores, match.scale, uses);
    const Node first = private_producer(product, Op::MatMul, uses);
    if (!first || product.shape() != scores.shape()) continue;
    match.queries = without_scale(first.input(0), match.scale, uses);
    match.keys_transposed = without_scale(first.input(1), match.scale, uses);
    match.values = last.input(1);
    match.scores = first;
    match.softmax = softmax;
    // Exporters write a mask even for a model that has none, and it folds to zeros.
    if (sum && !is_filled_with(sum.input(1 - side), 0)) match.bias = sum.input(1 - side);
    const auto same_batch = [&](const Value& value) {
      const Shape& shape = value.shape();
      return rank_of(shape) == rank && std::equal(shape.begin(), shape.end() - 2, scores.shape().begin());
    };
    if (same_batch(match.queries) && same_batch(match.keys_transposed) && same_batch(match.values)) return match;
  }
  return std::nullopt;
}

}  // namespace

Graph fuse_attention(const Graph& graph, const LoweringRules& rules) {
  const std::vector<Node> nodes = graph.nodes();
  if (!rules.takes_attention) return graph;
  const Uses uses(graph);
  std::map<int, AttentionMatch> matches;
  for (const Node& node : nodes) {
    const auto match = match_attention(node, uses);
    if (match && element_count(match->keys_transposed.shape()) > 0 &&
        rules.takes_attention(match->scores, match->softmax, node)) {
      matches.emplace(index_of(node), *match);
    }
  }
  if (matches.empty()) return graph;
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    const auto found = matches.find(index_of(node));
    if (found == matches.end()) return false;
    const AttentionMatch& match = found->second;
    Ints swap = axis_range(0, rank_of(match.queries.shape()));
    std::swap(swap[swap.size() - 2], swap.back());
    const Value keys = add_op(Op::Transpose, {rewriter[match.keys_transposed]}, {{attr::permutation, swap}});
    rewriter.replace(
        node.output(),
        add_op(Op::Attention, {rewriter[match.queries], keys, rewriter[match.values], rewriter[match.bias]},
               {{attr::scale, match.scale}, {attr::zero_nan, match.zero_nan}}));
    return true;
  });
}

}  // namespace ingot
