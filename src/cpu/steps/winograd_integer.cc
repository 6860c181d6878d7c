// Winograd's method for 3x3 ConvInteger, with exact sums. See `integer_winograd_kernels`.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/integer_filters.h"
#include "cpu/steps/winograd_base.h"

namespace ingot::cpu {
namespace {

constexpr int kTaps = 3;

/// The whole numbers that take a filter's taps to each point.
std::vector<std::array<int16_t, kTaps>> integer_coefficients(int side) {
  std::vector<std::array<int16_t, kTaps>> coefficients(side);
  for (int point = 0; point < side; ++point) {
    const int scale = integer_filter_scale(side) / (point == side - 1 ? integer_last_scale(side) : 1);
    for (int tap = 0; tap < kTaps; ++tap) {
      coefficients[point][tap] = static_cast<int16_t>(std::lround(scale * filter_coefficient(side, kTaps, point, tap)));
    }
  }
  return coefficients;
}

/// Combines three runs of `count` numbers, which follow each other at `taps` and fill whole vectors.
void combine_taps(const std::array<int16_t, kTaps> factors, const int16_t* __restrict taps, int64_t count,
                  int16_t* __restrict to) {
  // At -O2 the compiler vectorises only loops that leave no remainder.
  for (int64_t first = 0; first < count; first += 8) {
    for (int j = 0; j < 8; ++j) {
      const int64_t i = first + j;
      to[i] =
          static_cast<int16_t>(factors[0] * taps[i] + factors[1] * taps[count + i] + factors[2] * taps[2 * count + i]);
    }
  }
}

const int32_t* pack_integer_winograd_filters(const StepContext& context, const Layer& layer, const Geometry& geometry,
                                             const FilterLayout& layout, int side) {
  const std::vector<Tensor> sources = weight_sources(context.schedule, layer);
  return context.pack<int32_t>(fmt::format("cpu integer winograd {}, {}", side, layout.key()), sources, [&] {
    const CountedVector<int32_t> zeros = weight_zero_points(context.schedule, layer, geometry.output_channels);
    const std::vector<std::array<int16_t, kTaps>> coefficients = integer_coefficients(side);
    const int64_t channels = layout.group_inputs;
    const int64_t depth = round_up(channels, 2);
    Buffer packed(checked_multiply(depth * layout.total_width, side * side) * sizeof(int16_t));
    context.fill(packed, std::ssize(layout.panels), [&](int64_t index) {
      const Panel& panel = layout.panels[index];
      const int64_t size = depth * panel.width;
      CountedVector<int16_t> column(layout.depth());
      CountedVector<int16_t> taps(layout.taps * size);
      for (int64_t i = 0; i < panel.columns; ++i) {
        read_column(sources[0], geometry, layout, panel.column + i, zeros[panel.column + i], column.data());
        for (int64_t tap = 0; tap < layout.taps; ++tap) {
          for (int64_t k = 0; k < channels; ++k) {
            taps[tap * size + (k / 2 * panel.width + i) * 2 + k % 2] = column[tap * channels + k];
          }
        }
      }
      CountedVector<int16_t> row(kTaps * size);
      for (int y = 0; y < side; ++y) {
        combine_taps(coefficients[y], taps.data(), kTaps * size, row.data());
        for (int x = 0; x < side; ++x) {
          combine_taps(coefficients[x], row.data(), size,
                       packed.as<int16_t>() + ((y * side + x) * layout.total_width + panel.start) * depth);
        }
      }
    });
    return packed;
  });
}

struct Magnitudes {
  int64_t sum = 0, absolute_sum = 0;
  int largest = 0;
};

/// Of `count` weights from `first` on, less their zero point.
template <class Byte>
Magnitudes magnitudes_of(const Tensor& weights, int64_t first, int64_t count, int32_t zero_point) {
  Magnitudes found;
  for (const Byte byte : weights.values<Byte>().subspan(first, count)) {
    const int weight = byte - zero_point;
    found.sum += weight;
    found.absolute_sum += std::abs(weight);
    found.largest = std::max(found.largest, std::abs(weight));
  }
  return found;
}

/// The largest side for which no input can make a transformed weight or a scaled sum overflow, or 0.
int largest_exact_side(const StepContext& context, const Layer& layer, const Geometry& geometry,
                       const FilterLayout& layout) {
  const int64_t below =
      input_zero_point(context.schedule, layer) + (context.slot(layer.inputs[0]).dtype == DType::int8 ? 128 : 0);
  const int64_t above = 255 - below;
  const std::vector<Tensor> sources = weight_sources(context.schedule, layer);
  return *context.pack<int>(fmt::format("cpu exact winograd side, {} steps below zero", below), sources, [&] {
    const CountedVector<int32_t> zeros = weight_zero_points(context.schedule, layer, geometry.output_channels);
    const auto add_up = sources[0].dtype() == DType::int8 ? magnitudes_of<int8_t> : magnitudes_of<uint8_t>;
    int64_t largest_sum = 0;
    int largest_weight = 0;
    for (int64_t i = 0; i < geometry.output_channels; ++i) {
      const auto [sum, absolute_sum, largest] = add_up(sources[0], i * layout.depth(), layout.depth(), zeros[i]);
      const int64_t positive = (absolute_sum + sum) / 2;
      const int64_t negative = absolute_sum - positive;
      largest_weight = std::max(largest_weight, largest);
      largest_sum = std::max({largest_sum, positive * above + negative * below, positive * below + negative * above});
    }
    Buffer result(sizeof(int));
    for (const int side : {4, 6}) {
      int gain = 0;
      for (const auto& [a, b, c] : integer_coefficients(side))
        gain = std::max(gain, std::abs(a) + std::abs(b) + std::abs(c));
      if (largest_weight * gain * gain <= INT16_MAX && largest_sum << integer_sum_shift(side) <= INT32_MAX) {
        *result.as<int>() = side;
      }
    }
    return result;
  });
}

class IntegerWinogradStep final : public WinogradStep<int32_t> {
 public:
  IntegerWinogradStep(const StepContext& context, const Layer& layer, const WinogradPlan& plan)
      : WinogradStep(context, layer, plan, nullptr,
                     {.gemm = integer_gemm(context.target.isa, IntegerFactors::int16_pairs),
                      .transforms = integer_winograd_kernels(context.target.isa, plan.side),
                      .channels_per_word = 2,
                      .zero_point = input_zero_point(context.schedule, layer)}) {
    kernel = "int8 " + kernel;
    weights_ = pack_integer_winograd_filters(context, layer, geometry_, layout_, plan.side);
    if (layer.epilogue.empty()) return;
    epilogue_.emplace(context, layer, DType::int32);
    reserve_tile();
  }

