// The operators that work on one element at a time. They share one shape rule, and any run of them fuses into one
// expression (plan/expression.h).
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/op.h"

namespace ingot {

// Operator name, enumerator, number of inputs, and the names of the attributes that become `alpha` and `beta`.
#define INGOT_ELEMENTWISE_FUNCTIONS(X)             \
  X(Abs, abs, 1, "", "")                           \
  X(Neg, neg, 1, "", "")                           \
  X(Sign, sign, 1, "", "")                         \
  X(Floor, floor, 1, "", "")                       \
  X(Ceil, ceil, 1, "", "")                         \
  X(Round, round, 1, "", "")                       \
  X(Sqrt, sqrt, 1, "", "")                         \
  X(Reciprocal, reciprocal, 1, "", "")             \
  X(Exp, exp, 1, "", "")                           \
  X(Log, log, 1, "", "")                           \
  X(Sin, sin, 1, "", "")                           \
  X(Cos, cos, 1, "", "")                           \
  X(Tan, tan, 1, "", "")                           \
  X(Asin, asin, 1, "", "")                         \
  X(Acos, acos, 1, "", "")                         \
  X(Atan, atan, 1, "", "")                         \
  X(Sinh, sinh, 1, "", "")                         \
  X(Cosh, cosh, 1, "", "")                         \
  X(Tanh, tanh, 1, "", "")                         \
  X(Asinh, asinh, 1, "", "")                       \
  X(Acosh, acosh, 1, "", "")                       \
  X(Atanh, atanh, 1, "", "")                       \
  X(Erf, erf, 1, "", "")                           \
  X(Sigmoid, sigmoid, 1, "", "")                   \
  X(Softplus, softplus, 1, "", "")                 \
  X(Relu, relu, 1, "", "")                         \
  X(LeakyRelu, leaky_relu, 1, "alpha", "")         \
  X(Elu, elu, 1, "alpha", "")                      \
  X(Clip, clip, 1, "min", "max")                   \
  X(HardSigmoid, hard_sigmoid, 1, "alpha", "beta") \
  X(Gelu, gelu, 1, "", "")                         \
  X(GeluTanh, gelu_tanh, 1, "", "")                \
  X(Not, logical_not, 1, "", "")                   \
  X(BitNot, bit_not, 1, "", "")                    \
  X(IsNaN, is_nan, 1, "", "")                      \
  X(Cast, cast, 1, "", "")                         \
  X(Add, add, 2, "", "")                           \
  X(Sub, sub, 2, "", "")                           \
  X(Mul, mul, 2, "", "")                           \
  X(Div, div, 2, "", "")                           \
  X(Pow, pow, 2, "", "")                           \
  X(Min, min, 2, "", "")                           \
  X(Max, max, 2, "", "")                           \
  X(Mod, mod, 2, "", "")                           \
  X(FMod, fmod, 2, "", "")                         \
  X(PRelu, prelu, 2, "", "")                       \
  X(Equal, equal, 2, "", "")                       \
  X(Less, less, 2, "", "")                         \
  X(LessOrEqual, less_or_equal, 2, "", "")         \
  X(And, bit_and, 2, "", "")                       \
  X(Or, bit_or, 2, "", "")                         \
  X(Xor, bit_xor, 2, "", "")                       \
  X(ShiftLeft, shift_left, 2, "", "")              \
  X(ShiftRight, shift_right, 2, "", "")            \
  X(Where, where, 3, "", "")

/// Inputs have one type, except Where's condition. Round takes ties to even. Integer Div rounds toward zero, and an
/// integer divided by zero, or its remainder, is 0. Mod has the divisor's sign and FMod the dividend's. Min, Max, Relu
/// and Clip pass NaN on. And, Or and Xor serve bool and integers. Cast's attribute `to` is a type's name.
enum class Function : uint8_t {
#define INGOT_ENUMERATOR(name, enumerator, arity, alpha, beta) enumerator,
  INGOT_ELEMENTWISE_FUNCTIONS(INGOT_ENUMERATOR)
#undef INGOT_ENUMERATOR
  // The rest occur only in expressions.
  quantize,     ///< Quantize with scale `alpha` and zero point `beta`.
  dequantize,   ///< Dequantize, likewise.
  literal,      ///< The number `alpha`.
  operand,      ///< An element of a tensor.
  accumulator,  ///< The result of the layer's own operator.
};

struct FunctionInfo {
  Op op;
  std::string_view identifier;
  int arity;
  std::string_view alpha;
  std::string_view beta;
};

inline constexpr FunctionInfo kFunctions[] = {
#define INGOT_ROW(name, enumerator, arity, alpha, beta) {Op::name, #enumerator, arity, alpha, beta},
    INGOT_ELEMENTWISE_FUNCTIONS(INGOT_ROW)
#undef INGOT_ROW
        {Op::Quantize, "quantize", 1, "", ""},
    {Op::Dequantize, "dequantize", 1, "", ""},
    {Op::Identity, "literal", 0, "", ""},
    {Op::Identity, "operand", 0, "", ""},
    {Op::Identity, "accumulator", 0, "", ""},
};

constexpr const FunctionInfo& info(Function function) { return kFunctions[static_cast<int>(function)]; }

/// The function that an operator in the table above computes.
inline std::optional<Function> elementwise_function(Op op) {
  static constexpr auto kByOperator = [] {
    std::array<std::optional<Function>, static_cast<size_t>(Op::Custom) + 1> functions;
    for (int i = 0; i < static_cast<int>(Function::quantize); ++i)
      functions[static_cast<size_t>(kFunctions[i].op)] = static_cast<Function>(i);
    return functions;
  }();
  return kByOperator[static_cast<size_t>(op)];
}

}  // namespace ingot
