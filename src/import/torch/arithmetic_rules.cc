// Elementwise operators, reductions, and arithmetic on symbolic sizes.
#include <cmath>

#include "import/torch/call.h"

namespace ingot::torch {
namespace {

Value promoted_self(Call& call) { return call.promoted(call.first()); }

template <Op kOp>
Value unary(Call& call) {
  return add_op(kOp, {promoted_self(call)});
}

template <Op kOp>
Value binary(Call& call) {
  return add_op(kOp, {promoted_self(call), call.promoted(call.name_at(1))});
}

template <Op kOp>
Value to_whole(Call& call) {
  const Value x = call.self();
  return is_float(x.dtype()) ? add_op(kOp, {x}) : x;
}

Value truncated(const Value& x) {
  return is_float(x.dtype()) ? where(less(x, scalar_like(x, 0)), add_op(Op::Ceil, {x}), add_op(Op::Floor, {x})) : x;
}

/// Both operands, in the type that PyTorch compares them in: the higher kind wins, and within a kind, tensors with
/// axes.
Values common_operands(Call& call) {
  const Value a = call.operand(call.name_at(0));
  const Value b = call.operand(call.name_at(1));
  const auto weight = [&](const Value& x, size_t position) {
    const int kind = is_float(x.dtype()) ? 2 : is_integer(x.dtype()) ? 1 : 0;
    return std::tuple(kind, call.is_tensor(call.name_at(position)), !x.has_shape() || rank_of(x) > 0,
                      size_of(x.dtype()));
  };
  DType dtype = weight(a, 0) < weight(b, 1) ? b.dtype() : a.dtype();
  if (is_integer(a.dtype()) && is_integer(b.dtype()) && a.dtype() != b.dtype()) dtype = DType::int64;
  if (dtype == DType::float64 && !call.is_tensor(call.name_at(1)) && a.dtype() != dtype) dtype = DType::float32;
  return {as_type(a, dtype), as_type(b, dtype)};
}

template <Op kOp, bool kSwapped = false>
Value comparison(Call& call) {
  const Values x = common_operands(call);
  return add_op(kOp, {x[kSwapped ? 1 : 0], x[kSwapped ? 0 : 1]});
}

Value scaled_other(Call& call) { return scaled(call.promoted("other"), call.real("alpha", 1)); }

Value add_rule(Call& call) {
  return add_op(call.result_type() == DType::boolean ? Op::Or : Op::Add, {promoted_self(call), scaled_other(call)});
}

Value multiply_rule(Call& call) {
  return call.result_type() == DType::boolean ? binary<Op::And>(call) : binary<Op::Mul>(call);
}

Value divide_rule(Call& call) {
  const std::string rounding = call.text("rounding_mode", "");
  if (rounding == "floor") return floor_divide(promoted_self(call), call.promoted("other"));
  return rounding.empty() ? binary<Op::Div>(call) : truncated(binary<Op::Div>(call));
}

Value power_rule(Call& call) {
  const Value x = promoted_self(call);
  const Value exponent = call.promoted("exponent");
  const auto known = call.is_tensor("exponent") ? std::nullopt : scalar_value(exponent);
  return known == 2.0 ? x * x : known == 0.5 ? sqrt(x) : add_op(Op::Pow, {x, exponent});
}

Value clamp_rule(Call& call) {
  Value x = promoted_self(call);
  const auto is_fixed = [&](const char* name) {
    return !call.has(name) || (!call.is_tensor(name) && call.operand(name).constant());
  };
  if (is_float(x.dtype()) && is_fixed("min") && is_fixed("max"))
    return clip(x, call.real("min", -kInfinity), call.real("max", kInfinity));
  if (call.has("min")) x = maximum(x, call.promoted("min"));
  return call.has("max") ? minimum(x, call.promoted("max")) : x;
}

Value elu_rule(Call& call) {
  const Value x = call.self();
  INGOT_CHECK(call.real("input_scale", 1) == 1, unsupported, "input_scale is unsupported");
  return scaled(add_op(Op::Elu, {x}, {{attr::alpha, call.real("alpha", 1)}}), call.real("scale", 1));
}

Value softplus_rule(Call& call) {
  const Value x = call.self();
  const double beta = call.real("beta", 1);
  const double threshold = call.real("threshold", 20);
  const Value y = scaled(add_op(Op::Softplus, {scaled(x, beta)}), 1 / beta);
  return threshold >= 20 ? y : where(less(scalar_like(x, threshold), scaled(x, beta)), x, y);
}

Value glu_rule(Call& call) {
  const Value x = call.self();
  const int64_t axis = call.integer("dim", -1);
  const Values halves = split_axis(x, axis, 2, [&](int64_t) { return size_at(x, axis) / 2; });
  return halves[0] * sigmoid(halves[1]);
}

Value prelu_rule(Call& call) {
  const Value x = call.self();
  const Value slope = call.tensor("weight");
  return rank_of(x) < 2 || rank_of(slope) != 1 ? add_op(Op::PRelu, {x, slope}) : per_channel(Op::PRelu, x, slope);
}

Value nan_to_num_rule(Call& call) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  Value x = call.self();
  if (!is_float(x.dtype())) return x;
  x = where(add_op(Op::IsNaN, {x}), scalar_like(x, call.real("nan", 0)), x);
  x = where(with_scalar(Op::Equal, x, kInfinity), scalar_like(x, call.real("posinf", kLargest)), x);
  return where(with_scalar(Op::Equal, x, -kInfinity), scalar_like(x, call.real("neginf", -kLargest)), x);
}

Ints reduced_axes(Call& call) {
  const Ints axes = call.integers("dim");
  return axes.empty() || rank_of(call.self()) == 0 ? axes_from(call.self(), 0) : axes;
}

Value reduced(Call& call, const Value& x, Reduction kind) {
  const bool keep_axes = call.flag("keepdim");
  const Ints axes = reduced_axes(call);
  return axes.empty() ? x : reduce(x, kind, axes, keep_axes);
}

template <Reduction kKind>
Value reduction(Call& call) {
  return reduced(call, promoted_self(call), kKind);
}

template <bool kLargest>
Value extreme_index(Call& call) {
  const Value x = call.has("dim") ? call.self() : as_vector(call.self());
  INGOT_CHECK(call.has("dim") || !call.flag("keepdim"), unsupported, "keepdim needs dim");
  return add_op(
      Op::ArgMax, {x},
      {{attr::axis, call.integer("dim", 0)}, {attr::keep_axes, call.flag("keepdim")}, {attr::largest, kLargest}});
}

template <bool kLargest>
Values extreme(Call& call) {
  if (call.has("other")) return {binary < kLargest ? Op::Max : Op::Min > (call)};
  return {reduction < kLargest ? Reduction::max : Reduction::min > (call),
          call.has("dim") ? extreme_index<kLargest>(call) : Value()};
}

Values variance_and_mean(Call& call) {
  const Value x = call.self();
  const Moments moments(x, reduced_axes(call));
  Value count = scalar_like(x, 1);
  for (const int64_t axis : reduced_axes(call)) count = count * as_type(as_scalar(size_at(x, axis)), x.dtype());
  const double correction = call.real("correction", call.flag("unbiased", true));
  const Value variance = correction == 0 ? moments.variance : moments.variance * (count / (count - correction));
  if (call.flag("keepdim")) return {variance, moments.mean};
  return {squeeze(variance, reduced_axes(call)), squeeze(moments.mean, reduced_axes(call))};
}

Value vector_norm(Call& call, const char* order) {
  const double p = call.real(order, 2);
  const Value x = promoted_self(call);
  if (p == 2) return sqrt(reduced(call, x * x, Reduction::sum));
  if (p == 1 || p == kInfinity) return reduced(call, magnitude(x), p == 1 ? Reduction::sum : Reduction::max);
  INGOT_CHECK(p > 0, unsupported, "only norms of a positive order are supported");
  return with_scalar(Op::Pow, reduced(call, with_scalar(Op::Pow, magnitude(x), p), Reduction::sum), 1 / p);
}

template <bool kLogarithm>
Value softmax_rule(Call& call) {
  call.ignore({"half_to_float"});
  return add_op(Op::Softmax, {promoted_self(call)}, {{attr::axis, call.integer("dim")}, {attr::log, kLogarithm}});
}

/// Python's operators on sizes, which are int64, or float64 after a true division.
template <Value (*kApply)(const Value&, const Value&), bool kReal = false>
Value on_numbers(Call& call) {
  const Value a = call.operand(call.name_at(0));
  const Value b = call.operand(call.name_at(1));
  const DType dtype = kReal || is_float(a.dtype()) || is_float(b.dtype()) ? DType::float64 : DType::int64;
  return kApply(as_vector(as_type(a, dtype)), as_vector(as_type(b, dtype)));
}

template <Op kOp>
Value applied(const Value& a, const Value& b) {
  return add_op(kOp, {a, b});
}

template <Op kOp>
Value whole_number(Call& call) {
  return as_vector(cast(add_op(kOp, {call.operand(call.first(), DType::float64)}), DType::int64));
}

}  // namespace

