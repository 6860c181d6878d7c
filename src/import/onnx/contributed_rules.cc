// The fused convolutions, products and activations that ONNX Runtime's optimiser writes.
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

Value activated(const Value& x, const std::string& name, const std::vector<float>& numbers) {
  const auto number = [&](size_t i) {
    INGOT_CHECK(i < numbers.size(), invalid_model, "the activation {} lacks a parameter", name);
    return double{numbers[i]};
  };
  if (name.empty()) return x;
  if (name == "Relu") return relu(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "Tanh") return tanh(x);
  if (name == "Softplus") return add_op(Op::Softplus, {x});
  if (name == "Softsign") return softsign(x);
  if (name == "HardSwish") return hard_swish(x);
  if (name == "LeakyRelu") return leaky_relu(x, number(0));
  if (name == "Elu") return add_op(Op::Elu, {x}, {{attr::alpha, number(0)}});
  if (name == "Clip") return clip(x, number(0), number(1));
  if (name == "HardSigmoid") return add_op(Op::HardSigmoid, {x}, {{attr::alpha, number(0)}, {attr::beta, number(1)}});
  fail(ErrorCode::unsupported, "the activation '{}' is unsupported", name);
}

Value lower_fused_conv(Call& call) {
  const Value sum = plus(convolve(call, call.input(0), call.input(1), call.optional(2)), call.optional(3));
  return activated(sum, call.text("activation", ""), call.reals("activation_params"));
}

Value lower_fused_gemm(Call& call) {
  std::vector<float> numbers;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (call.has(name)) numbers.push_back(static_cast<float>(call.real(name)));
  }
  return activated(gemm(call, call.input(0), call.input(1), call.optional(2)), call.text("activation", ""), numbers);
}

Value lower_fused_matmul(Call& call) {
  const auto factor = [&](size_t input, const std::string& side) {
    const Value x = call.flag("transBatch" + side) ? move_axis(call.input(input), 0, -2) : call.input(input);
    return call.flag("trans" + side) && rank_of(x) > 1 ? move_axis(x, -1, -2) : x;
  };
  const Value a = factor(0, "A");
  return scaled(matmul(a, factor(1, "B")), call.real("alpha", 1));
}

Value lower_nhwc_conv(Call& call) {
  return move_axis(convolve(call, move_axis(call.input(0), -1, 1), move_axis(call.input(1), -1, 1), call.optional(2)),
                   1, -1);
}

Value lower_group_norm(Call& call) {
  const bool channels_last = call.flag("channels_last", true);
  const Value x = group_norm(channels_last ? move_axis(call.input(), -1, 1) : call.input(), call.integer("groups"),
                             call.real("epsilon", 1e-5));
  Value y = per_channel(Op::Add, per_channel(Op::Mul, x, call.input(1)), call.input(2));
  if (call.flag("activation")) y = y * sigmoid(y);
  return channels_last ? move_axis(y, 1, -1) : y;
}

Value lower_bias_split_gelu(Call& call) {
  const Value x = call.input(0) + call.input(1);
  const Values halves = split_axis(x, -1, 2, [&](int64_t) { return size_at(x, -1) / 2; });
  return halves[0] * gelu(halves[1]);
}

}  // namespace

Rules contributed_rules() {
  return {
      {"com.microsoft.FusedConv", lower_fused_conv},
      {"com.microsoft.FusedGemm", lower_fused_gemm},
      {"com.microsoft.FusedMatMul", lower_fused_matmul},
      {"com.microsoft.TransposeMatMul", lower_fused_matmul},
      {"com.microsoft.NhwcConv", lower_nhwc_conv},
      {"com.microsoft.GroupNorm", lower_group_norm},
      {"com.microsoft.BiasSplitGelu", lower_bias_split_gelu},
      {"com.microsoft.BiasAdd", [](Call& c) { return c.input(0) + c.input(1) + c.input(2); }},
  };
}

}  // namespace ingot::onnx
