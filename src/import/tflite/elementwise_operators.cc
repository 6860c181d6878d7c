#include <algorithm>

#include "import/common/lowering.h"
#include "import/tflite/operator.h"
#include "ingot/ops.h"
#include "ops/elementwise.h"

namespace ingot::tflite {
namespace {

template <Function kFunction>
void plain(const Operator& op) {
  op.give(add_op(info(kFunction).op, op.all_inputs()));
}

template <Function kFunction>
void with_activation(const Operator& op) {
  op.give(op.activated(add_op(info(kFunction).op, op.all_inputs()), 0));
}

template <Function kFunction>
void with_inputs_swapped(const Operator& op) {
  std::vector<Value> inputs = op.all_inputs();
  std::reverse(inputs.begin(), inputs.end());
  op.give(add_op(info(kFunction).op, inputs));
}

template <int kLow, int kHigh>
void clipped(const Operator& op) {
  op.give(clip(op.input(), kLow, kHigh));
}

void add_all(const Operator& op) {
  Value sum;
  for (const Value& term : op.all_inputs()) sum = sum ? sum + term : term;
  op.give(sum);
}

void give_square(const Operator& op, const Value& x) { op.give(x * x); }

/// Storing the result converts it.
void converted(const Operator& op) { op.give(op.input()); }

}  // namespace

Converters elementwise_operators() {
  using Given = const Operator&;
  return {
      {"ABS", plain<Function::abs>},
      {"ADD", with_activation<Function::add>},
      {"ADD_N", add_all},
      {"CAST",
       [](Given op) {
         op.give(as_type(op.tensors.stored(op.number(0)), op.tensors.declared(op.outputs.at(0)).dtype));
       }},
      {"CEIL", plain<Function::ceil>},
      {"COS", plain<Function::cos>},
      {"DENSIFY", [](Given op) { op.give(op.tensors.stored(op.number(0))); }},
      {"DEQUANTIZE", converted},
      {"DIV", with_activation<Function::div>},
      {"ELU", plain<Function::elu>},
      {"EQUAL", plain<Function::equal>},
      {"EXP", plain<Function::exp>},
      {"FLOOR", plain<Function::floor>},
      {"FLOOR_MOD", plain<Function::mod>},
      {"GELU", [](Given op) { op.give(add_op(op.options.byte(0) ? Op::GeluTanh : Op::Gelu, {op.input()})); }},
      {"GREATER", with_inputs_swapped<Function::less>},
      {"GREATER_EQUAL", with_inputs_swapped<Function::less_or_equal>},
      {"HARD_SWISH", [](Given op) { op.give(hard_swish(op.input())); }},
      {"LEAKY_RELU", [](Given op) { op.give(leaky_relu(op.input(), op.options.scalar<float>(0))); }},
      {"LESS", plain<Function::less>},
      {"LESS_EQUAL", plain<Function::less_or_equal>},
      {"LOG", plain<Function::log>},
      {"LOGICAL_AND", plain<Function::bit_and>},
      {"LOGICAL_NOT", plain<Function::logical_not>},
      {"LOGICAL_OR", plain<Function::bit_or>},
      {"LOGISTIC", plain<Function::sigmoid>},
      {"MAXIMUM", plain<Function::max>},
      {"MINIMUM", plain<Function::min>},
      {"MUL", with_activation<Function::mul>},
      {"NEG", plain<Function::neg>},
      {"NOT_EQUAL", [](Given op) { op.give(add_op(Op::Not, {add_op(Op::Equal, op.all_inputs())})); }},
      {"POW", plain<Function::pow>},
      {"PRELU", plain<Function::prelu>},
      {"QUANTIZE", converted},
      {"RELU", plain<Function::relu>},
      {"RELU6", clipped<0, 6>},
      {"RELU_0_TO_1", clipped<0, 1>},
      {"RELU_N1_TO_1", clipped<-1, 1>},
      {"ROUND", plain<Function::round>},
      {"RSQRT", [](Given op) { op.give(add_op(Op::Reciprocal, {sqrt(op.input())})); }},
      {"SELECT_V2", plain<Function::where>},
      {"SIGN", plain<Function::sign>},
      {"SIN", plain<Function::sin>},
      {"SQRT", plain<Function::sqrt>},
      {"SQUARE", [](Given op) { give_square(op, op.input()); }},
      {"SQUARED_DIFFERENCE", [](Given op) { give_square(op, add_op(Op::Sub, op.all_inputs())); }},
      {"SUB", with_activation<Function::sub>},
      {"TANH", plain<Function::tanh>},
  };
}

}  // namespace ingot::tflite
