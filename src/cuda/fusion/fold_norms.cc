// A norm before dense layers. Its scale and shift go into their weights and biases, and so does taking out the mean.
// What is left is one factor for each row, which the matrix kernel can find while it multiplies. Else a layer finds it
// beforehand, which spares the norm's writing. A dense layer that adds the norm's result as a residual computes it
// anew.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// The slots of a norm's epilogue that is no more than a constant scale and shift for each column, or -1.
struct Affine {
  int scale = -1, shift = -1;
};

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

std::optional<Affine> affine_of(const Schedule& schedule, const Layer& norm) {
  Affine affine{column_constant(schedule, norm, 2, Function::mul)};
  const size_t next = affine.scale < 0 ? 2 : 4;
  affine.shift = column_constant(schedule, norm, next, Function::add);
  if (norm.epilogue.size() > (affine.shift < 0 ? next - 1 : next + 1)) return std::nullopt;
  return affine;
}

/// How often the expression uses the result of step `position`.
int64_t readings(const Expression& expression, int position) {
  int64_t count = 0;
  for (const Instruction& step : expression)
    count += std::ranges::count(std::span(step.arguments).first(info(step.function).arity), position);
  return count;
}

/// Infinite if any element is not finite.
float largest_magnitude(const Tensor& tensor) {
  uint32_t bits = 0;
  for (const float x : tensor.values<float>()) bits = std::max(bits, std::bit_cast<uint32_t>(x) & 0x7fffffff);
  return std::bit_cast<float>(std::min(bits, 0x7f800000U));
}

class NormFolder {
 public:
  NormFolder(Lowered& lowered, const ProgramOptions& options, ConstantCache& cache)
      : lowered_(lowered), schedule_(lowered.schedule), options_(options), cache_(cache), readers_(schedule_) {}

  void fold(Layer& norm) {
    const auto* work = norm.as<work::Norm>();
    const int result = norm.outputs[0];
    if (!work || norm.outputs.size() > 1 || work->axis != rank_of(schedule_.slot(result).shape) - 1) return;
    const std::optional<Affine> affine = affine_of(schedule_, norm);
    if (!affine || !is_half(schedule_.slot(result).dtype)) return;
    const Tensor scale = constant(affine->scale);
    const Tensor shift = constant(affine->shift);
    if (shift && !std::isfinite(largest_magnitude(shift))) return;

    std::vector<Layer*> products;
    std::vector<Layer*> residuals;
    for (const int index : readers_[result]) {
      Layer& reader = schedule_.layers[index];
      if (takes_as_residual(reader, result)) {
        residuals.push_back(&reader);
      } else if (!find_products(reader, result, scale, products)) {
        return;
      }
    }
    if (products.empty() || is_output(result)) return;
    const int x = norm.inputs[0];
    const bool reads_as_stored = schedule_.slot(x).dtype == schedule_.slot(result).dtype && !leads_to_transpose(result);
    const bool takes_factors = reads_as_stored && std::ranges::all_of(products, [&](const Layer* product) {
                                 return product->inputs[0] == result && has_room_for_rows(*product, 2);
                               });
    if (!residuals.empty() && !takes_factors) return;

    // The weights are the same whether it joins or not, so that all batch sizes share them.
    const bool joins = reads_as_stored && residuals.empty() && pays_to_join(norm, products);
    const bool only_measures = takes_factors && !joins;
    std::vector<int> moments;
    if (only_measures) moments.push_back(number_per_row(result));
    if (!residuals.empty() && work->centres) moments.push_back(number_per_row(result));
    for (Layer* product : products) {
      if (shift) add_bias(*product, shift);
      if (only_measures) combine_first(*product, Function::mul, moments[0]);
      lowered_.notes[product->outputs[0]].norm = {scale, work->centres,
                                                  joins ? std::optional(work->epsilon) : std::nullopt};
      product->operation = {};
      if (joins) Schedule::absorb(*product, norm);
    }
    for (Layer* residual : residuals) compute_anew(*residual, norm, moments, *affine);
    if (joins || only_measures || !norm.epilogue.empty()) disown_rows(result);
    for (const int reader : readers_[result]) {
      if (joins || only_measures) std::ranges::replace(schedule_.layers[reader].inputs, result, x);
    }
    norm.epilogue.clear();
    norm.operands.clear();
    if (!only_measures) return;
    norm.work = {work::RowMoments{*work}};
    norm.operation = {};
    norm.outputs = moments;
  }

