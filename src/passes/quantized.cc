#include "passes/quantized.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/shape.h"
#include "ingot/quantize.h"
#include "passes/match.h"

namespace ingot {

bool Quantized::has_same_steps(const Quantized& other) const {
  return integers.dtype() == other.integers.dtype() && scales == other.scales && zero_points == other.zero_points &&
         axis == other.axis;
}

std::optional<Quantized> as_quantized(const Node& node) {
  if (!node || (op_of(node) != Op::Quantize && op_of(node) != Op::Dequantize)) return std::nullopt;
  Quantized result{op_of(node) == Op::Quantize ? node.output() : node.input(0)};
  const Tensor& scale = node.input(1).constant();
  const Value zero_point = node.input(2);
  if (!is_8bit(result.integers.dtype()) || !scale || (zero_point && !zero_point.constant())) return std::nullopt;
  if (scale.dtype() != DType::float32 || scale.size() == 0 || scale.shape().size() > 1) return std::nullopt;

  result.scales.assign(scale.values<float>().begin(), scale.values<float>().end());
  if (!std::ranges::all_of(result.scales, [](float x) { return x > 0 && std::isfinite(x); })) return std::nullopt;
  result.zero_points = zero_point ? to_counted_ints(zero_point.constant()) : CountedVector<int64_t>{0};
  if (result.zero_points.size() == 1) result.zero_points.resize(scale.size(), result.zero_points[0]);
  if (result.zero_points.size() != result.scales.size()) return std::nullopt;
  if (result.is_per_tensor()) return result;
  if (!result.integers.has_shape()) return std::nullopt;
  result.axis = normalize_axis(attr::axis(node), rank_of(result.integers.shape()));
  return result;
}

bool is_quantized(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (op_of(node) == Op::Dequantize || op_of(node) == Op::ConvInteger || op_of(node) == Op::MatMulInteger)
      return true;
    for (const auto& [name, setting] : node.attributes().entries()) {
      if (const auto* subgraph = std::get_if<Graph>(&setting); subgraph && is_quantized(*subgraph)) return true;
    }
  }
  return false;
}

bool selects_elements(const Node& node) {
  const Op op = op_of(node);
  if (op == Op::Pool) return attr::mode(node) == "max";
  if (op == Op::Pad) return !node.input(2) || is_filled_with(node.input(2), 0);
  if (op == Op::Resize) {
    return attr::mode(node) == "nearest" && attr::coordinates(node) != "tf_crop_and_resize";
  }
  constexpr Op kCopies[] = {Op::Concat, Op::Expand,  Op::Gather,    Op::Identity, Op::Reshape,
                            Op::Slice,  Op::Squeeze, Op::Transpose, Op::Unsqueeze};
  return std::ranges::find(kCopies, op) != std::end(kCopies);
}

bool averages_elements(const Node& node) {
  return (op_of(node) == Op::Pool && attr::mode(node) == "average") ||
         (op_of(node) == Op::Reduce && attr::kind(node) == "mean");
}

}  // namespace ingot
