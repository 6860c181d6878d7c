// Finds softmax(q kT * scale + bias) v.
#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "ingot/ops.h"
#include "passes/composites.h"
#include "passes/match.h"

namespace ingot {
namespace {

/// Kernels apply the scale at another point than the graph does. Within this factor of 1, that overflows nothing.
constexpr double kFurthestScale = 65536;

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
    if (!number(node.input(factor)) || type_of(node.input(1 - factor)) != type_of(value)) return value;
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
      uses.readers(softmax).size() == 2 && !uses.is_output(softmax) && type_of(softmax) == type_of(weights);
  return is_private && is_filled_with(where.input(1), 0) ? made_by(softmax, Op::Softmax) : Node();
}

/// Such a factor follows from sizes that are still free. It can move into the kernel once they are known.
bool has_unsettled_scale(const Value& value) {
  const Node node = value.producer();
  if (!node || !is_one_of(op_of(node), {Op::Mul, Op::Div}) || has_static_shape(value)) return false;
  const Value factor = node.input(1);
  return !factor.constant() && factor.has_shape() && element_count(factor.shape()) == 1;
}

bool is_matrices(const Value& value) { return value.has_shape() && value.shape().size() >= 2; }

Value with_last_two_swapped(Value x) {
  Ints order = axis_range(0, rank_of(x.shape()));
  if (const Node before = made_by(x, Op::Transpose)) {
    order = permutation_of(before);
    x = before.input(0);
  }
  std::iter_swap(order.end() - 2, order.end() - 1);
  return add_op(Op::Transpose, {x}, {{attr::permutation, order}});
}

Value sum_of(const Value& a, const Value& b) {
  return a.constant() && b.constant() ? a.graph().constant(evaluate(Op::Add, {a.constant(), b.constant()})[0]) : a + b;
}

/// Shifted windows get their mask while the first axis of the scores is split into samples and windows.
struct WindowMask {
  Value scores, mask;
  Shape split;

  Value in_windows(const Value& x) const {
    Shape shape = x.shape();
    shape[0] = split[1];
    shape.insert(shape.begin(), split[0]);
    return reshape_to(x, shape);
  }
};

std::optional<WindowMask> window_mask(const Value& masked, const Uses& uses) {
  const Node joining = has_static_shape(masked) ? private_producer(masked, Op::Reshape, uses) : Node();
  const Node sum = joining ? private_producer(joining.input(0), Op::Add, uses) : Node();
  const Node splitting = sum ? private_producer(sum.input(0), Op::Reshape, uses) : Node();
  if (!splitting || type_of(splitting.input(0)) != type_of(masked) || type_of(sum.input(0)) != type_of(sum.output()))
    return std::nullopt;
  const Shape& split = sum.output().shape();
  const Shape& shape = masked.shape();
  if (shape.size() < 3 || split.size() != shape.size() + 1 || !is_static(split) ||
      !std::equal(shape.begin() + 1, shape.end(), split.begin() + 2))
    return std::nullopt;
  return WindowMask{splitting.input(0), sum.input(1), split};
}

/// Whether the inputs have a matrix for each window, and the bias is the same for all.
bool suits_windows(const Value& scores, std::initializer_list<Value> inputs, const Value& bias) {
  const Shape& shape = scores.shape();
  const bool is_shared = !bias || (bias.has_shape() && (bias.shape().size() < shape.size() || bias.shape()[0] == 1));
  return is_shared && std::ranges::all_of(inputs, [&](const Value& x) {
           return has_static_shape(x) && x.shape().size() == shape.size() && x.shape()[0] == shape[0];
         });
}

}  // namespace

std::optional<Composite> match_attention(const Node& last, const Uses& uses) {
  if (op_of(last) != Op::MatMul) return std::nullopt;
  const Node guarded = guarded_softmax(last.input(0), uses);
  const Node softmax = guarded ? guarded : private_producer(last.input(0), Op::Softmax, uses);
  if (!softmax || attr::log(softmax) || !is_matrices(softmax.input(0))) return std::nullopt;
  const std::optional<WindowMask> windows = window_mask(softmax.input(0), uses);
  const Value scores = windows ? windows->scores : softmax.input(0);
  const int rank = rank_of(scores.shape());
  if (normalize_axis(attr::axis(softmax), rank) != rank - 1) return std::nullopt;

  const Node sum = private_producer(scores, Op::Add, uses);
  for (int side = 0; side < (sum ? 2 : 1); ++side) {
    double scale = 1;
    const Node first = private_producer(without_scale(sum ? sum.input(side) : scores, scale, uses), Op::MatMul, uses);
    if (!first) continue;
    const Value queries = without_scale(first.input(0), scale, uses);
    const Value keys = without_scale(first.input(1), scale, uses);
    const Value values = last.input(1);
    if (!is_matrices(queries) || !is_matrices(keys) || !is_matrices(values)) continue;
    if (has_unsettled_scale(queries) || has_unsettled_scale(keys)) continue;
    const Value bias = sum ? sum.input(1 - side) : Value();
    if (windows && !suits_windows(scores, {queries, keys, values}, bias)) continue;
    const auto build = [=](Rewriter& rewriter) {
      std::vector<Value> inputs = {rewriter[queries], with_last_two_swapped(rewriter[keys]), rewriter[values],
                                   bias ? rewriter[bias] : Value()};
      if (windows) {
        for (Value& input : std::span(inputs).first(3)) input = windows->in_windows(input);
        inputs[3] = bias ? sum_of(inputs[3], rewriter[windows->mask]) : rewriter[windows->mask];
      }
      const Value result = add_op(Op::Attention, inputs, {{attr::scale, scale}, {attr::zero_nan, bool(guarded)}});
      rewriter.replace(last.output(), windows ? reshape_to(result, last.output().shape()) : result);
    };
    return Composite{{first, softmax, last}, build};
  }
  return std::nullopt;
}

}  // namespace ingot
