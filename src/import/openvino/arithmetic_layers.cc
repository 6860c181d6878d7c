// Elementwise layers, quantisation and reductions.
#include <cmath>

#include "base/error.h"
#include "import/openvino/layer.h"

namespace ingot::openvino {
namespace {

template <Op kOp>
Value plain(Layer& layer) {
  layer.expect("auto_broadcast", {"numpy", "none"});
  layer.input();
  return add_op(kOp, layer.inputs());
}

template <Op kOp>
Value swapped(Layer& layer) {
  layer.expect("auto_broadcast", {"numpy", "none"});
  return add_op(kOp, {layer.input(1), layer.input(0)});
}

Value divide(Layer& layer) {
  const bool floors = layer.flag("m_pythondiv", true) && is_integer(layer.input().dtype());
  const Value quotient = plain<Op::Div>(layer);
  return floors ? floor_divide(layer.input(0), layer.input(1)) : quotient;
}

/// The axis of `x` along which `parameter` varies: 0 for a single number, and nothing if it is no constant or has
/// several.
std::optional<int64_t> varying_axis(const Value& parameter, const Value& x) {
  if (!parameter.constant() || !x.has_shape() || rank_of(parameter) > rank_of(x)) return std::nullopt;
  const int64_t count = parameter.constant().size();
  if (count == 1) return 0;
  const auto found = std::ranges::find(parameter.shape(), count);
  const int64_t axis = rank_of(x) - (parameter.shape().end() - found);
  return axis < rank_of(x) && x.shape()[axis] == count ? std::optional(axis) : std::nullopt;
}

Tensor per_axis(const Tensor& values) { return values.reshaped(values.size() == 1 ? Shape{} : Shape{values.size()}); }

/// The 8-bit constant that `x` is a conversion of, if it is one.
Value bytes_behind(const Value& x) {
  const Node node = x.producer();
  return node && op_of(node) == Op::Cast && x.dtype() == DType::float32 && is_8bit(node.input(0).dtype()) &&
                 node.input(0).constant()
             ? node.input(0)
             : Value();
}

/// Compressed weights are a conversion, perhaps less a zero point, times a scale.
Value multiply(Layer& layer) {
  layer.expect("auto_broadcast", {"numpy", "none"});
  const Value x = layer.input(0);
  const Value scale = layer.input(1);
  const Node shift = x.producer() && op_of(x.producer()) == Op::Sub ? x.producer() : Node();
  const Value bytes = bytes_behind(shift ? shift.input(0) : x);
  const Value zero = shift ? bytes_behind(shift.input(1)) : Value();
  const auto axis = varying_axis(scale, x);
  if (!bytes || !axis || bytes.shape() != x.shape() ||
      (shift && !(zero && zero.dtype() == bytes.dtype() && zero.shape() == scale.shape())))
    return x * scale;
  const Tensor scales = per_axis(scale.constant());
  return dequantize(bytes, scales, zero ? per_axis(zero.constant()) : Tensor(bytes.dtype(), scales.shape()), *axis);
}

/// Quantize and Dequantize, if the levels are those of 8 bits with 0 among them.
Value as_bytes_and_back(const Value& x, const Values& bounds) {
  const auto axis = varying_axis(bounds[0], x);
  const auto is_like_first = [&](const Value& bound) { return bound.constant() && bound.shape() == bounds[0].shape(); };
  if (!axis || x.dtype() != DType::float32 || !std::ranges::all_of(bounds, is_like_first)) return {};
  const CountedVector<double> low = to_doubles(bounds[0].constant());
  const CountedVector<double> high = to_doubles(bounds[1].constant());
  if (low != to_doubles(bounds[2].constant()) || high != to_doubles(bounds[3].constant())) return {};
  Tensor scales(DType::float32, {std::ssize(low)});
  Tensor zeros(DType::uint8, scales.shape());
  for (size_t i = 0; i < low.size(); ++i) {
    const double scale = (high[i] - low[i]) / 255;
    const double zero = std::round(-low[i] / scale);
    if (!(scale > 0 && zero >= 0 && zero <= 255 && std::abs(zero + low[i] / scale) < 1e-3)) return {};
    scales.values<float>()[i] = static_cast<float>(scale);
    zeros.values<uint8_t>()[i] = static_cast<uint8_t>(zero);
  }
  return dequantize(quantize(x, per_axis(scales), per_axis(zeros), *axis), per_axis(scales), per_axis(zeros), *axis);
}

Value fake_quantize(Layer& layer) {
  layer.expect("auto_broadcast", {"numpy", "none"});
  const Value x = layer.input();
  const Values bounds = {layer.input(1), layer.input(2), layer.input(3), layer.input(4)};
  const double steps = static_cast<double>(layer.integer("levels")) - 1;
  if (const Value exact = steps == 255 ? as_bytes_and_back(x, bounds) : Value()) return exact;
  const Value level = add_op(Op::Round, {(x - bounds[0]) / (bounds[1] - bounds[0]) * steps});
  const Value inside = level / steps * (bounds[3] - bounds[2]) + bounds[2];
  return where(at_most(x, minimum(bounds[0], bounds[1])), bounds[2],
               where(less(maximum(bounds[0], bounds[1]), x), bounds[3], inside));
}

/// A slope for each channel goes before broadcasting.
Value prelu(Layer& layer) {
  const Value x = layer.input(0);
  const Value slope = layer.input(1);
  if (slope.constant().size() == 1 && rank_of(slope) <= rank_of(x)) return leaky_relu(x, layer.number(1));
  const bool by_channel = rank_of(slope) == 1 && rank_of(x) > 1 && fits(slope.shape(), {x.shape()[1]});
  return by_channel ? per_channel(Op::PRelu, x, slope) : add_op(Op::PRelu, {x, slope});
}

Value rounded(Layer& layer) {
  const Value x = layer.input();
  const Value to_even = add_op(Op::Round, {x});
  if (layer.text("mode", "half_to_even") == "half_to_even") return to_even;
  return where(with_scalar(Op::Equal, magnitude(x - to_even), 0.5), x + add_op(Op::Sign, {x}) * 0.5, to_even);
}

Value hard_sigmoid(const Value& x, double slope, double offset) {
  return add_op(Op::HardSigmoid, {x}, {{attr::alpha, slope}, {attr::beta, offset}});
}

Value reduced(Layer& layer, const Value& x, Reduction kind) {
  const Ints axes = layer.constants(1);
  const bool keep_axes = layer.flag("keep_dims");
  return axes.empty() ? x : reduce(x, kind, axes, keep_axes);
}

template <Reduction kKind>
Value reduction(Layer& layer) {
  return reduced(layer, layer.input(), kKind);
}

Value running_sum(Layer& layer) {
  const Value x = layer.input();
  return add_op(Op::CumSum, {x, index_like(x, layer.optional(1) ? layer.axis(1) : 0)},
                {{attr::exclusive, layer.flag("exclusive")}, {attr::reverse, layer.flag("reverse")}});
}

}  // namespace

Converters arithmetic_layers() {
  return {
      {"Abs", plain<Op::Abs>},
      {"Acos", plain<Op::Acos>},
      {"Acosh", plain<Op::Acosh>},
      {"Add", plain<Op::Add>},
      {"Asin", plain<Op::Asin>},
      {"Asinh", plain<Op::Asinh>},
      {"Atan", plain<Op::Atan>},
      {"Atanh", plain<Op::Atanh>},
      {"BitwiseAnd", plain<Op::And>},
      {"BitwiseOr", plain<Op::Or>},
      {"BitwiseXor", plain<Op::Xor>},
      {"Ceiling", plain<Op::Ceil>},
      {"Cos", plain<Op::Cos>},
      {"Cosh", plain<Op::Cosh>},
      {"Equal", plain<Op::Equal>},
      {"Erf", plain<Op::Erf>},
      {"Exp", plain<Op::Exp>},
      {"Floor", plain<Op::Floor>},
      {"FloorMod", plain<Op::Mod>},
      {"Identity", plain<Op::Identity>},
      {"IsNaN", plain<Op::IsNaN>},
      {"Less", plain<Op::Less>},
      {"LessEqual", plain<Op::LessOrEqual>},
      {"Log", plain<Op::Log>},
      {"LogicalAnd", plain<Op::And>},
      {"LogicalNot", plain<Op::Not>},
      {"LogicalOr", plain<Op::Or>},
      {"LogicalXor", plain<Op::Xor>},
      {"Maximum", plain<Op::Max>},
      {"Minimum", plain<Op::Min>},
      {"Mod", plain<Op::FMod>},
      {"Negative", plain<Op::Neg>},
      {"Power", plain<Op::Pow>},
      {"ReLU", plain<Op::Relu>},
      {"Relu", plain<Op::Relu>},
      {"Select", plain<Op::Where>},
      {"Sigmoid", plain<Op::Sigmoid>},
      {"Sign", plain<Op::Sign>},
      {"Sin", plain<Op::Sin>},
      {"Sinh", plain<Op::Sinh>},
      {"SoftPlus", plain<Op::Softplus>},
      {"Sqrt", plain<Op::Sqrt>},
      {"Subtract", plain<Op::Sub>},
      {"Tan", plain<Op::Tan>},
      {"Tanh", plain<Op::Tanh>},
      {"Greater", swapped<Op::Less>},
      {"GreaterEqual", swapped<Op::LessOrEqual>},
      {"NotEqual", [](Layer& l) { return add_op(Op::Not, {plain<Op::Equal>(l)}); }},
      {"BitwiseNot",
       [](Layer& l) { return add_op(l.input().dtype() == DType::boolean ? Op::Not : Op::BitNot, {l.input()}); }},
      {"Multiply", multiply},
      {"Divide", divide},
      {"SquaredDifference",
       [](Layer& l) {
         const Value gap = plain<Op::Sub>(l);
         return gap * gap;
       }},
      {"Convert", [](Layer& l) { return as_type(l.input(), working_type(stored_type(l.text("destination_type")))); }},
      {"ConvertLike", [](Layer& l) { return as_type(l.input(0), l.input(1).dtype()); }},
      {"FakeQuantize", fake_quantize},
      {"Round", rounded},
      {"Clamp", [](Layer& l) { return clip(l.input(), l.real("min"), l.real("max")); }},
      {"Elu",
       [](Layer& l) {
         return add_op(Op::Elu, {l.input()}, {{attr::alpha, l.real("alpha", 1)}});
       }},
      {"Selu", [](Layer& l) { return selu(l.input(), l.number(1), l.number(2)); }},
      {"PReLU", prelu},
      {"Gelu",
       [](Layer& l) { return add_op(l.text("approximation_mode") == "tanh" ? Op::GeluTanh : Op::Gelu, {l.input()}); }},
      {"Swish", [](Layer& l) { return l.input() * sigmoid(scaled(l.input(), l.optional(1) ? l.number(1) : 1)); }},
      {"Mish", [](Layer& l) { return l.input() * tanh(add_op(Op::Softplus, {l.input()})); }},
      {"SoftSign", [](Layer& l) { return softsign(l.input()); }},
      {"HSwish", [](Layer& l) { return hard_swish(l.input()); }},
      {"HSigmoid", [](Layer& l) { return hard_sigmoid(l.input(), 1.0 / 6, 0.5); }},
      {"HardSigmoid", [](Layer& l) { return hard_sigmoid(l.input(), l.number(1), l.number(2)); }},
      {"ReduceSum", reduction<Reduction::sum>},
      {"ReduceMean", reduction<Reduction::mean>},
      {"ReduceMax", reduction<Reduction::max>},
      {"ReduceMin", reduction<Reduction::min>},
      {"ReduceProd", reduction<Reduction::product>},
      {"ReduceL1", [](Layer& l) { return reduced(l, magnitude(l.input()), Reduction::sum); }},
      {"ReduceL2", [](Layer& l) { return sqrt(reduced(l, l.input() * l.input(), Reduction::sum)); }},
      {"ReduceLogicalAnd", [](Layer& l) { return reduced(l, cast(l.input(), DType::float32), Reduction::min); }},
      {"ReduceLogicalOr",
       [](Layer& l) {
         return cast(maximum(reduced(l, cast(l.input(), DType::float32), Reduction::max), Tensor::scalar(0.0F)),
                     DType::boolean);
       }},
      {"CumSum", running_sum},
  };
}

}  // namespace ingot::openvino
