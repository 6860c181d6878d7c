// Integer layers out of float operators between Dequantize and Quantize. docs/int8.md states the arithmetic.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/quantize.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/quantized.h"
#include "passes/rules.h"

namespace ingot {
namespace {

/// The 8-bit tensor behind `value`, if that is the result of a Dequantize.
std::optional<Quantized> dequantized(const Value& value) { return as_quantized(made_by(value, Op::Dequantize)); }

std::optional<Quantized> dequantized_per_tensor(const Value& value) {
  const std::optional<Quantized> found = dequantized(value);
  return found && found->is_per_tensor() ? found : std::nullopt;
}

/// Whether the Dequantize that makes `value` has a scalar for its zero point, as calibration writes it.
bool has_one_zero_point(const Value& value) {
  const Value zero_point = value.producer().input(2);
  return zero_point && zero_point.shape().empty();
}

/// A Dequantize like the one that makes `like`, of other integers.
Value dequantize_like(const Value& like, const Value& integers, std::optional<int64_t> axis = std::nullopt) {
  const Node node = like.producer();
  return add_op(Op::Dequantize, {integers, node.input(1), node.input(2)}, {{attr::axis, axis.value_or(0)}});
}

/// `node` on other inputs, folded if those are weights.
Value with_inputs(const Node& node, const std::vector<Value>& inputs) {
  const Value result = add_op(op_of(node), inputs, node.attributes());
  const std::vector<Value> folded = fold_constants(result.producer());
  return folded.empty() ? result : folded[0];
}

Value with_data(const Node& node, const Value& data) {
  std::vector<Value> inputs = node.inputs();
  inputs[0] = data;
  return with_inputs(node, inputs);
}

/// No value for zeros, and a scalar where all are equal.
Value zero_point_operand(const Quantized& tensor) {
  const CountedVector<int64_t>& zeros = tensor.zero_points;
  const bool uniform = std::ranges::count(zeros, zeros[0]) == std::ssize(zeros);
  if (uniform && zeros[0] == 0) return {};
  return tensor.integers.graph().constant(
      (uniform ? Tensor::scalar(zeros[0]) : tensor_of({std::ssize(zeros)}, zeros)).cast(tensor.integers.dtype()));
}

/// The furthest that an element can be from its zero point.
int64_t reach(const Quantized& tensor) {
  const int64_t lowest = tensor.integers.dtype() == DType::int8 ? -128 : 0;
  const auto [least, most] = std::ranges::minmax(tensor.zero_points);
  return std::max(most - lowest, lowest + 255 - least);
}

Value cancel_requantization(const Node& node) {
  if (op_of(node) != Op::Quantize) return {};
  const std::optional<Quantized> to = as_quantized(node);
  const std::optional<Quantized> from = dequantized(node.input(0));
  return to && from && from->has_same_steps(*to) ? from->integers : Value();
}

/// Each part takes the result's scale before it is copied, so that the copy is of 8-bit tensors.
Value quantize_before_concat(const Node& node) {
  const Node concat = op_of(node) == Op::Quantize ? made_by(node.input(0), Op::Concat) : Node();
  const std::optional<Quantized> result = concat ? as_quantized(node) : std::nullopt;
  if (!result || !result->is_per_tensor()) return {};
  std::vector<Value> parts = concat.inputs();
  if (!std::ranges::all_of(parts, [](const Value& part) { return bool(made_by(part, Op::Dequantize)); })) return {};
  for (Value& part : parts) {
    part = with_data(node, part);
    if (const Value same = cancel_requantization(part.producer())) part = same;
  }
  return with_inputs(concat, parts);
}

Value concat_integers(const Node& node) {
  const std::optional<Quantized> first =
      op_of(node) == Op::Concat ? dequantized_per_tensor(node.input(0)) : std::nullopt;
  if (!first) return {};
  std::vector<Value> parts;
  for (const Value& input : node.inputs()) {
    const std::optional<Quantized> part = dequantized(input);
    if (!part || !part->has_same_steps(*first)) return {};
    parts.push_back(part->integers);
  }
  return dequantize_like(node.input(0), with_inputs(node, parts));
}

Value move_integers(const Node& node) {
  const bool reads_shape = op_of(node) == Op::Shape;
  if (!reads_shape && (!selects_elements(node) || op_of(node) == Op::Concat)) return {};
  const std::optional<Quantized> x = dequantized(node.input(0));
  if (!x) return {};
  if (reads_shape) return with_data(node, x->integers);
  if (!x->is_per_tensor()) {
    if (op_of(node) != Op::Transpose) return {};
    const int64_t axis = inverse_permutation(permutation_of(node))[x->axis];
    return dequantize_like(node.input(0), with_data(node, x->integers), axis);
  }
  if (op_of(node) != Op::Pad) return dequantize_like(node.input(0), with_data(node, x->integers));
  return dequantize_like(node.input(0), with_inputs(node, {x->integers, node.input(1), zero_point_operand(*x)}));
}

/// The scales of a tensor that has one for each channel, shaped to broadcast against it.
Value channel_scales(const Quantized& x) {
  Shape shape(x.integers.shape().size(), 1);
  shape[x.axis] = std::ssize(x.scales);
  return x.integers.graph().constant(tensor_of(shape, x.scales));
}

/// Whether each mean is of one channel, and the result has the input's axes.
bool averages_within_channels(const Node& node, const Quantized& x) {
  if (op_of(node) == Op::Pool) return x.axis == 1 && !attr::channels_last(node);
  if (!attr::keep_axes(node) || !node.output().has_shape()) return false;
  return node.output().shape()[x.axis] == std::ssize(x.scales);
}

Value average_integers(const Node& node) {
  const std::optional<Quantized> x = averages_elements(node) ? dequantized(node.input(0)) : std::nullopt;
  if (!x || (!x->is_per_tensor() && !(has_one_zero_point(node.input(0)) && averages_within_channels(node, *x))))
    return {};
  const auto zero = static_cast<double>(x->zero_points[0]);
  // Padding would count as the integer 0, which stands for 0.0 only if that is the zero point.
  if (zero != 0 && op_of(node) == Op::Pool && attr::count_padding(node)) return {};
  Value mean = with_data(node, x->integers);
  if (zero != 0) mean = add_op(Op::Sub, {mean, scalar_like(mean, zero)});
  return add_op(Op::Mul, {mean, x->is_per_tensor() ? scalar_like(mean, x->scales[0]) : channel_scales(*x)});
}

/// A tensor with a scale for each channel, times a gate for each: the scales go to the gate, which is far smaller.
Value scale_the_gate(const Node& node) {
  for (size_t side = 0; side < 2 && op_of(node) == Op::Mul; ++side) {
    const std::optional<Quantized> x = dequantized(node.input(side));
    const Value gate = node.input(1 - side);
    if (!x || x->is_per_tensor() || !has_one_zero_point(node.input(side)) || !gate.has_shape()) continue;
    const Value scales = channel_scales(*x);
    const Shape& shape = gate.shape();
    if (shape.size() != scales.shape().size() ||
        !std::equal(shape.begin() + 1, shape.end(), scales.shape().begin() + 1))
      continue;
    const Value steps =
        add_op(Op::Dequantize, {x->integers, scalar_like(gate, 1), node.input(side).producer().input(2)});
    return add_op(Op::Mul, {steps, add_op(Op::Mul, {gate, scales})});
  }
  return {};
}

Value as_floats(const Value& sums, const Tensor& scale) {
  return add_op(Op::Mul, {add_op(Op::Cast, {sums}, {{attr::to, "float32"}}), sums.graph().constant(scale)});
}

Value multiply_integers(const Node& node) {
  const bool is_conv = op_of(node) == Op::Conv;
  if (is_conv ? attr::channels_last(node) != 0 : op_of(node) != Op::MatMul) return {};
  const std::optional<Quantized> x = dequantized_per_tensor(node.input(0));
  const std::optional<Quantized> w = dequantized(node.input(1));
  if (!x || !w || !w->integers.constant() || w->integers.constant().size() == 0) return {};
  const Shape& shape = w->integers.shape();
  const int channel_axis = is_conv ? 0 : 1;
  if ((!is_conv && shape.size() != 2) || (!w->is_per_tensor() && w->axis != channel_axis)) return {};
  const int64_t channels = shape[channel_axis];
  if (element_count(shape) / channels > std::numeric_limits<int32_t>::max() / (reach(*x) * reach(*w))) return {};

  const Value sums =
      add_op(is_conv ? Op::ConvInteger : Op::MatMulInteger,
             {x->integers, w->integers, zero_point_operand(*x), zero_point_operand(*w)}, node.attributes());
  CountedVector<float> scales = w->scales;
  for (float& scale : scales) scale *= x->scales[0];
  const Shape per_channel = channel_shape(channels, rank_of(shape));
  const Value result = as_floats(sums, tensor_of(w->is_per_tensor() ? Shape() : per_channel, scales));
  if (!node.input(2)) return result;
  return add_op(Op::Add, {result, add_op(Op::Reshape, {node.input(2), ints_like(result, per_channel)})});
}

bool multiplies_two_activations(const Node& node) {
  if (op_of(node) != Op::MatMul || node.output().dtype() != DType::float32) return false;
  const std::optional<Quantized> a = dequantized_per_tensor(node.input(0));
  const std::optional<Quantized> b = dequantized_per_tensor(node.input(1));
  if (!a || !b || a->integers.shape().size() < 2 || b->integers.shape().size() < 2) return false;
  return a->integers.shape().back() <= std::numeric_limits<int32_t>::max() / (reach(*a) * reach(*b)) &&
         std::isnormal(a->scales[0] * b->scales[0]);
}

Value fold_dequantized_weights(const Node& node) {
  if (op_of(node) != Op::Dequantize) return {};
  std::vector<Tensor> inputs;
  for (const Value& input : node.inputs()) {
    if (!input.constant()) return {};
    inputs.push_back(input.constant());
  }
  return node.output().graph().constant(evaluate(definition(node), node.attributes(), inputs)[0]);
}

/// A Dequantize with one reader fuses into it, and is never stored. Each copy belongs to its reader's layer.
Graph dequantize_per_reader(const Graph& graph) {
  std::vector<bool> taken(value_count(graph));
  for (const Value& output : graph.outputs()) taken[index_of(output)] = true;
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    const std::vector<Value> sources = node.inputs();
    std::vector<Value> inputs = rewriter[sources];
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Node dequantize = made_by(inputs[i], Op::Dequantize);
      if (!dequantize) continue;
      inputs[i] = with_inputs(dequantize, dequantize.inputs());
      if (!taken[index_of(sources[i])]) take_name(inputs[i], sources[i].name());
      taken[index_of(sources[i])] = true;
    }
    rewriter.copy(node, inputs);
    return true;
  });
}

}  // namespace

