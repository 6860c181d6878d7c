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
/// What a mask may put in the place of scores, alone or where something is added too. A bias as low as the second
/// swallows a score anyway.
constexpr double kHighestFill = -1000;
constexpr double kHighestFillBesideSums = -1e9;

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

/// The input of a Transpose that only swaps the last two axes, if nothing else reads its result.
Value before_swap(const Value& value, const Uses& uses) {
  const Node transpose = is_matrices(value) ? private_producer(value, Op::Transpose, uses) : Node();
  if (!transpose) return {};
  Ints order = permutation_of(transpose);
  std::iter_swap(order.end() - 2, order.end() - 1);
  return std::ranges::is_sorted(order) ? transpose.input(0) : Value();
}

/// The input of a Reshape that only regroups whole matrices, as for heads or windows, if nothing else reads its result.
Value before_regrouping(const Value& value, const Uses& uses) {
  const Node reshape = private_producer(value, Op::Reshape, uses);
  const auto is_known = [](const Value& x) { return is_matrices(x) && has_static_shape(x); };
  if (!reshape || !is_known(value) || !is_known(reshape.input(0))) return {};
  const bool keeps_matrices =
      std::equal(value.shape().end() - 2, value.shape().end(), reshape.input(0).shape().end() - 2);
  return keeps_matrices ? reshape.input(0) : Value();
}

Shape batch_of(const Shape& matrices) {
  return {matrices.begin(), matrices.end() - std::min<int>(rank_of(matrices), 2)};
}

/// Something that is added to the scores, or a mask that puts a low number in the place of some.
struct ScoreTerm {
  Value operand;
  Value scores;  ///< With it.
  std::optional<double> fill = {};
  bool fills_where_true = true;
};

struct Scores {
  Node product;
  Value queries, keys;
  double scale = 1;
  std::vector<ScoreTerm> terms = {};
  /// Empty unless the matrices are regrouped on the way. Then it is the batch with the most axes.
  std::optional<Shape> batch = {};

  void regroup(const Value& from, const Value& to) {
    for (const Shape& each : {batch_of(from.shape()), batch_of(to.shape())}) {
      if (!batch || each.size() > batch->size()) batch = each;
    }
  }
};

std::optional<Scores> trace_scores(const Value& value, const Uses& uses, int steps_left = 6) {
  double scale = 1;
  if (const Node product = private_producer(without_scale(value, scale, uses), Op::MatMul, uses)) {
    const Value queries = without_scale(product.input(0), scale, uses);
    const Value keys = without_scale(product.input(1), scale, uses);
    if (!is_matrices(queries) || !is_matrices(keys) || has_unsettled_scale(queries) || has_unsettled_scale(keys))
      return std::nullopt;
    return Scores{product, queries, keys, scale};
  }
  if (steps_left == 0) return std::nullopt;
  if (const Value source = before_regrouping(value, uses)) {
    std::optional<Scores> scores = trace_scores(source, uses, steps_left - 1);
    if (scores) scores->regroup(source, value);
    return scores;
  }
  const Node sum = private_producer(value, Op::Add, uses);
  const Node where = private_producer(value, Op::Where, uses);
  for (int side = 0; side < 2 && (sum || where); ++side) {
    const std::optional<double> fill = where ? scalar_value(where.input(1 + side)) : std::nullopt;
    if (where && !(fill && *fill <= kHighestFill && absorbs(where.input(2 - side), where.input(1 + side).shape())))
      continue;
    std::optional<Scores> scores = trace_scores(sum ? sum.input(side) : where.input(2 - side), uses, steps_left - 1);
    if (!scores) continue;
    scores->terms.push_back({sum ? sum.input(1 - side) : where.input(0), value, fill, side == 0});
    return scores;
  }
  return std::nullopt;
}

/// The shape in which an operand of `scores` broadcasts in the same way once those have the axes `batch`.
std::optional<Shape> regrouped_shape(const Value& operand, const Value& scores, const Shape& batch) {
  if (!has_static_shape(operand) || !has_static_shape(scores)) return std::nullopt;
  const Shape& shape = operand.shape();
  const Shape whole = batch_of(scores.shape());
  const Shape own = batch_of(shape);
  if (element_count(whole) != element_count(batch) || broadcast(own, whole) != whole) return std::nullopt;
  if (whole == batch || own.empty()) return shape;
  // It must have a matrix for each entry of the last axes, and be shared along the others.
  const auto first = std::ranges::find_if(own, [](int64_t size) { return size != 1; });
  if (!std::equal(first, own.end(), whole.end() - (own.end() - first))) return std::nullopt;
  for (int axis = 0; axis <= rank_of(batch); ++axis) {
    Shape result(batch.begin() + axis, batch.end());
    if (element_count(result) != element_count(own)) continue;
    result.insert(result.end(), shape.end() - 2, shape.end());
    return result;
  }
  return std::nullopt;
}

