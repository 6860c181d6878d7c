#include <algorithm>
#include <utility>

#include "base/shape.h"
#include "ingot/ops.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

Shape of_one_sample(Shape shape) {
  shape[0] = 1;
  return shape;
}

/// The Reshape or Transpose that computes the value, if it keeps each sample to itself.
Node move_within_samples(const Value& value) {
  if (const Node turn = made_by(value, Op::Transpose)) return permutation_of(turn)[0] == 0 ? turn : Node();
  const Node reshape = made_by(value, Op::Reshape);
  return reshape && !reshape.input(0).shape().empty() && reshape.input(0).shape()[0] == value.shape()[0] ? reshape
                                                                                                         : Node();
}

bool is_moved_product(Value value, const Uses& uses) {
  while (uses.sole_reader(value) && move_within_samples(value)) value = value.producer().input(0);
  return is_private_result(value, uses);
}

/// `value + addend`, with the sum taken before the moves that lead to the value.
Value added_early(const Value& value, const Tensor& addend, Rewriter& rewriter, ConstantCache& cache) {
  const Node move = move_within_samples(value);
  if (!move) return rewriter[value] + rewriter.target().constant(addend);
  const Value before = move.input(0);
  if (op_of(move) == Op::Reshape)
    return reshape_to(added_early(before, addend.reshaped(of_one_sample(before.shape())), rewriter, cache),
                      value.shape());
  const Tensor turned = transposed_constant(addend, inverse_permutation(permutation_of(move)), cache);
  return transpose(added_early(before, turned, rewriter, cache), permutation_of(move));
}

}  // namespace

Value positions_before_concat(const Node& node, const Uses& uses, Rewriter& rewriter, ConstantCache& cache) {
  const std::optional<WithConstant> sum = op_of(node) == Op::Add ? split_constant(node) : std::nullopt;
  const Node joining = sum && uses.sole_reader(sum->x) ? made_by(sum->x, Op::Concat) : Node();
  if (!joining) return {};
  const Tensor& all = sum->constant.constant();
  const int axis = normalize_axis(attr::axis(joining), rank_of(sum->x.shape()));
  std::vector<Value> parts = joining.inputs();
  const auto gains = [&](const Value& part) { return part.constant() || is_moved_product(part, uses); };
  if (axis == 0 || all.shape() != of_one_sample(sum->x.shape()) || !std::ranges::all_of(parts, gains)) return {};
  int64_t end = 0;
  for (Value& part : parts) {
    const int64_t start = std::exchange(end, end + part.shape()[axis]);
    const Tensor own = cache.tensor(fmt::format("part {} {} {}", axis, start, end), {all}, [&] {
      return evaluate(Op::Slice, {all, ints_tensor({start}), ints_tensor({end}), ints_tensor({axis})})[0];
    });
    part = part.constant() ? rewriter.target().constant(evaluate(Op::Add, {part.constant(), own})[0])
                           : added_early(part, own, rewriter, cache);
  }
  return concat(parts, axis);
}

}  // namespace ingot
