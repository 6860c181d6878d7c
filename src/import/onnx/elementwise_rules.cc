// Arithmetic, comparisons, activations and casts.
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

/// An operator that has the canonical one's name and meaning.
Value as_it_is(Call& call) { return add_op(find_op(call.op())->id, call.inputs()); }

Value fold_inputs(Call& call, Op op) {
  Value result = call.input();
  for (const Value& next : call.inputs(1)) result = add_op(op, {result, next});
  return result;
}

Value lower_pow(Call& call) {
  const Value base = call.input(0);
  const Value exponent = call.input(1);
  const DType dtype = is_integer(base.dtype()) && is_float(exponent.dtype()) ? DType::float64 : base.dtype();
  return as_type(add_op(Op::Pow, {as_type(base, dtype), as_type(exponent, dtype)}), base.dtype());
}

Value lower_clip(Call& call) {
  Value x = call.input();
  if (call.opset() < 11) return clip(x, call.real("min", -kInfinity), call.real("max", kInfinity));
  const Value low = call.optional(1);
  const Value high = call.optional(2);
  const std::optional<double> least = low ? scalar_value(low) : -kInfinity;
  const std::optional<double> most = high ? scalar_value(high) : kInfinity;
  if (least && most && *least <= *most && is_float(x.dtype())) return clip(x, *least, *most);
  if (low) x = maximum(x, as_scalar(low));
  return high ? minimum(x, as_scalar(high)) : x;
}

Value lower_prelu(Call& call) {
  const Value x = call.input(0);
  const Value slope = call.input(1);
  const bool by_channel = call.opset() < 7 && rank_of(slope) == 1 && rank_of(x) > 2;
  return add_op(Op::PRelu, {x, by_channel ? along_axis(slope, x, 1) : slope});
}

Value elu(const Value& x, double alpha) { return add_op(Op::Elu, {x}, {{attr::alpha, alpha}}); }

Value hard_sigmoid(const Value& x, double alpha, double beta) {
  return add_op(Op::HardSigmoid, {x}, {{attr::alpha, alpha}, {attr::beta, beta}});
}

Value swish(const Value& x, double alpha) { return x * sigmoid(scaled(x, alpha)); }

Value lower_celu(Call& call) {
  const double alpha = call.real("alpha", 1);
  const Value x = call.input();
  const Value exponent = -magnitude(x) / alpha;
  return where(less(x, scalar_like(x, 0)), alpha > 0 ? elu(exponent, alpha) : (exp(exponent) - 1) * alpha, x);
}

Value lower_shrink(Call& call) {
  const Value x = as_type(call.input(), is_float(call.input().dtype()) ? call.input().dtype() : DType::float64);
  const double bias = call.real("bias", 0);
  const double bound = call.real("lambd", 0.5);
  const Value above = keep_where(less(scalar_like(x, bound), x), x - bias);
  return as_type(where(with_scalar(Op::Less, x, -bound), x + bias, above), call.input().dtype());
}

Value lower_is_inf(Call& call) {
  const Value x = call.input();
  if (call.flag("detect_positive", true) && call.flag("detect_negative", true))
    return with_scalar(Op::Equal, magnitude(x), kInfinity);
  const auto is = [&](std::string_view attribute, double infinity) {
    return with_scalar(Op::Equal, x, call.flag(attribute, true) ? infinity : std::nan(""));
  };
  return add_op(Op::Or, {is("detect_positive", kInfinity), is("detect_negative", -kInfinity)});
}

// Near zero, x / log(u) cancels the error of having rounded u = exp(x), and x / (u - 1) that of u = 1 + x.

Value lower_expm1(Call& call) {
  const Value x = call.input();
  const Value u = exp(x);
  const Value near_zero = where(with_scalar(Op::Equal, u, 1), x, (u - 1) * (x / log(u)));
  return where(with_scalar(Op::Less, magnitude(x), 0.5), near_zero, u - 1);
}

Value lower_log1p(Call& call) {
  const Value x = call.input();
  const Value u = x + 1;
  const Value near_zero = where(with_scalar(Op::Equal, u, 1), x, log(u) * (x / (u - 1)));
  return where(with_scalar(Op::Less, magnitude(x), 0.5), near_zero, log(u));
}

Items cast_input(Call& call, const ElementType& type) {
  call.ignore({"round_mode"});  // It concerns only float8e8m0.
  const bool saturate = call.flag("saturate", true);
  if (&call.input_type(0) == &type) return {{call.input(), &type}};
  return {convert_to(call.input(), type, saturate)};
}

Items lower_bit_cast(Call& call) {
  const ElementType& from = call.input_type(0);
  const ElementType& to = element_type(call.integer("to"));
  INGOT_CHECK(!from.is_packed() && !to.is_packed(), unsupported, "types of under 8 bits are unsupported");
  const Value bits =
      add_op(Op::BitCast, {as_type(call.input(), from.dtype.value())}, {{attr::to, std::string(to.name)}});
  return {{as_type(bits, to.working_dtype()), &to}};
}

Items lower_dropout(Call& call) {
  call.ignore({"ratio", "seed", "is_test"});
  const Value x = call.input();
  const bool drops_none =
      !call.optional(2) || scalar_value(call.input(2)) == 0.0 || scalar_value(call.optional(1)) == 0.0;
  INGOT_CHECK(drops_none, unsupported, "training mode is unsupported; export the model for inference");
  if (!call.wants(1)) return {x};
  return {x, expand_to(as_type(scalar_like(x, 1), call.opset() < 10 ? x.dtype() : DType::boolean), {shape_of(x)})};
}

}  // namespace

