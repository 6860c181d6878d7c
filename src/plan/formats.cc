#include "plan/formats.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/dtype.h"
#include "graph/graph.h"
#include "passes/match.h"

namespace ingot {
namespace {

constexpr double kLargestHalf = 65504;

bool is_product(const Layer& layer) { return layer.work.flops > 0; }

bool is_huge(double value) { return std::isfinite(value) && std::abs(value) > kLargestHalf; }

bool is_past_fp16(const Tensor& weights) {
  constexpr float kRoundsToInfinity = 65520;
  int found = 0;
  for (const float x : weights.values<float>())
    found |= int{std::abs(x) >= kRoundsToInfinity} & int{std::abs(x) < INFINITY};
  return found != 0;
}

bool holds_huge_values(const Tensor& constant) {
  if (!constant || constant.dtype() != DType::float32) return false;
  const auto values = constant.values<float>();
  return std::any_of(values.begin(), values.end(), is_huge);
}

bool operator_is_wide(const Layer& layer, const std::function<bool(int)>& is_wide) {
  if (layer.is<work::Map>() || is_product(layer) || layer.is<work::Softmax>() || layer.is_norm()) return false;
  if (layer.is<work::RunningSum>() || layer.is<work::Noise>()) return true;
  if (const auto* reduce = layer.as<work::Reduce>()) {
    // A reduction without a first input has absorbed an expression, such as a square.
    if (reduce->kind == Reduction::sum || reduce->kind == Reduction::product || layer.inputs[0] < 0) return true;
  }
  return std::any_of(layer.inputs.begin(), layer.inputs.end(), [&](int slot) { return slot >= 0 && is_wide(slot); });
}

bool result_is_wide(const Layer& layer, const std::function<bool(int)>& is_wide) {
  using enum Function;
  if (layer.epilogue.empty()) return operator_is_wide(layer, is_wide);
  std::vector<bool> wide;
  for (const Instruction& step : layer.epilogue) {
    const auto& arguments = step.arguments;
    bool result =
        std::any_of(arguments.begin(), arguments.begin() + info(step.function).arity, [&](int i) { return wide[i]; });
    // clang-format off
    switch (step.function) {
      case accumulator: result = operator_is_wide(layer, is_wide); break;
      case operand: result = is_wide(layer.operands[arguments[0]]); break;
      case literal: result = is_huge(step.alpha); break;
      case mul: result = result || arguments[0] == arguments[1]; break;
      case exp: case pow: case reciprocal: case sinh: case cosh: case tan: result = true; break;
      case sigmoid: case hard_sigmoid: case tanh: case erf: case sin: case cos: case sign: case log: result = false; break;
      case cast: result = result || (!is_product(layer) && size_of(layer.epilogue[arguments[0]].dtype) > 1 &&
                                     is_integer(layer.epilogue[arguments[0]].dtype)); break;
      default: break;
    }
    // clang-format on
    wide.push_back(result && step.dtype != DType::boolean);
  }
  return wide.back();
}

bool in_16_bits(const Layer& layer) {
  const bool is_custom = layer.operation.op && layer.operation.op->id == Op::Custom;
  return layer.precision != Precision::fp32 && !is_custom && !layer.is<Detection>() && !layer.is<work::Suppress>();
}

std::vector<bool> narrow_slots(const Schedule& schedule) {
  const size_t count = schedule.slots.size();
  std::vector<bool> feeds_product(count);
  std::vector<bool> is_factor(count);
  std::vector<bool> pinned(count);
  for (const int slot : schedule.outputs) pinned[slot] = true;
  for (auto layer = schedule.layers.rbegin(); layer != schedule.layers.rend(); ++layer) {
    const auto& outputs = layer->outputs;
    const bool feeds =
        is_product(*layer) || std::any_of(outputs.begin(), outputs.end(), [&](int s) { return feeds_product[s]; });
    // FP16 would move a place in a large picture by half a pixel.
    const int places = layer->is<work::Sample>() || layer->is<work::Regions>() ? layer->inputs[1] : -1;
    for (const int slot : layer->reads()) {
      feeds_product[slot] = feeds_product[slot] || (feeds && slot != places);
      pinned[slot] = pinned[slot] || !in_16_bits(*layer) || slot == places;
    }
    const bool reshapes_factor = layer->is<work::Reshape>() && is_factor[outputs[0]];
    if (is_product(*layer) || reshapes_factor) is_factor[layer->inputs[0]] = true;
    if (layer->is<work::Reshape>() && pinned[outputs[0]]) pinned[layer->inputs[0]] = true;
  }

  std::vector<bool> wide(count);
  std::vector<bool> narrow(count);
  const auto is_wide = [&](int slot) {
    // Gathered tables and the like are large and hold trained weights; masks and fill values are small.
    const Tensor& constant = schedule.slot(slot).constant;
    return wide[slot] || (constant.size() <= (1 << 20) && holds_huge_values(constant));
  };
  for (const Layer& layer : schedule.layers) {
    const bool wide_result = result_is_wide(layer, is_wide);
    for (const int slot : layer.outputs) {
      wide[slot] = wide_result && !is_factor[slot];
      // A Reshape keeps its input's type, so that it stays a view.
      const bool follows_fp32 = layer.is<work::Reshape>() && !narrow[layer.inputs[0]];
      // Scalars and vectors cost nothing to keep, and are often scales too small for FP16.
      const bool is_slight = schedule.slot(slot).shape.size() < 2 && !is_factor[slot];
      narrow[slot] = schedule.slot(slot).dtype == DType::float32 && in_16_bits(layer) && feeds_product[slot] &&
                     !pinned[slot] && !wide[slot] && !follows_fp32 && !is_slight;
    }
  }
  return narrow;
}

}  // namespace

std::vector<std::shared_ptr<const bool>> pin_layers_with_huge_weights(const Graph& graph,
                                                                      std::vector<std::string>& fp32_layers,
                                                                      ConstantCache& cache) {
  std::vector<std::shared_ptr<const bool>> findings;
  for (const Node& node : graph.nodes()) {
    if (!is_one_of(op_of(node), {Op::Conv, Op::ConvTranspose, Op::MatMul, Op::Recurrent})) continue;
    const Tensor& weights = node.input(1).constant();
    if (!weights || weights.dtype() != DType::float32) continue;
    findings.push_back(cache.get<bool>("past fp16", {weights}, [&] { return is_past_fp16(weights); }));
    if (*findings.back()) fp32_layers.push_back(node.name());
  }
  return findings;
}

void choose_formats(Schedule& schedule, bool allow_tf32) {
  for (Layer& layer : schedule.layers) {
    const auto* product = layer.as<work::Product>();
    layer.factors = product && product->integer          ? Format::int8
                    : layer.precision == Precision::bf16 ? Format::bf16
                    : layer.precision != Precision::fp32 ? Format::fp16
                    : allow_tf32                         ? Format::tf32
                                                         : Format::fp32;
  }
  if (std::ranges::none_of(schedule.layers, in_16_bits)) return;
  const std::vector<bool> narrow = narrow_slots(schedule);
  const std::vector<bool> masks = mask_slots(schedule);
  const bool in_bf16 = std::ranges::count(schedule.layers, Precision::bf16, &Layer::precision) > 0;
  for (size_t slot = 0; slot < narrow.size(); ++slot) {
    if (narrow[slot] && !masks[slot]) schedule.slots[slot].dtype = in_bf16 ? DType::bfloat16 : DType::float16;
  }
}

}  // namespace ingot
