// Rounding a tensor to 16 bits moves its range and flips some of its codes, and a few layers later the noise of dynamic
// quantisation is another draw altogether. So a 16-bit run is no nearer to the graph's result for quantising, which
// takes it two more passes over each tensor.
#include "base/shape.h"
#include "ingot/ops.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace ingot {
namespace {

/// Whether `bound` is that extreme of all of `x`, or 0 if that lies further out.
bool is_bound_of(const Value& bound, const Value& x, std::string_view kind) {
  const Node widened = kind == "max" ? made_by(bound, Op::Relu) : made_by(bound, Op::Clip);
  if (!widened || (kind == "min" && (attr::max(widened) != 0 || attr::min(widened) != -INFINITY))) return false;
  const Node extreme = made_by(widened.input(0), Op::Reduce);
  return extreme && extreme.input(0) == x && !extreme.input(1) && attr::kind(extreme) == kind;
}

/// Whether the node is ONNX's DynamicQuantizeLinear, which clips nothing.
bool spans_its_input(const Node& quantize) {
  const Value x = quantize.input(0);
  const auto before = [](const Node& node, size_t input, Op op) {
    return node ? made_by(node.input(input), op) : Node();
  };
  const Node step = before(before(quantize, 1, Op::Where), 2, Op::Div);
  const Node range = before(step, 0, Op::Sub);
  const Node zero = before(before(before(quantize, 2, Op::Cast), 0, Op::Round), 0, Op::Div);
  const Node offset = before(zero, 0, Op::Neg);
  return range && offset && scalar_value(step.input(1)) == 255 && is_bound_of(range.input(0), x, "max") &&
         is_bound_of(range.input(1), x, "min") && offset.input(0) == range.input(1) &&
         zero.input(1) == quantize.input(1) && quantize.output().dtype() == DType::uint8;
}

Value multiply_unquantized(const Node& node) {
  const Node sums = op_of(node) == Op::Mul ? made_by(node.input(0), Op::Cast) : Node();
  const Node product = sums ? made_by(sums.input(0), Op::MatMulInteger) : Node();
  const Node quantize = product ? made_by(product.input(0), Op::Quantize) : Node();
  const Node scales = quantize ? made_by(node.input(1), Op::Mul) : Node();
  if (!scales || !spans_its_input(quantize) || product.input(2) != quantize.input(2)) return {};
  const Value weights = product.input(1);
  const Value zero = product.input(3);
  const size_t own = scales.input(0) == quantize.input(1) ? 1 : 0;
  const Value scale = scales.input(own);
  if (scales.input(1 - own) != quantize.input(1) || !scale.constant() || scale.shape().size() > 1) return {};
  if (!weights.constant() || weights.shape().size() != 2 || (zero && !zero.constant())) return {};
  if (scale.dtype() != DType::float32 || (scale.constant().size() != 1 && scale.shape()[0] != weights.shape()[1]))
    return {};
  Tensor real = weights.constant().cast(DType::float32);
  if (zero) real = evaluate(Op::Sub, {real, zero.constant().cast(DType::float32)})[0];
  return matmul(quantize.input(0), evaluate(Op::Mul, {real, scale.constant()})[0]);
}

}  // namespace

Graph skip_dynamic_quantization(const Graph& graph) {
  static constexpr Rule kRules[] = {multiply_unquantized};
  return apply_rules(graph, kRules, skip_dynamic_quantization);
}

}  // namespace ingot
