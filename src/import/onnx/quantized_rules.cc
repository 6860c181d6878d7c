// Quantised operators. Those with fused arithmetic become Dequantize, the float operator and Quantize, so that one pass
// finds the integer layers of every kind of model.
#include "import/onnx/packed_weights.h"
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

struct Quantization {
  Value scale;
  Value zero_point;  ///< May be left out.
  int64_t axis = 0;
  int64_t block = 0;

  static bool is_single(const Value& x) { return has_static_shape(x) && element_count(x.shape()) == 1; }
  /// Whether Quantize and Dequantize can express it.
  bool is_canonical() const { return block == 0 && (is_single(scale) || rank_of(scale) <= 1); }
  int64_t canonical_axis() const { return is_single(scale) && (!zero_point || is_single(zero_point)) ? 0 : axis; }
  static Value canonical(const Value& parameter) {
    return parameter && is_single(parameter) ? as_scalar(parameter) : parameter;
  }

  /// The scale or zero point as float32, shaped to broadcast over `x`.
  Value spread(const Value& parameter, const Value& x) const {
    const Value numbers = as_type(canonical(parameter), DType::float32);
    if (rank_of(numbers) == 0) return numbers;
    if (block == 0) return rank_of(numbers) == 1 ? along_axis(numbers, x, axis) : numbers;
    const Value repeated = repeat(numbers, normalize_axis(axis, rank_of(numbers)), ints_like(x, {block}), true);
    return slice_between(repeated, axis, ints_like(x, {0}), size_at(x, axis));
  }
};

Value to_floats(const Value& x, const Quantization& by) {
  if (by.is_canonical() && (is_8bit(x.dtype()) || x.dtype() == DType::int32)) {
    return dequantize(x, by.canonical(by.scale), by.canonical(by.zero_point), by.canonical_axis());
  }
  const Value steps = as_type(x, DType::float32);
  return (by.zero_point ? steps - by.spread(by.zero_point, x) : steps) * by.spread(by.scale, x);
}

Item to_integers(const Value& numbers, Quantization by, const ElementType& type) {
  const DType dtype = type.working_dtype();
  INGOT_CHECK(is_integer(dtype), unsupported, "quantising to {} is unsupported", type.name);
  const Value x = as_type(numbers, DType::float32);
  if (!by.zero_point) by.zero_point = x.graph().constant(Tensor(dtype, {}));
  if (by.is_canonical() && type.bits == 8) {
    return quantize(x, by.canonical(by.scale), by.canonical(by.zero_point), by.canonical_axis());
  }
  Value steps = add_op(Op::Round, {x / by.spread(by.scale, x)}) + by.spread(by.zero_point, x);
  if (type.is_packed()) {
    const double lowest = dtype == DType::int8 ? -(1 << (type.bits - 1)) : 0;
    steps = clip(steps, lowest, lowest + (1 << type.bits) - 1);
  }
  return {cast(steps, dtype), &type};
}

Quantization stated_quantization(Call& call) {
  return {call.input(1), call.optional(2), call.integer("axis", 1), call.integer("block_size", 0)};
}

Items lower_quantize(Call& call) {
  call.ignore({"precision"});
  const bool saturate = call.flag("saturate", true);
  const int64_t stated = call.integer("output_dtype", 0);
  const ElementType& type = call.optional(2) ? call.input_type(2)
                            : stated != 0    ? element_type(stated)
                                             : element_type(DType::uint8);
  const Quantization by = stated_quantization(call);
  if (!type.small_float) return {to_integers(call.input(), by, type)};
  const Value steps = as_type(call.input(), DType::float32) / by.spread(by.scale, call.input());
  return {convert_to(by.zero_point ? steps + by.spread(by.zero_point, steps) : steps, type, saturate)};
}

Items lower_dequantize(Call& call) {
  const int64_t stated = call.integer("output_dtype", 0);
  const ElementType& type = stated != 0 ? element_type(stated) : call.input_type(1);
  Item item(as_type(to_floats(call.input(), stated_quantization(call)), type.working_dtype()), &type);
  item.packed = packed_form(call);
  return {item};
}

Items lower_dynamic_quantize(Call& call) {
  const Value x = call.input();
  const auto bound = [&](const char* kind, Op op) {
    return with_scalar(op, add_op(Op::Reduce, {x}, {{attr::kind, kind}}), 0);
  };
  const Value lowest = bound("min", Op::Min);
  const Value range = bound("max", Op::Max) - lowest;
  const Value scale = where(with_scalar(Op::Equal, range, 0), scalar_like(x, 1), range / 255);
  const Value zero_point = cast(add_op(Op::Round, {-lowest / scale}), DType::uint8);
  return {quantize(x, scale, zero_point), scale, zero_point};
}

/// Input `first`, dequantised by the two inputs after it.
Value real_operand(const Call& call, size_t first, int64_t axis = 0) {
  return to_floats(call.input(first), {call.input(first + 1), call.optional(first + 2), axis});
}

/// `y` quantised by input `scale` and the one after it. With no zero point, it takes the type of input `like`.
Value requantized(const Call& call, const Value& y, size_t scale, size_t like = 0) {
  const Value zero_point = call.optional(scale + 1);
  return to_integers(y, {call.input(scale), zero_point}, call.input_type(zero_point ? scale + 1 : like)).value;
}

/// An int32 bias counts in steps of the product of the scales of inputs 0 and 3.
Value real_bias(const Call& call, size_t input) {
  if (!call.optional(input)) return {};
  return to_floats(call.input(input), {call.input(1) * call.input(4), {}, -1});
}