Rules arithmetic_rules() {
  return {
      {"abs", unary<Op::Abs>},
      {"acos", unary<Op::Acos>},
      {"acosh", unary<Op::Acosh>},
      {"asin", unary<Op::Asin>},
      {"asinh", unary<Op::Asinh>},
      {"atan", unary<Op::Atan>},
      {"atanh", unary<Op::Atanh>},
      {"cos", unary<Op::Cos>},
      {"cosh", unary<Op::Cosh>},
      {"erf", unary<Op::Erf>},
      {"exp", unary<Op::Exp>},
      {"log", unary<Op::Log>},
      {"neg", unary<Op::Neg>},
      {"reciprocal", unary<Op::Reciprocal>},
      {"relu", unary<Op::Relu>},
      {"sigmoid", unary<Op::Sigmoid>},
      {"sign", unary<Op::Sign>},
      {"sin", unary<Op::Sin>},
      {"sinh", unary<Op::Sinh>},
      {"sqrt", unary<Op::Sqrt>},
      {"tan", unary<Op::Tan>},
      {"tanh", unary<Op::Tanh>},
      {"true_divide", binary<Op::Div>},
      {"maximum", binary<Op::Max>},
      {"minimum", binary<Op::Min>},
      {"remainder", binary<Op::Mod>},
      {"fmod", binary<Op::FMod>},
      {"bitwise_and", binary<Op::And>},
      {"bitwise_or", binary<Op::Or>},
      {"bitwise_xor", binary<Op::Xor>},
      {"logical_and", binary<Op::And>},
      {"logical_or", binary<Op::Or>},
      {"logical_xor", binary<Op::Xor>},
      {"__and__", binary<Op::And>},
      {"__or__", binary<Op::Or>},
      {"__xor__", binary<Op::Xor>},
      {"add", add_rule},
      {"sub", [](Call& c) { return promoted_self(c) - scaled_other(c); }},
      {"rsub", [](Call& c) { return c.promoted("other") - scaled(promoted_self(c), c.real("alpha", 1)); }},
      {"mul", multiply_rule},
      {"div", divide_rule},
      {"floor_divide", [](Call& c) { return floor_divide(promoted_self(c), c.promoted("other")); }},
      {"addcmul",
       [](Call& c) {
         return promoted_self(c) + scaled(c.promoted("tensor1") * c.promoted("tensor2"), c.real("value", 1));
       }},
      {"pow", power_rule},
      {"square", [](Call& c) { return promoted_self(c) * promoted_self(c); }},
      {"rsqrt", [](Call& c) { return 1 / sqrt(promoted_self(c)); }},
      {"log2", [](Call& c) { return log(promoted_self(c)) / std::log(2.0); }},
      {"log10", [](Call& c) { return log(promoted_self(c)) / std::log(10.0); }},
      {"floor", to_whole<Op::Floor>},
      {"ceil", to_whole<Op::Ceil>},
      {"round", to_whole<Op::Round>},
      {"trunc", [](Call& c) { return truncated(c.self()); }},
      {"logical_not", unary<Op::Not>},
      {"bitwise_not",
       [](Call& c) { return c.result_type() == DType::boolean ? unary<Op::Not>(c) : unary<Op::BitNot>(c); }},
      {"isnan", [](Call& c) { return add_op(Op::Not, {equal(c.self(), c.self())}); }},
      {"isinf",
       [](Call& c) { return with_scalar(Op::Equal, magnitude(c.operand(c.first(), DType::float32)), kInfinity); }},
      {"nan_to_num", nan_to_num_rule},
      {"eq", comparison<Op::Equal>},
      {"ne", [](Call& c) { return add_op(Op::Not, {comparison<Op::Equal>(c)}); }},
      {"lt", comparison<Op::Less>},
      {"le", comparison<Op::LessOrEqual>},
      {"gt", comparison<Op::Less, true>},
      {"ge", comparison<Op::LessOrEqual, true>},
      {"where", [](Call& c) { return where(c.tensor("condition"), c.promoted("self"), c.promoted("other")); }},
      {"masked_fill", [](Call& c) { return where(c.tensor("mask"), c.promoted("value"), c.self()); }},
      {"clamp", clamp_rule},
      {"clip", clamp_rule},
      {"clamp_min", clamp_rule},
      {"clamp_max", clamp_rule},
      {"hardtanh", [](Call& c) { return clip(c.self(), c.real("min_val", -1), c.real("max_val", 1)); }},
      {"relu6", [](Call& c) { return clip(c.self(), 0, 6); }},
      {"leaky_relu", [](Call& c) { return leaky_relu(c.self(), c.real("negative_slope", 0.01)); }},
      {"prelu", prelu_rule},
      {"elu", elu_rule},
      {"selu", [](Call& c) { return selu(c.self()); }},
      {"gelu",
       [](Call& c) { return add_op(c.text("approximate", "none") == "tanh" ? Op::GeluTanh : Op::Gelu, {c.self()}); }},
      {"silu", [](Call& c) { return c.self() * sigmoid(c.self()); }},
      {"mish", [](Call& c) { return c.self() * tanh(add_op(Op::Softplus, {c.self()})); }},
      {"glu", glu_rule},
      {"softplus", softplus_rule},
      {"log_sigmoid", [](Call& c) { return -add_op(Op::Softplus, {-c.self()}); }},
      {"hardswish", [](Call& c) { return hard_swish(c.self()); }},
      {"hardsigmoid",
       [](Call& c) {
         return add_op(Op::HardSigmoid, {c.self()}, {{attr::alpha, 1.0 / 6}, {attr::beta, 0.5}});
       }},
      {"softmax", softmax_rule<false>},
      {"_softmax", softmax_rule<false>},
      {"log_softmax", softmax_rule<true>},
      {"_log_softmax", softmax_rule<true>},
      {"sum", reduction<Reduction::sum>},
      {"mean", reduction<Reduction::mean>},
      {"prod", reduction<Reduction::product>},
      {"amax", reduction<Reduction::max>},
      {"amin", reduction<Reduction::min>},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"argmax", extreme_index<true>},
      {"argmin", extreme_index<false>},
      {"any", [](Call& c) { return any_or_all(c.self(), false, reduced_axes(c), c.flag("keepdim")); }},
      {"all", [](Call& c) { return any_or_all(c.self(), true, reduced_axes(c), c.flag("keepdim")); }},
      {"var", variance_and_mean},
      {"var_mean", variance_and_mean},
      {"std", [](Call& c) { return sqrt(variance_and_mean(c)[0]); }},
      {"linalg_vector_norm", [](Call& c) { return vector_norm(c, "ord"); }},
      {"norm", [](Call& c) { return vector_norm(c, "p"); }},
      {"cumsum",
       [](Call& c) {
         return add_op(Op::CumSum, {promoted_self(c), index_like(c.self(), c.integer("dim"))});
       }},
      {"_operator.add", on_numbers<applied<Op::Add>>},
      {"_operator.sub", on_numbers<applied<Op::Sub>>},
      {"_operator.mul", on_numbers<applied<Op::Mul>>},
      {"_operator.mod", on_numbers<applied<Op::Mod>>},
      {"_operator.pow", on_numbers<applied<Op::Pow>>},
      {"_operator.truediv", on_numbers<applied<Op::Div>, true>},
      {"_operator.floordiv", on_numbers<floor_divide>},
      {"_operator.neg", [](Call& c) { return -as_vector(c.operand(c.first())); }},
      {"torch.sym_max", on_numbers<applied<Op::Max>>},
      {"torch.sym_min", on_numbers<applied<Op::Min>>},
      {"torch.sym_float", [](Call& c) { return as_vector(c.operand(c.first(), DType::float64)); }},
      {"math.trunc", [](Call& c) { return as_vector(c.operand(c.first(), DType::int64)); }},
      {"math.floor", whole_number<Op::Floor>},
      {"math.ceil", whole_number<Op::Ceil>},
  };
}

}  // namespace ingot::torch
