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
  return node && (op_of(node) == Op::Add || op_of(node) == Op::Sub || op_of(node) == Op::Mul || op_of(node) == Op::Div);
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
  if (op_of(node) == Op::Mul) return product(*a, *b);
  if (op_of(node) == Op::Div) return scalar_value(node.input(1)) ? product(*a, {1 / (*b)[0]}) : std::nullopt;
  for (size_t i = 0; i < a->size(); ++i) {
    if ((*a)[i] != 0 && (*b)[i] != 0) return std::nullopt;  // like terms may cancel, and hide a rounding
    (*a)[i] += op_of(node) == Op::Add ? (*b)[i] : -(*b)[i];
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

  if (op_of(gate) == Op::Clip) {
    const double top = attr::max(gate);
    const auto [shift, slope] = std::pair((*inner)[0], (*inner)[1]);
    if (attr::min(gate) != 0 || !(top > 0) || std::isinf(top) || *inner != Polynomial{shift, slope}) {
      return {};
    }
    if (std::abs(shift) > top) return {};  // x * alpha + beta would cancel
    const bool times_x = is_near(*outer, {0, 0, 0, 0, 0, 1 / top});
    if (!times_x && !is_near(*outer, {0, 0, 0, 0, 1 / top})) return {};
    const Value sigmoid = add_op(Op::HardSigmoid, {x}, {{attr::alpha, slope / top}, {attr::beta, shift / top}});
    return times_x ? add_op(Op::Mul, {x, sigmoid}) : sigmoid;
  }

  if (!is_near(*outer, {0, 0.5, 0, 0, 0, 0.5})) return {};
  if (op_of(gate) == Op::Erf) return is_near(*inner, {0, 1 / std::numbers::sqrt2}) ? add_op(Op::Gelu, {x}) : Value();
  const double slope = std::sqrt(2 / std::numbers::pi);
  return is_near(*inner, {0, slope, 0, slope * 0.044715}) ? add_op(Op::GeluTanh, {x}) : Value();
}

struct AxisReduction {
  Value x;
  int64_t axis = 0;

  bool operator==(const AxisReduction&) const = default;
};

/// If `value` is that kind of reduction over one axis, and keeps it.
std::optional<AxisReduction> as_axis_reduction(const Value& value, std::string_view kind) {
  const Node node = made_by(value, Op::Reduce);
  if (!node || attr::kind(node) != kind || !attr::keep_axes(node)) return std::nullopt;
  const std::optional<double> axis = node.input(1) ? scalar_value(node.input(1)) : std::nullopt;
  if (!axis || !node.input(0).has_shape()) return std::nullopt;
  return AxisReduction{node.input(0), normalize_axis(static_cast<int64_t>(*axis), rank_of(node.input(0).shape()))};
}

}  // namespace

Value recognize_gated_activation(const Node& node) {
  if ((op_of(node) != Op::Mul && op_of(node) != Op::Div) || node.output().dtype() != DType::float32) return {};
  std::vector<Value> terms;
  collect_terms(node.output(), 3, terms);
  for (const Value& term : terms) {
    const Node gate = term.producer();
    if (!gate || (op_of(gate) != Op::Erf && op_of(gate) != Op::Tanh && op_of(gate) != Op::Clip)) continue;
    std::vector<Value> arguments;
    collect_terms(gate.input(0), 2, arguments);
    for (const Value& x : arguments) {
      if (Value activation = as_activation(node.output(), x, gate)) return activation;
    }
  }
  return {};
}

Value recognize_softmax(const Node& node) {
  const Node logarithm = op_of(node) == Op::Sub ? made_by(node.input(1), Op::Log) : Node();
  if (!logarithm && op_of(node) != Op::Div) return {};
  const auto sum = as_axis_reduction(logarithm ? logarithm.input(0) : node.input(1), "sum");
  const Node power = sum ? made_by(sum->x, Op::Exp) : Node();
  const Node shift = power ? made_by(power.input(0), Op::Sub) : Node();
  if (!sum || !shift || node.input(0) != (logarithm ? shift : power).output()) return {};
  if (as_axis_reduction(shift.input(1), "max") != AxisReduction{shift.input(0), sum->axis}) return {};
  return add_op(Op::Softmax, {shift.input(0)}, {{attr::axis, sum->axis}, {attr::log, logarithm ? 1 : 0}});
}

}  // namespace ingot
