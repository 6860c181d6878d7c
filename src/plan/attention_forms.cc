#include <algorithm>

#include "base/shape.h"
#include "ingot/ops.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// Exporters write a mask even for a model that has none, and it folds to zeros.
bool has_idle_bias(const Node& attention, const std::vector<Value>& inputs) {
  return inputs.size() > 3 && is_filled_with(inputs[3], 0) &&
         add_op(Op::Attention, {inputs.begin(), inputs.end() - 1}, attention.attributes()).shape() ==
             attention.output().shape();
}

/// For keys or values whose heads are each repeated for several of the queries': [batch, heads, repeats, keys, depth].
Value before_joining_repeats(Value x) {
  const Node transpose = made_by(x, Op::Transpose);
  if (transpose && std::ranges::is_sorted(permutation_of(transpose))) x = transpose.input(0);
  const Node reshape = made_by(x, Op::Reshape);
  if (!reshape || !made_by(reshape.input(0), Op::Expand)) return {};
  const Shape& split = reshape.input(0).shape();
  const bool joins = split.size() == 5 && x.shape() == Shape{split[0], split[1] * split[2], split[3], split[4]};
  return joins ? reshape.input(0) : Value();
}

/// Gives the repeats an axis of their own, along which a kernel reads the same keys without a copy.
bool split_shared_heads(std::vector<Value>& inputs) {
  const Value keys = before_joining_repeats(inputs[1]);
  const Value values = before_joining_repeats(inputs[2]);
  const Shape queries = inputs[0].shape();
  if (!keys || !values || queries.size() != 4 || element_count(queries) == 0) return false;
  const Shape batch(keys.shape().begin(), keys.shape().begin() + 3);
  if (!std::equal(batch.begin(), batch.end(), values.shape().begin()) || queries[0] != batch[0] ||
      queries[1] != batch[1] * batch[2] || (inputs.size() > 3 && inputs[3].shape().size() > 4))
    return false;
  const auto split = [&](const Value& x) {
    Shape shape = x.shape();
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    const bool is_shared = shape[1] == 1;
    return reshape_to(x, {shape[0], is_shared ? 1 : batch[1], is_shared ? 1 : batch[2], shape[2], shape[3]});
  };
  inputs[0] = split(inputs[0]);
  inputs[1] = keys;
  inputs[2] = values;
  if (inputs.size() > 3) inputs[3] = split(inputs[3]);
  return true;
}

Value with_depth_padded(const Value& x, int64_t multiple) {
  Shape zeros = x.shape();
  zeros.back() = round_up(zeros.back(), multiple) - zeros.back();
  if (zeros.back() == 0) return x;
  return concat({x, add_op(Op::Expand, {scalar_like(x, 0), ints_like(x, zeros)})}, -1);
}

}  // namespace

Value attention_form(const Node& node, const std::vector<Value>& inputs, int64_t depth_multiple) {
  std::vector<Value> parts = inputs;
  if (has_idle_bias(node, inputs)) parts.pop_back();
  const bool is_split = split_shared_heads(parts);
  for (Value& part : std::span(parts).first(3)) part = with_depth_padded(part, depth_multiple);
  if (parts == inputs) return {};
  Value result = add_op(Op::Attention, parts, node.attributes());
  const Shape& shape = node.output().shape();
  if (result.shape().back() != shape.back()) result = slice(result, -1, 0, shape.back());
  return is_split ? reshape_to(result, shape) : result;
}

}  // namespace ingot