Value chosen_gelu(Call& call, const Value& x) {
  return add_op(call.choice("approximate", {"none", "tanh"}) == "tanh" ? Op::GeluTanh : Op::Gelu, {x});
}

Item convert_to(const Value& x, const ElementType& type, bool saturate) {
  if (type.small_float) return {type.small_float->nearest(as_type(x, DType::float32), saturate), &type};
  if (type.is_packed()) {
    const double lowest = type.dtype == DType::int8 ? -(1 << (type.bits - 1)) : 0;
    return {
        cast(with_scalar(Op::Mod, as_type(x, DType::int64) - lowest, 1 << type.bits) + lowest, type.working_dtype()),
        &type};
  }
  return {as_type(as_type(x, type.dtype.value()), type.working_dtype()), &type};
}

Rules elementwise_rules() {
  Rules rules = {
      {"Sum", [](Call& c) { return fold_inputs(c, Op::Add); }},
      {"Mean", [](Call& c) { return fold_inputs(c, Op::Add) / static_cast<double>(c.input_count()); }},
      {"Min", [](Call& c) { return fold_inputs(c, Op::Min); }},
      {"Max", [](Call& c) { return fold_inputs(c, Op::Max); }},
      {"Pow", lower_pow},
      {"Mod", [](Call& c) { return add_op(c.flag("fmod") ? Op::FMod : Op::Mod, c.inputs()); }},
      {"Greater", [](Call& c) { return less(c.input(1), c.input(0)); }},
      {"GreaterOrEqual", [](Call& c) { return at_most(c.input(1), c.input(0)); }},
      {"BitwiseAnd", [](Call& c) { return add_op(Op::And, c.inputs()); }},
      {"BitwiseOr", [](Call& c) { return add_op(Op::Or, c.inputs()); }},
      {"BitwiseXor", [](Call& c) { return add_op(Op::Xor, c.inputs()); }},
      {"BitwiseNot", [](Call& c) { return add_op(Op::BitNot, c.inputs()); }},
      {"BitShift",
       [](Call& c) {
         return add_op(c.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? Op::ShiftLeft : Op::ShiftRight, c.inputs());
       }},
      {"IsInf", lower_is_inf},
      {"Expm1", lower_expm1},
      {"Log1p", lower_log1p},
      {"Clip", lower_clip},
      {"PRelu", lower_prelu},
      {"LeakyRelu", [](Call& c) { return leaky_relu(c.input(), c.real("alpha", 0.01)); }},
      {"Elu", [](Call& c) { return elu(c.input(), c.real("alpha", 1)); }},
      {"Selu", [](Call& c) { return selu(c.input(), c.real("alpha", kSeluAlpha), c.real("gamma", kSeluGamma)); }},
      {"Celu", lower_celu},
      {"HardSigmoid", [](Call& c) { return hard_sigmoid(c.input(), c.real("alpha", 0.2), c.real("beta", 0.5)); }},
      {"HardSwish", [](Call& c) { return hard_swish(c.input()); }},
      {"Swish", [](Call& c) { return swish(c.input(), c.real("alpha", 1)); }},
      {"SwiGLU", [](Call& c) { return swish(c.input(0), c.real("alpha", 1)) * c.input(1); }},
      {"Gelu", [](Call& c) { return chosen_gelu(c, c.input()); }},
      {"GeGLU", [](Call& c) { return chosen_gelu(c, c.input(0)) * c.input(1); }},
      {"Mish", [](Call& c) { return c.input() * tanh(add_op(Op::Softplus, {c.input()})); }},
      {"Softsign", [](Call& c) { return softsign(c.input()); }},
      {"ThresholdedRelu", [](Call& c) { return above_or_zero(c.input(), c.real("alpha", 1)); }},
      {"Shrink", lower_shrink},
      {"Cast", [](Call& c) { return cast_input(c, element_type(c.integer("to"))); }},
      {"CastLike", [](Call& c) { return cast_input(c, c.input_type(1)); }},
      {"BitCast", lower_bit_cast},
      {"Identity", [](Call& c) { return Items{c.item(0)}; }},
      {"Dropout", lower_dropout},
      {"ai.onnx.ml.Binarizer",
       [](Call& c) {
         return cast(less(scalar_like(c.input(), c.real("threshold", 0)), c.input()), c.input().dtype());
       }},
      {"com.microsoft.Gelu", [](Call& c) { return gelu(c.input()); }},
      {"com.microsoft.BiasGelu", [](Call& c) { return gelu(c.input(0) + c.input(1)); }},
      {"com.microsoft.FastGelu", [](Call& c) { return add_op(Op::GeluTanh, {plus(c.input(), c.optional(1))}); }},
      {"com.microsoft.QuickGelu", [](Call& c) { return swish(c.input(), c.real("alpha", 1.702)); }},
  };
  for (const Op op :
       {Op::Abs,      Op::Neg,  Op::Sign,        Op::Floor, Op::Ceil,  Op::Round, Op::Sqrt, Op::Reciprocal,
        Op::Exp,      Op::Log,  Op::Sin,         Op::Cos,   Op::Tan,   Op::Asin,  Op::Acos, Op::Atan,
        Op::Sinh,     Op::Cosh, Op::Tanh,        Op::Asinh, Op::Acosh, Op::Atanh, Op::Erf,  Op::Sigmoid,
        Op::Softplus, Op::Relu, Op::Not,         Op::IsNaN, Op::Add,   Op::Sub,   Op::Mul,  Op::Div,
        Op::Equal,    Op::Less, Op::LessOrEqual, Op::And,   Op::Or,    Op::Xor,   Op::Where}) {
    rules.emplace_back(definition(op).name.c_str(), as_it_is);
  }
  return rules;
}

}  // namespace ingot::onnx
