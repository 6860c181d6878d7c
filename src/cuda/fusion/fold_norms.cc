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
#include "cuda/fusion/norm_epilogues.h"

namespace ingot::cuda {
namespace {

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
      if (shift) add_shift(schedule_, *product, shift, cache_);
      if (only_measures) combine_first(*product, Function::mul, moments[0]);
      lowered_.notes[product->outputs[0]].norm = {scale, work->centres,
                                                  joins ? std::optional(work->epsilon) : std::nullopt};
      product->operation = {};
      if (joins) Schedule::absorb(*product, norm);
    }
    for (Layer* residual : residuals) compute_anew(schedule_, *residual, norm, moments, *affine, cache_);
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
