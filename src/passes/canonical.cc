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
  if (node.op() == "Relu") return Bounded{node.input(0), 0, kUnbounded};
  if (node.op() == "Clip") return Bounded{node.input(0), node.attributes().real("min"), node.attributes().real("max")};
  if (node.op() != "Max" && node.op() != "Min") return std::nullopt;
  const auto operands = split_constant(node);
  const auto limit = operands ? scalar_value(operands->constant) : std::nullopt;
  if (!limit || std::isnan(*limit)) return std::nullopt;
  return node.op() == "Max" ? Bounded{operands->x, *limit, kUnbounded} : Bounded{operands->x, -kUnbounded, *limit};
}

}  // namespace

Value drop_neutral_arithmetic(const Node& node) {
  const std::string& op = node.op();
  const bool commutes = op == "Add" || op == "Mul";
  if (!commutes && op != "Sub" && op != "Div" && op != "Pow") return {};
  const auto operands = split_constant(node);
  if (!operands || (operands->constant_first && !commutes)) return {};
  return is_filled_with(operands->constant, op == "Add" || op == "Sub" ? 0 : 1) ? operands->x : Value();
}

Value drop_needless_cast(const Node& node) {
  if (node.op() != "Cast") return {};
  const Value x = node.input(0);
  if (x.dtype() == node.output().dtype()) return x;
  const Node inner = made_by(x, "Cast");
  if (!inner || !is_widening(inner.input(0).dtype(), x.dtype())) return {};
  return add_op("Cast", {inner.input(0)}, node.attributes());
}

Value expand_small_power(const Node& node) {
  if (node.op() != "Pow" || !is_float(node.output().dtype())) return {};
  const auto operands = split_constant(node);
  if (!operands || operands->constant_first) return {};
  const Value& x = operands->x;
  const std::optional<double> exponent = scalar_value(operands->constant);
  if (exponent == 2) return add_op("Mul", {x, x});
  if (exponent == 3) return add_op("Mul", {add_op("Mul", {x, x}), x});
  if (exponent == 0.5) return add_op("Sqrt", {x});
  if (exponent == -0.5) return add_op("Reciprocal", {add_op("Sqrt", {x})});
  if (exponent == -1) return add_op("Reciprocal", {x});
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
  if (!merges && node.op() == (is_relu ? "Relu" : "Clip")) return {};
  if (is_relu) return add_op("Relu", {bounds->x});
  return add_op("Clip", {bounds->x}, {{"min", bounds->min}, {"max", bounds->max}});
}

}  // namespace ingot
