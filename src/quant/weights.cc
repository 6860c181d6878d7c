#include "quant/weights.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/shape.h"
#include "graph/graph.h"
#include "quant/histogram.h"

namespace ingot {
namespace {

constexpr float kWeightSteps = 127;
/// The far ends of a larger kernel are not neighbours, and balancing it would take quadratic time.
constexpr int64_t kMostBalancedTaps = 256;

Tensor transposed_matrix(const Tensor& matrix) { return evaluate("Transpose", {matrix})[0]; }

/// Rounds one output channel's weights, and returns their scale.
float round_filter(std::span<const float> weights, std::span<int8_t> integers) {
  float largest = 0;
  for (const float weight : weights) largest = std::max(largest, std::abs(weight));
  const float scale = std::isnormal(largest / kWeightSteps) ? largest / kWeightSteps : 1;
  for (size_t i = 0; i < weights.size(); ++i) integers[i] = static_cast<int8_t>(std::rint(weights[i] / scale));
  return scale;
}

/// Neighbouring pixels are alike, so the errors of one kernel's taps add up. This rounds the other way those taps that
/// were nearest to a tie, until the errors cancel.
void balance_kernel(std::span<const float> weights, std::span<int8_t> integers, float scale) {
  const auto error = [&](size_t i) { return weights[i] / scale - static_cast<float>(integers[i]); };
  float total = 0;
  for (size_t i = 0; i < weights.size(); ++i) total += error(i);
  const float direction = total > 0 ? 1 : -1;
  for (; total * direction > 0.5F; total -= direction) {
    size_t nearest = 0;
    for (size_t i = 1; i < weights.size(); ++i) {
      if (error(i) * direction > error(nearest) * direction) nearest = i;
    }
    integers[nearest] =
        static_cast<int8_t>(std::clamp(static_cast<float>(integers[nearest]) + direction, -kWeightSteps, kWeightSteps));
  }
}

/// How much lower one output channel is, on average, for the rounding of its weights.
double mean_shortfall(std::span<const float> weights, std::span<const int8_t> integers, double scale,
                      std::span<const float> means) {
  const size_t taps = weights.size() / means.size();
  double shortfall = 0;
  for (size_t channel = 0; channel < means.size(); ++channel) {
    double lost = 0;
    for (size_t i = channel * taps; i < (channel + 1) * taps; ++i) lost += weights[i] - integers[i] * scale;
    shortfall += lost * means[channel];
  }
  return shortfall;
}

}  // namespace

QuantizedWeights quantize_weights(const Node& layer, std::span<const float> input_means) {
  const bool is_conv = layer.op() == "Conv";
  const Tensor filters = is_conv ? layer.input(1).constant() : transposed_matrix(layer.input(1).constant());
  with_context(fmt::format("the weights of {}", describe(layer)), [&] { check_finite(filters); });
  const int64_t channels = filters.shape()[0];
  const int64_t inputs = filters.shape()[1];
  const int64_t groups = is_conv ? layer.attributes().integer("groups") : 1;
  const int64_t size = filters.size() / channels;
  const int64_t taps = size / inputs;

  QuantizedWeights result{Tensor(DType::int8, filters.shape()), Tensor(DType::float32, {channels}), is_conv ? 0 : 1};
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto weights = filters.values<float>().subspan(channel * size, size);
    const auto integers = result.integers.values<int8_t>().subspan(channel * size, size);
    const float scale = result.scales.values<float>()[channel] = round_filter(weights, integers);
    for (int64_t first = 0; taps > 1 && taps <= kMostBalancedTaps && first < size; first += taps) {
      balance_kernel(weights.subspan(first, taps), integers.subspan(first, taps), scale);
    }
    if (std::ssize(input_means) != inputs * groups) continue;
    const auto means = input_means.subspan(channel / (channels / groups) * inputs, inputs);
    result.corrections.push_back(mean_shortfall(weights, integers, scale, means));
  }
  if (!is_conv) result.integers = transposed_matrix(result.integers);
  return result;
}

}  // namespace ingot
