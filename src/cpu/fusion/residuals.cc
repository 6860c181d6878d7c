#include <algorithm>

#include "base/dtype.h"
#include "cpu/fusion/fusion.h"
#include "cpu/steps/epilogue.h"
#include "cpu/table.h"

namespace ingot::cpu {
namespace {

/// `product` with the expression of `sum`, which reads its result, after its own.
Layer followed_by(const Layer& product, const Layer& sum) {
  Layer joined = sum;
  Schedule::take_over(joined, product);
  const int result = static_cast<int>(product.epilogue.size()) - 1;
  std::vector<int> positions;
  for (Instruction step : sum.epilogue) {
    const int slot = step.function == Function::operand ? sum.operands[step.arguments[0]] : -1;
    positions.push_back(slot == product.outputs[0] ? result : static_cast<int>(joined.epilogue.size()));
    if (slot == product.outputs[0]) continue;
    if (slot >= 0) {
      step.arguments[0] = static_cast<int>(joined.operands.size());
      joined.operands.push_back(slot);
    }
    for (int i = 0; i < info(step.function).arity; ++i) step.arguments[i] = positions[step.arguments[i]];
    joined.epilogue.push_back(step);
  }
  return joined;
}

}  // namespace

void join_quantized_residuals(Schedule& schedule) {
  const auto adds_codes = [&](const Layer& layer) {
    const auto is_codes = [&](int slot) {
      return is_8bit(schedule.slot(slot).dtype) && schedule.slot(slot).shape == schedule.slot(layer.outputs[0]).shape;
    };
    return layer.is<work::Map>() && layer.operands.size() == 2 && std::ranges::all_of(layer.operands, is_codes);
  };
  if (std::ranges::none_of(schedule.layers, adds_codes)) return;
  const PrivateWriters writers(schedule);
  for (Layer& sum : schedule.layers) {
    if (!adds_codes(sum)) continue;
    // The later one's result is the one that would still be in the cache.
    const Layer* product = std::max(writers.of<work::Product>(sum.operands[0], sum),
                                    writers.of<work::Product>(sum.operands[1], sum), std::less());
    if (!product || !product->get<work::Product>().integer || !has_constant_weights(*product) ||
        product->epilogue.empty() || !kernel_for(schedule, *product).takes_epilogue)
      continue;
    Layer joined = followed_by(*product, sum);
    if (requantizes_in_one_pass(schedule, joined)) sum = std::move(joined);
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cpu
