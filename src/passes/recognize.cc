// Rules that put together again the functions that exporters write out in pieces.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/shape.h"
#include "ops/reduce.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace ingot {
namespace {

/// Exporters round constants such as 1/sqrt(2), some to six digits.
constexpr double kCoefficientTolerance = 5e-6;
constexpr int kDeepestPolynomial = 5;

/// A polynomial of degree 3 in x and 1 in a gate g: entry `i + kGate * j` multiplies x^i g^j. Exporters order and
/// bracket a formula in many ways, and all of them give the same polynomial.
constexpr int kGate = 4;
using Polynomial = std::array<double, size_t{2} * kGate>;

bool is_arithmetic(const Node& node) {
  return node && (node.op() == "Add" || node.op() == "Sub" || node.op() == "Mul" || node.op() == "Div");
}

std::optional<Polynomial> product(const Polynomial& a, const Polynomial& b) {
  Polynomial result{};
  for (int i = 0; i < std::ssize(a); ++i) {
    for (int j = 0; j < std::ssize(b); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i % kGate + j % kGate >= kGate || i + j >= std::ssize(result)) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

std::optional<Polynomial> as_polynomial(const Value& value, const Value& x, const Value& gate, int depth = 0) {
  if (value == x) return Polynomial{0, 1};
  if (value == gate) return Polynomial{0, 0, 0, 0, 1};
  if (const auto number = scalar_value(value)) return Polynomial{*number};
  const Node node = value.producer();
  if (depth == kDeepestPolynomial || !is_arithmetic(node)) return std::nullopt;
  std::optional<Polynomial> a = as_polynomial(node.input(0), x, gate, depth + 1);
  const std::optional<Polynomial> b = a ? as_polynomial(node.input(1), x, gate, depth + 1) : std::nullopt;
  if (!a || !b) return std::nullopt;
  if (node.op() == "Mul") return product(*a, *b);
  if (node.op() == "Div") return scalar_value(node.input(1)) ? product(*a, {1 / (*b)[0]}) : std::nullopt;
  for (size_t i = 0; i < a->size(); ++i) {
    if ((*a)[i] != 0 && (*b)[i] != 0) return std::nullopt;  // like terms may cancel, and hide a rounding
    (*a)[i] += node.op() == "Add" ? (*b)[i] : -(*b)[i];
  }
  return a;
}

bool is_near(const Polynomial& got, const Polynomial& want) {
  return std::ranges::equal(got, want,
                            [](double a, double b) { return std::abs(a - b) <= kCoefficientTolerance * std::abs(b); });
}

/// The tensors that `value` is made of by up to `depth` steps of arithmetic, outermost first.
void collect_terms(const Value& value, int depth, std::vector<Value>& terms) {
  if (depth == 0 || !is_arithmetic(value.producer())) return;
  for (const Value& input : value.producer().inputs()) {
    if (input.constant()) continue;
    terms.push_back(input);
    collect_terms(input, depth - 1, terms);
  }
}

/// `result` as one activation of `x`, if it is x and `gate(x)` put together in a known way.
Value as_activation(const Value& result, const Value& x, const Node& gate) {
  if (type_of(x) != type_of(result)) return {};
  const std::optional<Polynomial> inner = as_polynomial(gate.input(0), x, {});
  const std::optional<Polynomial> outer = inner ? as_polynomial(result, x, gate.output()) : std::nullopt;
  if (!inner || !outer) return {};

  if (gate.op() == "Clip") {
    const double top = gate.attributes().real("max");
    const auto [shift, slope] = std::pair((*inner)[0], (*inner)[1]);
    if (gate.attributes().real("min") != 0 || !(top > 0) || std::isinf(top) || *inner != Polynomial{shift, slope}) {
      return {};
    }
    if (std::abs(shift) > top) return {};  // x * alpha + beta would cancel
    const bool times_x = is_near(*outer, {0, 0, 0, 0, 0, 1 / top});
    if (!times_x && !is_near(*outer, {0, 0, 0, 0, 1 / top})) return {};
    const Value sigmoid = add_op("HardSigmoid", {x}, {{"alpha", slope / top}, {"beta", shift / top}});
    return times_x ? add_op("Mul", {x, sigmoid}) : sigmoid;
  }

  if (!is_near(*outer, {0, 0.5, 0, 0, 0, 0.5})) return {};
  if (gate.op() == "Erf") return is_near(*inner, {0, 1 / std::numbers::sqrt2}) ? add_op("Gelu", {x}) : Value();
  const double slope = std::sqrt(2 / std::numbers::pi);
  return is_near(*inner, {0, slope, 0, slope * 0.044715}) ? add_op("GeluTanh", {x}) : Value();
}

struct TrailingMean {
  Value x;
  int64_t first_axis = 0;

  bool operator==(const TrailingMean&) const = default;
};

/// If `value` is a mean over the last axes that keeps them.
std::optional<TrailingMean> as_trailing_mean(const Value& value) {
  const Node node = made_by(value, "Reduce");
  if (!node || node.attributes().text("kind") != "mean" || !node.attributes().integer("keep_axes")) return std::nullopt;
  if (!node.input(0).has_shape() || !node.input(1) || !node.input(1).constant()) return std::nullopt;
  const std::vector<bool> reduced = reduced_axes(rank_of(node.input(0).shape()), node.input(1).constant());
  const auto first = std::find(reduced.begin(), reduced.end(), true);
  if (first == reduced.end() || std::find(first, reduced.end(), false) != reduced.end()) return std::nullopt;
  return TrailingMean{node.input(0), first - reduced.begin()};
}

/// `centred / deviation`, if that normalises a tensor.
Value as_layer_norm(const Value& centred, const Value& deviation) {
  const Node difference = made_by(centred, "Sub");
  const Node root = made_by(deviation, "Sqrt");
  const Node sum = root ? made_by(root.input(0), "Add") : Node();
  const auto operands = difference && sum ? split_constant(sum) : std::nullopt;
  if (!operands) return {};
  const auto epsilon = scalar_value(operands->constant);
  const auto variance = as_trailing_mean(operands->x);
  if (!epsilon || !variance) return {};
  const Value x = difference.input(0);
  const Node square = made_by(variance->x, "Mul");
  if (!square || square.input(0) != centred || square.input(1) != centred) return {};
  if (as_trailing_mean(difference.input(1)) != TrailingMean{x, variance->first_axis}) return {};
  return add_op("LayerNorm", {x}, {{"axis", variance->first_axis - rank_of(x.shape())}, {"epsilon", *epsilon}});
}

struct AxisReduction {
  Value x;
  int64_t axis = 0;

  bool operator==(const AxisReduction&) const = default;
};

/// If `value` is that kind of reduction over one axis, and keeps it.
std::optional<AxisReduction> as_axis_reduction(const Value& value, std::string_view kind) {
  const Node node = made_by(value, "Reduce");
  if (!node || node.attributes().text("kind") != kind || !node.attributes().integer("keep_axes")) return std::nullopt;
  const std::optional<double> axis = node.input(1) ? scalar_value(node.input(1)) : std::nullopt;
  if (!axis || !node.input(0).has_shape()) return std::nullopt;
  return AxisReduction{node.input(0), normalize_axis(static_cast<int64_t>(*axis), rank_of(node.input(0).shape()))};
}

}  // namespace

Value recognize_gated_activation(const Node& node) {
  if ((node.op() != "Mul" && node.op() != "Div") || node.output().dtype() != DType::float32) return {};
  std::vector<Value> terms;
  collect_terms(node.output(), 3, terms);
  for (const Value& term : terms) {
    const Node gate = term.producer();
    if (!gate || (gate.op() != "Erf" && gate.op() != "Tanh" && gate.op() != "Clip")) continue;
    std::vector<Value> arguments;
    collect_terms(gate.input(0), 2, arguments);
    for (const Value& x : arguments) {
      if (Value activation = as_activation(node.output(), x, gate)) return activation;
    }
  }
  return {};
}

Value recognize_layer_norm(const Node& node) {
  if (node.output().dtype() != DType::float32) return {};
  if (node.op() == "Div") return as_layer_norm(node.input(0), node.input(1));
  if (node.op() != "Mul") return {};
  for (const size_t side : {0, 1}) {
    const Node inverse = made_by(node.input(side), "Reciprocal");
    if (inverse) return as_layer_norm(node.input(1 - side), inverse.input(0));
  }
  return {};
}

Value recognize_softmax(const Node& node) {
  const Node logarithm = node.op() == "Sub" ? made_by(node.input(1), "Log") : Node();
  if (!logarithm && node.op() != "Div") return {};
  const auto sum = as_axis_reduction(logarithm ? logarithm.input(0) : node.input(1), "sum");
  const Node power = sum ? made_by(sum->x, "Exp") : Node();
  const Node shift = power ? made_by(power.input(0), "Sub") : Node();
  if (!sum || !shift || node.input(0) != (logarithm ? shift : power).output()) return {};
  if (as_axis_reduction(shift.input(1), "max") != AxisReduction{shift.input(0), sum->axis}) return {};
  return add_op("Softmax", {shift.input(0)}, {{"axis", sum->axis}, {"log", logarithm ? 1 : 0}});
}

}  // namespace ingot