/// What the inputs of an Attention and the operands of its terms are reshaped to, in that order.
std::optional<std::vector<Shape>> regrouped_shapes(const Scores& scores, const Value& weights, const Value& values,
                                                   bool values_first) {
  std::vector<ScoreTerm> all = {
      {scores.queries, scores.product.output()}, {scores.keys, scores.product.output()}, {values, weights}};
  all.insert(all.end(), scores.terms.begin(), scores.terms.end());
  std::vector<Shape> shapes;
  for (const ScoreTerm& term : all) {
    const std::optional<Shape> shape = regrouped_shape(term.operand, term.scores, *scores.batch);
    if (!shape) return std::nullopt;
    shapes.push_back(*shape);
  }
  std::iter_swap(shapes[1].end() - 2, shapes[1].end() - 1);
  if (values_first) std::iter_swap(shapes[2].end() - 2, shapes[2].end() - 1);
  return shapes;
}

Value folded(Op op, const std::vector<Value>& inputs) {
  std::vector<Tensor> constants;
  for (const Value& input : inputs) {
    if (!input.constant()) return add_op(op, inputs);
    constants.push_back(input.constant());
  }
  return inputs[0].graph().constant(evaluate(op, constants)[0]);
}

/// `operands` stand for those of the terms.
Value bias_of(std::span<const ScoreTerm> terms, std::span<const Value> operands, const Value& queries) {
  Value bias;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!terms[i].fill) {
      bias = bias ? folded(Op::Add, {bias, operands[i]}) : operands[i];
      continue;
    }
    std::vector<Value> inputs = {operands[i], scalar_like(queries, *terms[i].fill),
                                 bias ? bias : scalar_like(queries, 0)};
    if (!terms[i].fills_where_true) std::swap(inputs[1], inputs[2]);
    bias = folded(Op::Where, inputs);
  }
  return bias;
}

/// For the attribute: a little above the highest fill, which may be rounded to 16 bits. 0 if there is none, and nothing
/// if a fill could be taken for something that is added.
std::optional<double> hiding_bound(std::span<const ScoreTerm> terms) {
  std::optional<double> highest;
  for (const ScoreTerm& term : terms) highest = std::max(highest, term.fill);
  const bool adds = std::ranges::any_of(terms, [](const ScoreTerm& term) { return !term.fill; });
  if (highest && adds && *highest > kHighestFillBesideSums) return std::nullopt;
  return highest.value_or(0) * 63 / 64;
}

}  // namespace

std::optional<Composite> match_attention(const Node& last, const Uses& uses) {
  if (op_of(last) != Op::MatMul) return std::nullopt;
  // Where channels come first, the result is computed transposed.
  const Value swapped = before_swap(last.input(1), uses);
  const bool values_first = swapped && (made_by(swapped, Op::Softmax) || guarded_softmax(swapped, uses));
  const Value values = last.input(values_first ? 0 : 1);
  const Value weights = values_first ? swapped : last.input(0);
  const Value ungrouped = before_regrouping(weights, uses);
  const Node guarded = guarded_softmax(ungrouped ? ungrouped : weights, uses);
  const Node softmax = guarded ? guarded : private_producer(ungrouped ? ungrouped : weights, Op::Softmax, uses);
  if (!softmax || attr::log(softmax) || !is_matrices(softmax.input(0)) || !is_matrices(values)) return std::nullopt;
  const int rank = rank_of(softmax.input(0).shape());
  if (normalize_axis(attr::axis(softmax), rank) != rank - 1) return std::nullopt;

  std::optional<Scores> scores = trace_scores(softmax.input(0), uses);
  const std::optional<double> hides_from = scores ? hiding_bound(scores->terms) : std::nullopt;
  if (!hides_from) return std::nullopt;
  if (ungrouped) scores->regroup(ungrouped, weights);
  const auto shapes = scores->batch ? regrouped_shapes(*scores, weights, values, values_first) : std::vector<Shape>();
  if (!shapes) return std::nullopt;

  const auto build = [=](Rewriter& rewriter) {
    std::vector<Value> inputs = {rewriter[scores->queries], with_last_two_swapped(rewriter[scores->keys]),
                                 values_first ? with_last_two_swapped(rewriter[values]) : rewriter[values]};
    for (const ScoreTerm& term : scores->terms) inputs.push_back(rewriter[term.operand]);
    for (size_t i = 0; i < shapes->size(); ++i) inputs[i] = reshape_to(inputs[i], (*shapes)[i]);
    const Value bias = bias_of(scores->terms, std::span(inputs).subspan(3), inputs[0]);
    Value result =
        add_op(Op::Attention, {inputs[0], inputs[1], inputs[2], bias},
               {{attr::scale, scores->scale}, {attr::zero_nan, bool(guarded)}, {attr::hides_from, *hides_from}});
    if (values_first) result = with_last_two_swapped(result);
    rewriter.replace(last.output(), scores->batch ? reshape_to(result, last.output().shape()) : result);
  };
  return Composite{{scores->product, softmax, last}, build};
}

}  // namespace ingot
