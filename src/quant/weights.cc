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

Tensor transposed_matrix(const Tensor& matrix) { return evaluate(Op::Transpose, {matrix})[0]; }

/// Calls `visit(output channel, input channel, weight)` in the order that they are stored in.
template <class Visit>
void for_each_weight(const Node& layer, Visit visit) {
  const Tensor& weights = layer.input(1).constant();
  const Shape& shape = weights.shape();
  const bool is_conv = op_of(layer) == Op::Conv;
  const int64_t per_group = shape[0] / (is_conv ? attr::groups(layer) : 1);
  const int64_t taps = weights.size() / shape[0] / shape[1];
  const float* next = weights.values<float>().data();
  for (int64_t outer = 0; outer < shape[0]; ++outer) {
    const int64_t first_input = outer / per_group * shape[1];
    for (int64_t inner = 0; inner < shape[1]; ++inner) {
      for (int64_t tap = 0; tap < taps; ++tap)
        visit(is_conv ? outer : inner, is_conv ? first_input + inner : outer, *next++);
    }
  }
}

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

QuantizedWeights quantize_weights(const Node& layer, std::span<const float> input_means,
                                  std::span<const float> factors) {
  const bool is_conv = op_of(layer) == Op::Conv;
  Tensor filters = layer.input(1).constant();
  with_context(fmt::format("the weights of {}", describe(layer)), [&] { check_finite(filters); });
  CountedVector<float> means(input_means.begin(), input_means.end());
  if (!factors.empty()) {
    filters = filters.clone();
    float* next = filters.values<float>().data();
    for_each_weight(layer, [&](int64_t, int64_t input, float weight) { *next++ = weight * factors[input]; });
    for (size_t i = 0; i < means.size(); ++i) means[i] /= factors[i];
  }
  if (!is_conv) filters = transposed_matrix(filters);
  const int64_t channels = filters.shape()[0];
  const int64_t inputs = filters.shape()[1];
  const int64_t groups = is_conv ? attr::groups(layer) : 1;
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
    if (std::ssize(means) != inputs * groups) continue;
    const auto own_means = std::span(means).subspan(channel / (channels / groups) * inputs, inputs);
    result.corrections.push_back(mean_shortfall(weights, integers, scale, own_means));
  }
  if (!is_conv) result.integers = transposed_matrix(result.integers);
  return result;
}

double rounding_noise(const Node& layer, std::span<const float> input_sizes, float scale,
                      std::span<const float> factors) {
  struct Output {
    double largest = 0, squares = 0, inputs = 0, signal = 0;
  };
  CountedVector<Output> outputs(layer.input(1).shape()[op_of(layer) == Op::Conv ? 0 : 1]);
  CountedVector<double> scaled_sizes(input_sizes.begin(), input_sizes.end());
  for (size_t i = 0; i < factors.size(); ++i) scaled_sizes[i] /= factors[i];
  for_each_weight(layer, [&](int64_t channel, int64_t input, float stored) {
    const double weight = factors.empty() ? stored : stored * factors[input];
    const double size = scaled_sizes[input] * scaled_sizes[input];
    Output& output = outputs[channel];
    output.largest = std::max(output.largest, std::abs(weight));
    output.squares += weight * weight;
    output.inputs += size;
    output.signal += weight * weight * size;
  });
  double noise = 0;
  double signal = 0;
  for (const Output& output : outputs) {
    noise += (output.squares * scale * scale + output.inputs * std::pow(output.largest / kWeightSteps, 2)) / 12;
    signal += output.signal;
  }
  return signal > 0 ? noise / signal : 0;
}

}  // namespace ingot
