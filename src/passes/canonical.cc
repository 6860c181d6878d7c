// Rules that leave arithmetic in one plain form.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/shape.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace ingot {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// Whether every value of type `from` is also one of type `to`, and a later cast cannot tell the two apart.
bool is_widening(DType from, DType to) {
  if (is_float(from)) return is_float(to) && size_of(to) > size_of(from);
  return to == DType::int64 && from != DType::uint64;
}

/// A float tensor held between two numbers.
struct Bounded {
  Value x;
  double min = -kUnbounded;
  double max = kUnbounded;
};

std::optional<Bounded> as_bounded(const Node& node) {
  if (!node || !is_float(node.output().dtype())) return std::nullopt;
  if (op_of(node) == Op::Relu) return Bounded{node.input(0), 0, kUnbounded};
  if (op_of(node) == Op::Clip) return Bounded{node.input(0), attr::min(node), attr::max(node)};
  if (op_of(node) != Op::Max && op_of(node) != Op::Min) return std::nullopt;
  const auto operands = split_constant(node);
  const auto limit = operands ? scalar_value(operands->constant) : std::nullopt;
  if (!limit || std::isnan(*limit)) return std::nullopt;
  return op_of(node) == Op::Max ? Bounded{operands->x, *limit, kUnbounded} : Bounded{operands->x, -kUnbounded, *limit};
}

}  // namespace

Value drop_neutral_arithmetic(const Node& node) {
  const Op op = op_of(node);
  const bool commutes = op == Op::Add || op == Op::Mul;
  if (!commutes && op != Op::Sub && op != Op::Div && op != Op::Pow) return {};
  const auto operands = split_constant(node);
  if (!operands || (operands->constant_first && !commutes)) return {};
  return is_filled_with(operands->constant, op == Op::Add || op == Op::Sub ? 0 : 1) ? operands->x : Value();
}

Value drop_needless_cast(const Node& node) {
  if (op_of(node) != Op::Cast) return {};
  const Value x = node.input(0);
  if (x.dtype() == node.output().dtype()) return x;
  const Node inner = made_by(x, Op::Cast);
  if (!inner || !is_widening(inner.input(0).dtype(), x.dtype())) return {};
  return add_op(Op::Cast, {inner.input(0)}, node.attributes());
}

Value expand_small_power(const Node& node) {
  if (op_of(node) != Op::Pow || !is_float(node.output().dtype())) return {};
  const auto operands = split_constant(node);
  if (!operands || operands->constant_first) return {};
  const Value& x = operands->x;
  const std::optional<double> exponent = scalar_value(operands->constant);
  if (exponent == 2) return add_op(Op::Mul, {x, x});
  if (exponent == 3) return add_op(Op::Mul, {add_op(Op::Mul, {x, x}), x});
  if (exponent == 0.5) return add_op(Op::Sqrt, {x});
  if (exponent == -0.5) return add_op(Op::Reciprocal, {add_op(Op::Sqrt, {x})});
  if (exponent == -1) return add_op(Op::Reciprocal, {x});
  return {};
}

Value merge_bounds(const Node& node) {
  std::optional<Bounded> bounds = as_bounded(node);
  if (!bounds) return {};
  const std::optional<Bounded> inner = as_bounded(bounds->x.producer());
  const bool merges = inner && std::max(inner->min, bounds->min) <= std::min(inner->max, bounds->max);
  if (merges) bounds = Bounded{inner->x, std::max(inner->min, bounds->min), std::min(inner->max, bounds->max)};

  if (bounds->min == -kUnbounded && bounds->max == kUnbounded) return bounds->x;
  const bool is_relu = bounds->min == 0 && bounds->max == kUnbounded;
  if (!merges && op_of(node) == (is_relu ? Op::Relu : Op::Clip)) return {};
  if (is_relu) return add_op(Op::Relu, {bounds->x});
  return add_op(Op::Clip, {bounds->x}, {{attr::min, bounds->min}, {attr::max, bounds->max}});
}

}  // namespace ingot
