// A roll is slices of a tensor that are joined in another order. With the partition into windows beside it, it takes up
// to six copies, which all move whole rows. One gather does the same.
#include <algorithm>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"
#include "ops/slice.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// Whether the node's result is made of whole rows of one tensor.
bool moves_rows(const Node& node) {
  if (!node || !is_one_of(op_of(node), {Op::Reshape, Op::Transpose, Op::Slice, Op::Concat})) return false;
  const Shape& from = node.input(0).shape();
  const Shape& to = node.output().shape();
  if (from.size() < 2 || to.size() < 2 || from.back() != to.back() || element_count(to) == 0) return false;
  if (op_of(node) == Op::Transpose) return permutation_of(node).back() == rank_of(to) - 1;
  if (op_of(node) == Op::Slice) return slice_ranges(node).steps.back() == 1;
  return op_of(node) == Op::Reshape || std::ranges::all_of(node.inputs(), [&](const Value& part) {
           const Node slice = made_by(part, Op::Slice);
           return moves_rows(slice) && slice.input(0) == node.input(0).producer().input(0);
         });
}

/// What a node that moves rows takes them from.
Value origin_of(const Node& move) {
  return op_of(move) == Op::Concat ? move.input(0).producer().input(0) : move.input(0);
}

/// The same move on a tensor that has each row's number in place of the row.
Tensor moved_numbers(const Node& move, const Tensor& numbers) {
  Shape shape = move.output().shape();
  shape.back() = 1;
  if (op_of(move) == Op::Reshape) return numbers.reshaped(shape);
  std::vector<Tensor> inputs;
  for (const Value& input : move.inputs()) {
    inputs.push_back(op_of(move) == Op::Concat ? moved_numbers(input.producer(), numbers)
                     : inputs.empty()          ? numbers
                     : input                   ? input.constant()
                                               : Tensor());
  }
  return evaluate(op_of(move), inputs, move.attributes())[0];
}

}  // namespace

Graph gather_rolls(const Graph& graph) {
  // A shorter row is not worth an index of its own.
  constexpr int64_t kLeastRow = 16;
  const auto is_roll = [](const Node& node) {
    return op_of(node) == Op::Concat && moves_rows(node) && node.output().shape().back() >= kLeastRow;
  };
  if (!any_node(graph, is_roll)) return graph;
  const Uses uses(graph);
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    const bool is_last = uses.is_output(node.output()) || !std::ranges::all_of(uses.readers(node.output()), moves_rows);
    std::vector<Node> moves;
    for (Node move = node; is_last && moves_rows(move); move = origin_of(move).producer())
      moves.insert(moves.begin(), move);
    if (std::ranges::none_of(moves, is_roll)) return false;

    const Value source = origin_of(moves[0]);
    Shape shape = source.shape();
    const int64_t width = std::exchange(shape.back(), 1);
    Tensor numbers = ints_tensor(axis_range(0, element_count(shape))).reshaped(shape);
    for (const Node& move : moves) numbers = moved_numbers(move, numbers);
    const Value rows = reshape_to(rewriter[source], {element_count(shape), width});
    shape = {numbers.shape().begin(), numbers.shape().end() - 1};
    rewriter.replace(node.output(), gather(rows, rewriter.target().constant(numbers.reshaped(shape))));
    return true;
  });
}

}  // namespace ingot
