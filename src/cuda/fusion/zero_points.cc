#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// Positions among a layer's operands.
struct Rescaling {
  int scales, biases;
};

/// If the sums are scaled and shifted by constants of each column, on their way to an activation that is approximated.
std::optional<Rescaling> rough_rescaling(const Schedule& schedule, const Layer& layer, int64_t columns) {
  using enum Function;
  const Expression& code = layer.epilogue;
  const auto is_rough = [](Function function) { return function == sigmoid || function == gelu; };
  if (layer.precision == Precision::fp32 || std::ranges::none_of(code, is_rough, &Instruction::function)) return {};
  int current = 0;
  const auto follows = [&](Function function) {
    const std::vector<int> readers = readers_of(code, current);
    if (readers.size() != 1 || code[readers[0]].function != function) return false;
    current = readers[0];
    return code[current].dtype == DType::float32;
  };
  const auto takes_columns = [&](Function function) {
    if (!follows(function)) return -1;
    const int other = code[current].arguments[1];
    if (code[other].function != operand || readers_of(code, other).size() != 1) return -1;
    const Tensor& values = schedule.slot(layer.operands[code[other].arguments[0]]).constant;
    const bool suits = values && values.size() == columns && values.shape().back() == columns;
    return suits && values.dtype() == DType::float32 ? code[other].arguments[0] : -1;
  };
  if (!follows(cast)) return {};
  const Rescaling found{takes_columns(mul), takes_columns(add)};
  return found.scales >= 0 && found.biases >= 0 ? std::optional(found) : std::nullopt;
}

/// Spares an addition for each sum. Rounding then moves a result by less than one unit of its sum would.
bool correct_biases(Schedule& schedule, Layer& layer, const Tensor& correction, ConstantCache& cache) {
  constexpr int32_t kMostUnits = 1 << 22;
  const auto units = correction.values<int32_t>();
  const std::optional<Rescaling> rescaling = rough_rescaling(schedule, layer, correction.size());
  if (!rescaling || std::ranges::max(units) > kMostUnits || std::ranges::min(units) < -kMostUnits) return false;
  const Tensor scales = schedule.slot(layer.operands[rescaling->scales]).constant;
  const Tensor biases = schedule.slot(layer.operands[rescaling->biases]).constant;
  const Tensor corrected = cache.tensor("corrected biases", {correction, scales, biases}, [&] {
    Tensor sums = biases.clone();
    for (int64_t i = 0; float& sum : sums.values<float>()) {
      sum = std::fma(static_cast<float>(units[i]), scales.values<float>()[i], sum);
      ++i;
    }
    return sums;
  });
  if (!std::ranges::all_of(corrected.values<float>(), [](float sum) { return std::isfinite(sum); })) return false;
  layer.operands[rescaling->biases] = schedule.add_slot({"", DType::float32, corrected.shape(), corrected});
  return true;
}

}  // namespace

void correct_for_zero_point(Schedule& schedule, Layer& layer, ConstantCache& cache) {
  const Tensor correction = zero_point_correction(schedule, layer, cache);
  if (correct_biases(schedule, layer, correction, cache)) return;
  Shape shape(schedule.slot(layer.outputs[0]).shape.size(), 1);
  shape.back() = correction.size();
  add_to_accumulator(layer.epilogue, static_cast<int>(layer.operands.size()), DType::int32);
  layer.operands.push_back(schedule.add_slot({"", DType::int32, shape, correction.reshaped(shape)}));
}

}  // namespace ingot::cuda
