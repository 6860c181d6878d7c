// Relative positions are picked by constant indices, which exporters repeat for every sample and head.
#include <algorithm>

#include "base/shape.h"
#include "ingot/ops.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

bool gathers_matrices(const Value& value) {
  const Node pick = made_by(value, Op::Gather);
  return pick && pick.input(1).constant() && pick.input(0).shape().size() == 2 && value.shape().size() == 3 &&
         normalize_axis(attr::axis(pick), 2) == 1;
}

/// Whether the value is a function of relative positions that nothing else needs, and of numbers.
bool is_made_of_gathers(const Value& value, const Uses& uses, int depth = 0) {
  constexpr int kMostDepth = 8;
  const Node node = value.producer();
  if (!node || value.constant() || !uses.sole_reader(value) || depth > kMostDepth) return false;
  if (op_of(node) == Op::GatherElements) return true;
  return (elementwise_function(op_of(node)) || op_of(node) == Op::Transpose) &&
         std::ranges::all_of(node.inputs(), [&](const Value& input) {
           return scalar_value(input) || is_made_of_gathers(input, uses, depth + 1);
         });
}

/// The same computation with the leading axes of `shape`, or no value. Each node keeps its name.
Value with_leading_axes(const Value& value, const Shape& shape) {
  if (scalar_value(value)) return reshape_to(value, {});
  const Node node = value.producer();
  if (value.shape() != Shape{element_count(shape, 0, 2), shape[2], shape[3]}) return {};
  std::vector<Value> inputs = node.inputs();
  if (gathers_matrices(value)) {
    begin_layer_of(value.graph(), node);
    return gather(reshape_to(inputs[0], {shape[0], shape[1], inputs[0].shape()[1]}), inputs[1], 2);
  }
  if (!elementwise_function(op_of(node))) return {};
  for (Value& input : inputs) {
    if (input = with_leading_axes(input, shape); !input) return {};
  }
  begin_layer_of(value.graph(), node);
  return add_op(op_of(node), inputs, node.attributes());
}

}  // namespace

Value gather_with_shared_indices(const Node& node, const std::vector<Value>& inputs) {
  const Shape& shape = inputs[0].shape();
  const Tensor& indices = inputs[1].constant();
  if (!indices || shape.size() != 3 || normalize_axis(attr::axis(node), 3) != 2 || indices.size() == 0) return {};
  const Shape& picked = indices.shape();
  if (shape[0] < 2 || picked[0] != shape[0] || picked[1] > shape[1] || shape[1] * shape[2] > INT32_MAX ||
      !repeats_every(indices, picked[1] * picked[2]))
    return {};
  const auto first =
      to_counted_ints(Tensor::wrap(indices.dtype(), {picked[1], picked[2]}, const_cast<void*>(indices.data())));
  Tensor places(DType::int32, {picked[1], picked[2]});
  for (int64_t i = 0; i < places.size(); ++i) {
    const int64_t index = first[i] < 0 ? first[i] + shape[2] : first[i];
    if (index < 0 || index >= shape[2]) return {};
    places.values<int32_t>()[i] = static_cast<int32_t>(i / picked[2] * shape[2] + index);
  }
  return gather(reshape_to(inputs[0], {shape[0], shape[1] * shape[2]}), inputs[0].graph().constant(places), 1);
}

Value transposed_gather(const Node& transpose, const Value& input) {
  const Node pick = made_by(input, Op::Gather);
  if (!gathers_matrices(input) || permutation_of(transpose) != Ints{0, 2, 1}) return {};
  return gather(pick.input(0), input.graph().constant(evaluate(Op::Transpose, {pick.input(1).constant()})[0]), 1);
}

Value gathers_with_heads(const Node& reshape, const Value& input, const Uses& uses) {
  const Shape& shape = reshape.output().shape();
  if (shape.size() != 4 || !is_made_of_gathers(reshape.input(0), uses)) return {};
  const Value result = with_leading_axes(input, shape);
  begin_layer_of(input.graph(), reshape);
  return result;
}

}  // namespace ingot
