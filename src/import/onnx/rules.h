// A rule turns one ONNX operator into canonical ones. Each family's file lists its own.
#pragma once

#include "base/error.h"
#include "import/common/algebra.h"
#include "import/common/layers.h"
#include "import/common/rule.h"
#include "import/onnx/call.h"

namespace ingot::onnx {

/// Outside the standard domain, its `op` is as in "com.microsoft.QLinearAdd".
using Rule = ImportRule<Call, Items>;

using Rules = std::vector<Rule>;

Rules attention_rules();
Rules contributed_rules();
Rules control_rules();
Rules elementwise_rules();
Rules layer_rules();
Rules learner_rules();
Rules quantized_rules();
Rules random_rules();
Rules recurrent_rules();
Rules reduction_rules();
Rules resize_rules();
Rules sampling_rules();
Rules sequence_rules();
Rules shape_rules();
Rules signal_rules();
Rules transformer_rules();

/// The operator's name, after its domain if that is not the standard one.
std::string qualified_op(const NodeProto& node);
/// Null if the operator is neither supported nor registered as a custom one.
const Rule* find_rule(const NodeProto& node);
/// Every supported operator, in order of name.
Names supported_operators();

// Rules that others build on, for operands other than the node's first inputs.

Value convolve(Call& call, const Value& x, const Value& weights, const Value& bias);
/// Throws if the attribute is given, and disagrees with the weights.
void check_kernel_shape(Call& call, const Value& weights);
/// The attributes of Conv and ConvInteger.
Attributes convolution_attributes(Call& call, const Value& weights);
Value pool_average(Call& call, const Value& x);
Value gemm(Call& call, const Value& a, const Value& b, const Value& c);
/// Before opset 13, a softmax runs over all the axes from `axis` on.
Value softmax_in_opset(Call& call, const Value& x, int64_t opset, bool logarithm = false);
/// The product of 8-bit tensors less their zero points, which may be left out, times `scale`.
Value integer_product(const Value& a, const Value& b, const Value& a_zero, const Value& b_zero, const Value& scale);
/// Applies Gelu as the attribute `approximate` says.
Value chosen_gelu(Call& call, const Value& x);
/// `x` with the values of `type`, held in its `working_dtype`.
Item convert_to(const Value& x, const ElementType& type, bool saturate = true);

}  // namespace ingot::onnx
