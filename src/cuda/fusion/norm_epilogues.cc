#include "cuda/fusion/norm_epilogues.h"

#include <algorithm>

#include "graph/graph.h"

namespace ingot::cuda {
namespace {

/// The slot of a constant for each column, if step `position` combines the step before its operand with that.
int column_constant(const Schedule& schedule, const Layer& layer, size_t position, Function function) {
  const Expression& steps = layer.epilogue;
  if (position >= steps.size() || steps[position].function != function ||
      steps[position - 1].function != Function::operand)
    return -1;
  const auto [first, second] = std::minmax(steps[position].arguments[0], steps[position].arguments[1]);
  const int slot = layer.operands[steps[position - 1].arguments[0]];
  const Slot& operand = schedule.slot(slot);
  const int64_t columns = schedule.slot(layer.outputs[0]).shape.back();
  const bool suits = first == second - 1 && second + 1 == static_cast<int>(position) && operand.constant &&
                     operand.dtype == DType::float32 && operand.constant.size() == columns &&
                     operand.shape.back() == columns;
  return suits ? slot : -1;
}

/// The slot of the bias that the epilogue starts by adding, if nothing else needs that or the bare sums; else -1.
int own_bias(const Schedule& schedule, const Layer& product) {
  const int slot = column_constant(schedule, product, 2, Function::add);
  const bool is_private = slot >= 0 && std::ranges::count(product.operands, slot) == 1 &&
                          readers_of(product.epilogue, 0).size() == 1 && readers_of(product.epilogue, 1).size() == 1;
  return is_private ? slot : -1;
}

/// Whether the epilogue starts as (sums + bias) + residual, so that the bias can take in a shift of the residual.
bool takes_in_shift(Schedule& schedule, Layer& layer, int residual, int shift, ConstantCache& cache) {
  const Expression& steps = layer.epilogue;
  const int own = own_bias(schedule, layer);
  if (own < 0 || steps.size() < 5 || steps[3].function != Function::operand ||
      layer.operands[steps[3].arguments[0]] != residual || steps[4].function != Function::add ||
      std::minmax({steps[4].arguments[0], steps[4].arguments[1]}) != std::pair(2, 3) ||
      readers_of(steps, 2).size() > 1 || readers_of(steps, 3).size() > 1)
    return false;
  const std::vector<Tensor> terms = {schedule.slot(own).constant, schedule.slot(shift).constant};
  const Tensor sum = cache.tensor("bias and shift", terms, [&] { return evaluate(Op::Add, terms)[0]; });
  const Shape shape = schedule.slot(own).shape;
  std::ranges::replace(layer.operands, own, schedule.add_slot({"", DType::float32, shape, sum.reshaped(shape)}));
  return true;
}

}  // namespace

std::optional<Affine> affine_of(const Schedule& schedule, const Layer& norm) {
  Affine affine{column_constant(schedule, norm, 2, Function::mul)};
  const size_t next = affine.scale < 0 ? 2 : 4;
  affine.shift = column_constant(schedule, norm, next, Function::add);
  if (norm.epilogue.size() > (affine.shift < 0 ? next - 1 : next + 1)) return std::nullopt;
  return affine;
}

void combine_first(Layer& product, Function function, int slot) {
  add_to_accumulator(product.epilogue, static_cast<int>(product.operands.size()), DType::float32);
  product.epilogue[2].function = function;
  product.operands.push_back(slot);
}

void add_shift(Schedule& schedule, Layer& product, const Tensor& shift, ConstantCache& cache) {
  const Tensor weights = schedule.slot(product.inputs[1]).constant;
  const int own = own_bias(schedule, product);
  const Tensor bias = own < 0 ? Tensor() : schedule.slot(own).constant;
  Shape shape(schedule.slot(product.outputs[0]).shape.size(), 1);
  shape.back() = weights.shape()[1];
  const Tensor sum = cache.tensor("shifted bias", {weights, shift, bias}, [&] {
    Tensor sums = bias ? bias.cast(DType::float64) : Tensor(DType::float64, {shape.back()});
    const float* weight = weights.values<float>().data();
    for (const double by : shift.values<float>()) {
      for (double& total : sums.values<double>()) total += by * *weight++;
    }
    return sums.cast(DType::float32);
  });
  const int slot = schedule.add_slot({"", DType::float32, shape, sum.reshaped(shape)});
  if (own < 0) return combine_first(product, Function::add, slot);
  std::ranges::replace(product.operands, own, slot);
}

void compute_anew(Schedule& schedule, Layer& layer, const Layer& norm, const std::vector<int>& moments, Affine affine,
                  ConstantCache& cache) {
  const int result = norm.outputs[0];
  if (affine.shift >= 0 && takes_in_shift(schedule, layer, result, affine.shift, cache)) affine.shift = -1;
  const std::pair<Function, int> terms[] = {{Function::mul, moments[0]},
                                            {Function::add, moments.size() > 1 ? moments[1] : -1},
                                            {Function::mul, affine.scale},
                                            {Function::add, affine.shift}};
  Expression longer;
  std::vector<int> positions;
  const auto last = [&] { return static_cast<int>(longer.size()) - 1; };
  for (Instruction step : layer.epilogue) {
    for (int i = 0; i < info(step.function).arity; ++i) step.arguments[i] = positions[step.arguments[i]];
    longer.push_back(step);
    for (const auto& [function, slot] : terms) {
      if (step.function != Function::operand || layer.operands[step.arguments[0]] != result || slot < 0) continue;
      longer.push_back({Function::operand, DType::float32, {static_cast<int>(layer.operands.size()), -1, -1}});
      longer.push_back({function, DType::float32, {last() - 1, last(), -1}});
      layer.operands.push_back(slot);
    }
    positions.push_back(last());
  }
  layer.epilogue = std::move(longer);
  std::ranges::replace(layer.operands, result, norm.inputs[0]);
}

}  // namespace ingot::cuda
