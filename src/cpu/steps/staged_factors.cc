#include "cpu/steps/staged_factors.h"

#include <cmath>
#include <random>
#include <utility>

#include "cpu/kernels/bf16.h"
#include "cpu/kernels/paired.h"

namespace ingot::cpu {
namespace {

class Bf16Factors final : public StagedFactors {
 public:
  Bf16Factors(const StepContext& context, const Tensor& constant, const Geometry& geometry, const FilterLayout& layout)
      : kernels_(bf16_kernels(context.target.isa)) {
    name = "bf16";
    words = ceil_div(layout.depth(), 2);
    weights = context.pack<float>("cpu bf16 filters, " + layout.key(), {constant}, [&] {
      Buffer packed(checked_multiply(words, layout.total_width) * sizeof(float));
      context.fill(packed, std::ssize(layout.panels), [&](int64_t index) {
        Panel panel = layout.panels[index];
        float* to = packed.as<float>() + std::exchange(panel.start, 0) * words;
        CountedVector<float> floats(layout.depth() * panel.width);
        pack_constant_panel(context, constant, geometry, layout, panel, floats.data());
        kernels_.pack(floats.data(), panel.width, layout.depth(), panel.columns, to);
      });
      return packed;
    });
  }

  int64_t staged_size(int64_t capacity) const override { return capacity * pitch() + kernels_.gemm.lanes; }
  void stage(const Runs& rows, float* staged, int64_t /*capacity*/) const override {
    kernels_.narrow(rows, staged, pitch());
  }
  void multiply(Gemm<float>& gemm, int64_t /*panel*/, int64_t first_word, float* staged,
                int64_t /*capacity*/) const override {
    gemm.a = staged + first_word;
    gemm.a_pitch = pitch();
    kernels_.gemm.run(gemm);
  }

 private:
  const Bf16Kernels& kernels_;
};

/// Turns the rows' sizes into powers of two of up to 1. Their signs are arbitrary, so that the products of pairs do not
/// add up, as they would after a ReLU.
void sizes_to_gains(std::span<float> sizes) {
  constexpr int kLeastExponent = -40;
  const float largest = std::ranges::max(sizes);
  std::minstd_rand signs;  // NOLINT(cert-msc51-cpp): results must repeat.
  for (float& size : sizes) {
    if (size > 0)
      size = std::ldexp(signs() & 1024 ? 1.0F : -1.0F, std::max(std::ilogb(size / largest * 1.41F), kLeastExponent));
  }
}

/// The buffer holds the weights, a gain for each of their rows, and then the terms of each panel.
class PairedFactors final : public StagedFactors {
 public:
  PairedFactors(const StepContext& context, const Tensor& constant, const Geometry& geometry,
                const FilterLayout& layout)
      : kernels_(*paired_kernels(context.target.isa)) {
    name = "paired";
    words = layout.depth();
    pass_multiple = kernels_.group;
    row_multiple = kernels_.braided_rows;
    const int64_t panels = std::ssize(layout.panels);
    const int64_t gains_start = checked_multiply(words, layout.total_width);
    const int64_t terms_start = gains_start + round_up(words, 16);
    weights = context.pack<float>("cpu paired filters, " + layout.key(), {constant}, [&] {
      Buffer packed(terms_start * sizeof(float) + panels * sizeof(PairedPanel));
      auto* start = packed.as<float>();
      CountedVector<float> sizes(panels * words);
      context.fill(packed, panels, [&](int64_t index) {
        const Panel& panel = layout.panels[index];
        pack_constant_panel(context, constant, geometry, layout, panel, start);
        kernels_.weigh_rows(start + panel.start * words, words, panel.width, &sizes[index * words]);
      });
      const std::span gains(start + gains_start, words);
      for (int64_t index = 0; index < panels; ++index)
        std::transform(gains.begin(), gains.end(), &sizes[index * words], gains.begin(), std::plus());
      sizes_to_gains(gains);
      context.fill(packed, panels, [&](int64_t index) {
        const Panel& panel = layout.panels[index];
        kernels_.convert(start + panel.start * words, words, panel.width, gains.data(),
                         reinterpret_cast<PairedPanel*>(start + terms_start)[index]);
      });
      return packed;
    });
    gains_ = weights + gains_start;
    panels_ = reinterpret_cast<const PairedPanel*>(weights + terms_start);
  }