 private:
  Tensor constant(int slot) const { return slot < 0 ? Tensor() : schedule_.slot(slot).constant; }

  bool copies_rows(const Layer& layer) const {
    return layer.epilogue.empty() && moves_rows(schedule_, layer) &&
           schedule_.slot(layer.outputs[0]).dtype == schedule_.slot(layer.inputs[0]).dtype;
  }

  /// Scaled weights must stay well inside FP16's range.
  bool takes_scale(const Layer& product, const Tensor& scale) {
    const Tensor& weights = schedule_.slot(product.inputs[1]).constant;
    if (!weights || weights.shape().size() != 2 || weights.dtype() != DType::float32) return false;
    const Tensor& largest = lowered_.findings.emplace_back(
        cache_.tensor("largest", {weights}, [&] { return Tensor::scalar(largest_magnitude(weights)); }));
    const float bound = largest.values<float>()[0] * (scale ? largest_magnitude(scale) : 1);
    return bound > 0x1p-10F && bound < 0x1p14F;
  }

  bool is_output(int slot) const { return std::ranges::count(schedule_.outputs, slot) > 0; }

  /// Whether all that `reader` does with `slot` ends in dense layers, which are then added to `products`.
  bool find_products(Layer& reader, int slot, const Tensor& scale, std::vector<Layer*>& products) {
    if (!reader.has_input(0) || reader.inputs[0] != slot || std::ranges::count(reader.reads(), slot) != 1) return false;
    if (is_float_matmul(reader)) {
      products.push_back(&reader);
      return is_matrix_product(schedule_, reader) && float_type(reader.factors) == schedule_.slot(slot).dtype &&
             reader.operands.size() < kMostOperands && takes_scale(reader, scale);
    }
    const int copy = reader.outputs[0];
    return copies_rows(reader) && !is_output(copy) && std::ranges::all_of(readers_[copy], [&](int index) {
             return find_products(schedule_.layers[index], copy, scale, products);
           });
  }

  /// Whether its rows are those of its first factor, and its epilogue can take that many more operands.
  bool has_room_for_rows(const Layer& product, size_t operands) const {
    return !lowered_.note(product).row_places && product.operands.size() + operands <= kMostOperands;
  }

  bool takes_as_residual(const Layer& layer, int slot) const {
    return is_float_matmul(layer) && is_matrix_product(schedule_, layer) && has_room_for_rows(layer, 4) &&
           std::ranges::count(layer.inputs, slot) == 0 && std::ranges::count(layer.operands, slot) == 1 &&
           schedule_.slot(layer.outputs[0]).shape == schedule_.slot(slot).shape;
  }

  int number_per_row(int slot) {
    Shape shape = schedule_.slot(slot).shape;
    shape.back() = 1;
    return schedule_.add_slot({"", DType::float32, shape});
  }

  /// A norm can write its rows where a Transpose would put them, and then costs no more than that would alone.
  bool leads_to_transpose(int slot) const {
    return std::ranges::any_of(readers_[slot], [&](int index) {
      const Layer& reader = schedule_.layers[index];
      return reader.is<work::Transpose>() || (reader.is<work::Reshape>() && leads_to_transpose(reader.outputs[0]));
    });
  }

  /// The slot and its moved copies are no longer the graph's tensors of those names.
  void disown_rows(int slot) {
    schedule_.slots[slot].in_source = false;
    for (const int index : readers_[slot]) {
      if (!is_float_matmul(schedule_.layers[index])) disown_rows(schedule_.layers[index].outputs[0]);
    }
  }