 private:
  void finish(const Frame& frame, int thread, const Tile& tile, OutputTile job) const override {
    if (epilogue_) divert(frame, thread, job);
    arithmetic_.transforms.output(job);
    if (epilogue_) apply(*epilogue_, frame, tile, job);
  }

  std::optional<IntegerEpilogue> epilogue_;  ///< Unless the sums are the result.
};

}  // namespace

StepPtr make_integer_winograd_step(const StepContext& context, const Layer& layer, const WinogradPlan& plan) {
  return std::make_unique<IntegerWinogradStep>(context, layer, plan);
}

StepPtr try_integer_winograd(const StepContext& context, const Layer& layer) {
  WinogradLayer candidate{.geometry = geometry_of(context.schedule, layer), .integer = true};
  const Geometry& geometry = candidate.geometry;
  if (geometry.x.kernel != kTaps || !suits_winograd(context.target, candidate)) return nullptr;
  const GemmKernel<int32_t> gemm = integer_gemm(context.target.isa, IntegerFactors::int16_pairs);
  const FilterLayout layout(context.cache, geometry, gemm.lanes, gemm.panel_columns);
  candidate.largest_side = largest_exact_side(context, layer, geometry, layout);
  const std::optional<WinogradPlan> plan = plan_winograd(context.target, candidate);
  return plan ? make_integer_winograd_step(context, layer, *plan) : nullptr;
}

}  // namespace ingot::cpu