Graph multiply_activations_as_integers(const Graph& graph) {
  if (!any_node(graph, multiplies_two_activations)) return graph;
  return rewrite_nodes(graph, [](const Node& node, Rewriter& rewriter) {
    if (!multiplies_two_activations(node)) return false;
    const Quantized a = dequantized(rewriter[node.input(0)]).value();
    const Quantized b = dequantized(rewriter[node.input(1)]).value();
    const Value sums =
        add_op(Op::MatMulInteger, {a.integers, b.integers, zero_point_operand(a), zero_point_operand(b)});
    rewriter.replace(node.output(), as_floats(sums, Tensor::scalar(a.scales[0] * b.scales[0])));
    return true;
  });
}

Graph fuse_integer(const Graph& graph) {
  if (!is_quantized(graph)) return graph.clone();
  static constexpr Rule kFusions[] = {cancel_requantization, quantize_before_concat, concat_integers,
                                      move_integers,         average_integers,       scale_the_gate,
                                      multiply_integers,     take_out_zero_point};
  static constexpr Rule kLeftovers[] = {fold_dequantized_weights};
  const Graph fused = apply_rules(graph, kFusions, fuse_integer);
  return dequantize_per_reader(apply_rules(fused, kLeftovers, [](const Graph& subgraph) { return subgraph; }));
}

}  // namespace ingot