  int64_t staged_size(int64_t capacity) const override {
    return (round_up(capacity, row_multiple) + PairedRows::batch(words)) * pitch() +
           (capacity + 1) * int64_t{sizeof(PairedRow) / sizeof(float)};
  }
  void stage(const Runs& rows, float* staged, int64_t capacity) const override {
    kernels_.stage(rows, gains_, rows_in(staged, capacity));
  }
  void multiply(Gemm<float>& gemm, int64_t panel, int64_t first_word, float* staged, int64_t capacity) const override {
    gemm.a = staged + first_word;
    kernels_.multiply(gemm, rows_in(staged, capacity), panels_[panel]);
  }

  void unpack(int64_t index, const Panel& panel, float* rows, int64_t pitch) const override {
    const float* scales = panels_[index].scales;
    for (int64_t place = 0; place < words; ++place) {
      const int64_t k = kernels_.row_at(place, words);
      const float* from = weights + panel.start * words + place * panel.width;
      const float gain = gains_[k];
#pragma omp simd
      for (int64_t i = 0; i < panel.columns; ++i) rows[k * pitch + i] = from[i] * scales[i] * gain;
    }
  }

 private:
  PairedRows rows_in(float* staged, int64_t capacity) const {
    float* spare = staged + round_up(capacity, row_multiple) * pitch();
    auto* rows = reinterpret_cast<PairedRow*>(spare + PairedRows::batch(words) * pitch());
    return {staged, pitch(), spare, rows, &rows[capacity].place};
  }

  const PairedKernels& kernels_;
  const float* gains_;
  const PairedPanel* panels_;
};

/// Plain sums of whole numbers are exact, which a model may count on. And scaling needs room above the weights.
bool can_pair(const StepContext& context, const Tensor& weights) {
  return *context.pack<bool>("cpu can pair", {weights}, [&] {
    const auto values = weights.values<float>();
    Buffer answer(sizeof(bool));
    *answer.as<bool>() = !are_whole_numbers(weights) &&
                         row_kernels(context.target.isa).magnitude(values.data(), 1, std::ssize(values), 0) < 1e12F;
    return answer;
  });
}

/// Threads share the rows of a small picture, and each would stage them all. With AVX2 any product of few rows loses,
/// so there one that may have few counts too. Sizes that may differ in another plan are ignored, so that one form of
/// the weights serves all.
bool has_few_rows(const StepContext& context, const Layer& layer, const Geometry& geometry) {
  constexpr int64_t kFewestRows = 144;
  const FreeAxes free_axes = context.target.free_axes;
  const bool is_dense = layer.get<work::Product>().is_matrices();
  if (!pairs_only_many_rows(context.target) && (is_dense || free_axes == FreeAxes::any)) return false;
  if (free_axes == FreeAxes::any) return true;
  const Shape& shape = context.slot(layer.outputs[0]).shape;
  const int first_counted = free_axes == FreeAxes::first && shape.size() > 1 ? 1 : 0;
  if (is_dense) return element_count(shape, first_counted, rank_of(shape) - 1) < kFewestRows;
  const int64_t images = free_axes == FreeAxes::first ? geometry.z.output : geometry.batch;
  return images * geometry.y.output * geometry.x.output < kFewestRows;
}

/// Whether the saving outweighs staging each row and scaling each result. The costs are in multiplications, measured on
/// Zen 5 so that a product about breaks even where another program has the core's second thread.
bool pays_to_pair(const Target& target, const Geometry& geometry, int64_t depth) {
  constexpr int64_t kLeastDepth = 144;
  constexpr int64_t kScaling = 96;
  const int64_t staging = geometry.taps() > 1 ? 320 : 128;
  const int64_t columns = geometry.output_channels;
  return target.has_spare_adders && paired_kernels(target.isa) && geometry.groups == 1 && depth >= kLeastDepth &&
         depth * columns >= staging * depth + kScaling * columns;
}

}  // namespace

std::unique_ptr<StagedFactors> staged_factors(const StepContext& context, const Layer& layer, const Geometry& geometry,
                                              const FilterLayout& layout) {
  const Tensor& weights = context.slot(layer.inputs[1]).constant;
  if (layer.precision == Precision::bf16 && layout.merged == 1)
    return std::make_unique<Bf16Factors>(context, weights, geometry, layout);
  if (pays_to_pair(context.target, geometry, layout.depth()) && !has_few_rows(context, layer, geometry) &&
      can_pair(context, weights))
    return std::make_unique<PairedFactors>(context, weights, geometry, layout);
  return nullptr;
}

}  // namespace ingot::cpu