Value lower_qlinear_conv(Call& call) {
  const bool channels_last = call.flag("channels_last");
  const Value x =
      to_floats(channels_last ? move_axis(call.input(), -1, 1) : call.input(), {call.input(1), call.optional(2)});
  const Value y = requantized(call, convolve(call, x, real_operand(call, 3), real_bias(call, 8)), 6);
  return channels_last ? move_axis(y, 1, -1) : y;
}

Value lower_qgemm(Call& call) {
  const Value bias = real_bias(call, 6);
  const Value y = gemm(call, real_operand(call, 0), real_operand(call, 3, call.flag("transB") ? 0 : 1),
                       bias ? scaled(bias, call.real("alpha", 1)) : bias);
  return call.optional(7) ? requantized(call, y, 7) : y;
}

Value lower_qlinear_concat(Call& call) {
  Values parts;
  for (size_t first = 2; first < call.input_count(); first += 3) parts.push_back(real_operand(call, first));
  return requantized(call, concat(parts, call.integer("axis")), 0, 2);
}

template <class Pool>
Value quantized_pool(Call& call, Pool pool) {
  const Value x = real_operand(call, 0);
  return requantized(call, call.flag("channels_last") ? move_axis(pool(move_axis(x, -1, 1)), 1, -1) : pool(x), 3);
}

Value integer_sums(const Value& a, const Value& b, const Value& a_zero, const Value& b_zero) {
  if ((!a_zero || Quantization::is_single(a_zero)) && (!b_zero || rank_of(b_zero) <= 1)) {
    return add_op(Op::MatMulInteger, {a, b, a_zero, b_zero});
  }
  const auto centred = [](const Value& x, const Value& zero) {
    return zero ? cast(x, DType::int32) - cast(zero, DType::int32) : cast(x, DType::int32);
  };
  return matmul(centred(a, a_zero && rank_of(a_zero) == 1 ? unsqueeze(a_zero, {1}) : a_zero), centred(b, b_zero));
}

Value lower_dynamic_matmul(Call& call) {
  const Items a = lower_dynamic_quantize(call);
  return plus(integer_product(a[0].value, call.input(1), a[2].value, call.optional(3), a[1].value * call.input(2)),
              call.optional(4));
}

}  // namespace

Value integer_product(const Value& a, const Value& b, const Value& a_zero, const Value& b_zero, const Value& scale) {
  return cast(integer_sums(a, b, a_zero, b_zero), DType::float32) * scale;
}

Rules quantized_rules() {
  return {
      {"QuantizeLinear", lower_quantize},
      {"DequantizeLinear", lower_dequantize},
      {"DynamicQuantizeLinear", lower_dynamic_quantize},
      {"QLinearConv", lower_qlinear_conv},
      {"QLinearMatMul",
       [](Call& c) { return requantized(c, matmul(real_operand(c, 0, -2), real_operand(c, 3, -1)), 6); }},
      {"MatMulInteger", [](Call& c) { return integer_sums(c.input(0), c.input(1), c.optional(2), c.optional(3)); }},
      {"com.microsoft.MatMulIntegerToFloat",
       [](Call& c) {
         return plus(integer_product(c.input(0), c.input(1), c.optional(4), c.optional(5), c.input(2) * c.input(3)),
                     c.optional(6));
       }},
      {"com.microsoft.DynamicQuantizeMatMul", lower_dynamic_matmul},
      {"com.microsoft.QLinearConv", lower_qlinear_conv},
      {"ConvInteger",
       [](Call& c) {
         return add_op(Op::ConvInteger, {c.input(0), c.input(1), c.optional(2), c.optional(3)},
                       convolution_attributes(c, c.input(1)));
       }},
      {"com.microsoft.QuantizeLinear", lower_quantize},
      {"com.microsoft.DequantizeLinear", lower_dequantize},
      {"com.microsoft.MatMulNBits", lower_matmul_nbits},
      {"com.microsoft.QGemm", lower_qgemm},
      {"com.microsoft.QLinearConcat", lower_qlinear_concat},
      {"com.microsoft.QLinearAdd", [](Call& c) { return requantized(c, real_operand(c, 0) + real_operand(c, 3), 6); }},
      {"com.microsoft.QLinearMul", [](Call& c) { return requantized(c, real_operand(c, 0) * real_operand(c, 3), 6); }},
      {"com.microsoft.QLinearWhere",
       [](Call& c) { return requantized(c, where(c.input(), real_operand(c, 1), real_operand(c, 4)), 7, 1); }},
      {"com.microsoft.QLinearSigmoid", [](Call& c) { return requantized(c, sigmoid(real_operand(c, 0)), 3); }},
      {"com.microsoft.QLinearLeakyRelu",
       [](Call& c) { return requantized(c, leaky_relu(real_operand(c, 0), c.real("alpha", 0.01)), 3); }},
      {"com.microsoft.QLinearSoftmax",
       [](Call& c) { return requantized(c, softmax_in_opset(c, real_operand(c, 0), c.integer("opset")), 3); }},
      {"com.microsoft.QLinearGlobalAveragePool", [](Call& c) { return quantized_pool(c, global_average_pool); }},
      {"com.microsoft.QLinearAveragePool",
       [](Call& c) { return quantized_pool(c, [&](const Value& x) { return pool_average(c, x); }); }},
  };
}

}  // namespace ingot::onnx
