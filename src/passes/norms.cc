// Rules that put together again the norms that exporters write out in pieces.
#include <algorithm>

#include "base/shape.h"
#include "ops/reduce.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace ingot {
namespace {

struct TrailingMean {
  Value x;
  int64_t first_axis = 0;

  bool operator==(const TrailingMean&) const = default;
};

/// If `value` is a mean over the last axes that keeps them.
std::optional<TrailingMean> as_trailing_mean(const Value& value) {
  const Node node = made_by(value, Op::Reduce);
  if (!node || attr::kind(node) != "mean" || !attr::keep_axes(node)) return std::nullopt;
  if (!node.input(0).has_shape() || !node.input(1) || !node.input(1).constant()) return std::nullopt;
  const std::vector<bool> reduced = reduced_axes(rank_of(node.input(0).shape()), node.input(1).constant());
  const auto first = std::find(reduced.begin(), reduced.end(), true);
  if (first == reduced.end() || std::find(first, reduced.end(), false) != reduced.end()) return std::nullopt;
  return TrailingMean{node.input(0), first - reduced.begin()};
}

/// `x / deviation`, if the deviation is the root of x's mean square. With x a tensor less its mean, that is a
/// LayerNorm.
Value as_norm(const Value& x, const Value& deviation) {
  const Node root = made_by(deviation, Op::Sqrt);
  const Node sum = root ? made_by(root.input(0), Op::Add) : Node();
  const auto operands = sum ? split_constant(sum) : std::nullopt;
  if (!operands) return {};
  const auto epsilon = scalar_value(operands->constant);
  const auto variance = as_trailing_mean(operands->x);
  if (!epsilon || !variance) return {};
  const Node square = made_by(variance->x, Op::Mul);
  if (!square || square.input(0) != x || square.input(1) != x) return {};
  const Attributes attributes = {{attr::axis, variance->first_axis - rank_of(x.shape())}, {attr::epsilon, *epsilon}};
  const Node difference = made_by(x, Op::Sub);
  const bool is_centred =
      difference && as_trailing_mean(difference.input(1)) == TrailingMean{difference.input(0), variance->first_axis};
  return is_centred ? add_op(Op::LayerNorm, {difference.input(0)}, attributes) : add_op(Op::RMSNorm, {x}, attributes);
}

/// The x in 1 / x.
Value denominator_of(const Value& value) {
  if (const Node inverse = made_by(value, Op::Reciprocal)) return inverse.input(0);
  const Node quotient = made_by(value, Op::Div);
  const auto operands = quotient ? split_constant(quotient) : std::nullopt;
  return operands && operands->constant_first && is_filled_with(operands->constant, 1) ? operands->x : Value();
}

Value group_norm(const Value& x, int64_t groups, const Node& layer_norm) {
  return add_op(Op::GroupNorm, {x}, {{attr::groups, groups}, {attr::epsilon, attr::epsilon(layer_norm)}});
}

bool starts_at_third_axis(const Node& norm) {
  return norm.input(0).has_shape() && normalize_axis(attr::axis(norm), rank_of(norm.input(0).shape())) == 2;
}

/// Whether a Reshape leaves the first size as it is.
bool keeps_batch(const Node& reshape) {
  const int64_t batch = reshape.input(0).shape()[0];
  if (batch != kFree) return reshape.output().shape()[0] == batch;
  return reshape.input(1).constant() && !attr::allow_zero(reshape) && to_ints(reshape.input(1).constant())[0] == 0;
}

}  // namespace

Value recognize_norm(const Node& node) {
  if (node.output().dtype() != DType::float32) return {};
  if (op_of(node) == Op::Div) return as_norm(node.input(0), node.input(1));
  if (op_of(node) != Op::Mul) return {};
  for (const size_t side : {0, 1}) {
    if (Value norm = as_norm(node.input(1 - side), denominator_of(node.input(side)))) return norm;
  }
  return {};
}

Value recognize_instance_norm(const Node& node) {
  if (op_of(node) != Op::LayerNorm || !starts_at_third_axis(node)) return {};
  const Value x = node.input(0);
  // With three axes it is more often a transformer's, whose second axis is not channels.
  const bool has_channels = x.shape().size() > 3 || made_by(x, Op::Conv);
  return has_channels && x.shape()[1] > 0 ? group_norm(x, x.shape()[1], node) : Value();
}

Value recognize_group_norm(const Node& node) {
  const Node norm = op_of(node) == Op::Reshape ? made_by(node.input(0), Op::LayerNorm) : Node();
  const Node split = norm && starts_at_third_axis(norm) ? made_by(norm.input(0), Op::Reshape) : Node();
  if (!split || !split.input(0).has_shape() || split.input(0).shape().size() < 2 || !keeps_batch(split)) return {};
  const Value x = split.input(0);
  const Node sizes = made_by(node.input(1), Op::Shape);
  const bool restores = sizes ? sizes.input(0) == x : has_static_shape(x) && type_of(node.output()) == type_of(x);
  const int64_t groups = split.output().shape()[1];
  return restores && groups > 0 && x.shape()[1] > 0 && x.shape()[1] % groups == 0 ? group_norm(x, groups, norm)
                                                                                  : Value();
}

}  // namespace ingot