  bool pays_to_join(const Layer& norm, const std::vector<Layer*>& products) const {
    const Description& speeds = *options_.target.speeds;
    double flops = 0;
    for (const Layer* product : products) flops += product->work.flops;
    const auto bytes = static_cast<double>(2 * bytes_of(schedule_.slot(norm.outputs[0])));
    return speeds.matrix.norm_share * flops / speeds.matrix.wgmma_products <
           std::max(speeds.matrix.start * options_.plan.units, bytes / speeds.memory_bytes);
  }

  /// The slot of the bias that the epilogue starts by adding, if nothing else needs that or the bare sums; else -1.
  int own_bias(const Layer& product) const {
    const int slot = column_constant(schedule_, product, 2, Function::add);
    const bool is_private = slot >= 0 && std::ranges::count(product.operands, slot) == 1 &&
                            readings(product.epilogue, 0) == 1 && readings(product.epilogue, 1) == 1;
    return is_private ? slot : -1;
  }

  /// Makes the epilogue start by combining the sums with a slot.
  static void combine_first(Layer& product, Function function, int slot) {
    add_to_accumulator(product.epilogue, static_cast<int>(product.operands.size()), DType::float32);
    product.epilogue[2].function = function;
    product.operands.push_back(slot);
  }

  /// What the shift adds to each sum joins the product's own bias, if it has one.
  void add_bias(Layer& product, const Tensor& shift) {
    const Tensor weights = constant(product.inputs[1]);
    const int own = own_bias(product);
    const Tensor bias = constant(own);
    Shape shape(schedule_.slot(product.outputs[0]).shape.size(), 1);
    shape.back() = weights.shape()[1];
    const Tensor sum = cache_.tensor("shifted bias", {weights, shift, bias}, [&] {
      Tensor sums = bias ? bias.cast(DType::float64) : Tensor(DType::float64, {shape.back()});
      const float* weight = weights.values<float>().data();
      for (const double by : shift.values<float>()) {
        for (double& total : sums.values<double>()) total += by * *weight++;
      }
      return sums.cast(DType::float32);
    });
    const int slot = schedule_.add_slot({"", DType::float32, shape, sum.reshaped(shape)});
    own >= 0 ? void(std::ranges::replace(product.operands, own, slot)) : combine_first(product, Function::add, slot);
  }

  /// Whether the epilogue starts as (sums + bias) + residual, so that the bias can take in a shift of the residual.
  bool takes_in_shift(Layer& layer, int residual, int shift) {
    const Expression& steps = layer.epilogue;
    const int own = own_bias(layer);
    if (own < 0 || steps.size() < 5 || steps[3].function != Function::operand ||
        layer.operands[steps[3].arguments[0]] != residual || steps[4].function != Function::add ||
        std::minmax({steps[4].arguments[0], steps[4].arguments[1]}) != std::pair(2, 3) || readings(steps, 2) > 1 ||
        readings(steps, 3) > 1)
      return false;
    const std::vector<Tensor> terms = {constant(own), constant(shift)};
    const Tensor sum = cache_.tensor("bias and shift", terms, [&] { return evaluate(Op::Add, terms)[0]; });
    const Shape shape = schedule_.slot(own).shape;
    std::ranges::replace(layer.operands, own, schedule_.add_slot({"", DType::float32, shape, sum.reshaped(shape)}));
    return true;
  }

  /// Has the epilogue read the norm's input in place of its result.
  void compute_anew(Layer& layer, const Layer& norm, const std::vector<int>& moments, Affine affine) {
    const int result = norm.outputs[0];
    if (affine.shift >= 0 && takes_in_shift(layer, result, affine.shift)) affine.shift = -1;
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

  Lowered& lowered_;
  Schedule& schedule_;
  const ProgramOptions& options_;
  ConstantCache& cache_;
  Readers readers_;
};

}  // namespace

void fold_norms(Lowered& lowered, const ProgramOptions& options, ConstantCache& cache) {
  if (!options.target.hopper) return;
  NormFolder folder(lowered, options, cache);
  for (Layer& layer : lowered.schedule.layers) folder.fold(layer);
  lowered.schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
