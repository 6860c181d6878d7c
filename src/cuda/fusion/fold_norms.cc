// A norm before dense layers. Its scale and shift go into their weights and biases, and so does taking out the mean.
// What is left is one factor for each row, which the matrix kernel can find while it multiplies.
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
    if (!find_products(result, scale, products) || products.empty()) return;

    // The weights are the same whether it joins or not, so that all batch sizes share them.
    const bool joins = schedule_.slot(norm.inputs[0]).dtype == schedule_.slot(result).dtype &&
                       !leads_to_transpose(result) && pays_to_join(norm, products);
    for (Layer* product : products) {
      if (shift) add_bias(*product, shift);
      lowered_.notes[product->outputs[0]].norm = {scale, work->centres,
                                                  joins ? std::optional(work->epsilon) : std::nullopt};
      product->operation = {};
      if (joins) Schedule::absorb(*product, norm);
    }
    if (joins || !norm.epilogue.empty()) disown_rows(result);
    for (const int reader : readers_[result]) schedule_.layers[reader].inputs[0] = joins ? norm.inputs[0] : result;
    norm.epilogue.clear();
    norm.operands.clear();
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

  /// Whether all that is done with `slot` ends in dense layers, which are then added to `products`.
  bool find_products(int slot, const Tensor& scale, std::vector<Layer*>& products) {
    return std::ranges::count(schedule_.outputs, slot) == 0 && std::ranges::all_of(readers_[slot], [&](int index) {
             Layer& reader = schedule_.layers[index];
             if (!reader.has_input(0) || reader.inputs[0] != slot || std::ranges::count(reader.reads(), slot) != 1)
               return false;
             if (!is_float_matmul(reader))
               return copies_rows(reader) && find_products(reader.outputs[0], scale, products);
             products.push_back(&reader);
             return is_matrix_product(schedule_, reader) && float_type(reader.factors) == schedule_.slot(slot).dtype &&
                    reader.operands.size() < kMostOperands && takes_scale(reader, scale);
           });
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

  /// What the shift adds to each sum joins the product's own bias, if it has one.
  void add_bias(Layer& product, const Tensor& shift) {
    const Tensor weights = constant(product.inputs[1]);
    const int own = column_constant(schedule_, product, 2, Function::add);
    const bool merges = own >= 0 && std::ranges::count(product.operands, own) == 1 &&
                        std::ranges::none_of(std::span(product.epilogue).subspan(3), [](const Instruction& step) {
                          const auto arguments = std::span(step.arguments).first(info(step.function).arity);
                          return std::ranges::any_of(arguments, [](int position) { return position < 2; });
                        });
    const Tensor bias = constant(merges ? own : -1);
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
    if (merges) {
      std::ranges::replace(product.operands, own, slot);
      return;
    }
    add_to_accumulator(product.epilogue, static_cast<int>(product.operands.size()), DType::float32);
    product.operands.push_back(slot);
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
