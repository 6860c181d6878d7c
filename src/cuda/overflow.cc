#include "cuda/overflow.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

namespace ingot::cuda {
namespace {

bool is_past_fp16(const Tensor& weights) {
  constexpr float kRoundsToInfinity = 65520;
  int found = 0;
  for (const float x : weights.values<float>())
    found |= int{std::abs(x) >= kRoundsToInfinity} & int{std::abs(x) < INFINITY};
  return found != 0;
}

size_t flags_in_use(const Schedule& schedule) { return std::min(schedule.layers.size(), RunStatus::kFlags); }

}  // namespace

std::vector<std::shared_ptr<const bool>> pin_layers_with_huge_weights(const Graph& graph, PlanOptions& options,
                                                                      ConstantCache& cache) {
  std::vector<std::shared_ptr<const bool>> findings;
  if (options.precision == Precision::fp32) return findings;
  for (const Node& node : graph.nodes()) {
    if (node.op() != "Conv" && node.op() != "ConvTranspose" && node.op() != "MatMul") continue;
    const Tensor& weights = node.input(1).constant();
    if (!weights || weights.dtype() != DType::float32) continue;
    findings.push_back(cache.get<bool>("past fp16", {weights}, [&] { return is_past_fp16(weights); }));
    if (*findings.back()) options.fp32_layers.push_back(node.name());
  }
  return findings;
}

bool has_overflows(const Schedule& schedule, const RunStatus& status) {
  return std::memchr(status.overflows.data(), 1, flags_in_use(schedule)) != nullptr;
}

std::vector<std::string> take_overflows(const Schedule& schedule, RunStatus& status) {
  if (!has_overflows(schedule, status)) return {};
  std::vector<std::string> names;
  std::set<std::string> seen;
  std::set<int> huge_slots;
  const auto is_huge = [&](int slot) { return huge_slots.contains(slot); };
  for (size_t i = 0; i < schedule.layers.size(); ++i) {
    const Layer& layer = schedule.layers[i];
    const bool overflows = status.overflows[i % RunStatus::kFlags] != 0;
    if (!overflows && std::ranges::none_of(layer.reads(), is_huge)) continue;
    if (seen.insert(layer.name).second) names.push_back(layer.name);
    // A residual stream stays as large as it has become.
    const bool may_shrink = layer.flops > 0 || layer.is("LayerNorm") || layer.is("Softmax");
    const bool divides = std::ranges::count(layer.epilogue, Function::div, &Instruction::function) > 0;
    if (overflows || (!divides && (!may_shrink || std::ranges::any_of(layer.operands, is_huge))))
      huge_slots.insert(layer.outputs.begin(), layer.outputs.end());
  }
  status.overflows = {};
  return names;
}

}  // namespace ingot::cuda
