#include "quant/bias.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/log.h"
#include "quant/staged_run.h"

namespace ingot {
namespace {

/// Where the layers' biases have been added, in running order, with the axis of their channels.
std::vector<std::pair<std::string, int>> biased_results(const std::vector<Node>& layers, const Uses& uses) {
  std::map<int, std::pair<std::string, int>> in_order;
  for (const Node& layer : layers) {
    const Value result = biased_result(layer, uses);
    in_order[index_of(result.producer())] = {result.name(), input_channel_axis(layer)};
  }
  std::vector<std::pair<std::string, int>> results;
  results.reserve(in_order.size());
  for (const auto& [position, result] : in_order) results.push_back(result);
  return results;
}

using Means = CountedVector<double>;

/// For each tensor; empty if it is.
std::vector<Means> channel_means(const std::vector<Tensor>& tensors, int axis) {
  std::vector<Means> all;
  for (const Tensor& tensor : tensors) {
    Means& means = all.emplace_back(tensor.size() == 0 ? 0 : axis < 0 ? tensor.shape().back() : tensor.shape()[axis]);
    for_each_channel_run(tensor, axis, [&](int64_t channel, std::span<const float> values) {
      means[channel] += std::reduce(values.begin(), values.end(), 0.0);
    });
    for (double& mean : means) mean *= static_cast<double>(means.size()) / static_cast<double>(tensor.size());
  }
  return all;
}

/// The mean of `exact - got` over the batches, less the part of it that may be chance. Without that care, each layer
/// would add the luck of these batches to the error of all others.
CountedVector<float> steady_difference(const std::vector<Means>& exact, const std::vector<Means>& got) {
  constexpr double kCaution = 4;  // A mean within two standard errors of 0 counts as 0.
  Means sums;
  Means squares;
  double count = 0;
  for (size_t batch = 0; batch < got.size(); ++batch) {
    if (got[batch].empty() || exact[batch].empty()) continue;
    sums.resize(got[batch].size());
    squares.resize(sums.size());
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] += exact[batch][i] - got[batch][i];
      squares[i] += std::pow(exact[batch][i] - got[batch][i], 2);
    }
    ++count;
  }
  CountedVector<float> shift(sums.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    const double mean = sums[i] / count;
    const double chance = kCaution * (squares[i] / count - mean * mean) / std::max(count - 1, 1.0);
    if (mean * mean > chance) shift[i] = static_cast<float>(mean - std::max(chance, 0.0) / mean);
  }
  return shift;
}

}  // namespace

BiasCorrector::BiasCorrector(const Graph& exact, const std::vector<Node>& layers, std::span<const TensorMap> batches,
                             size_t largest_tensor_bytes, const ContextOptions& options)
    : uses_(exact), options_(options) {
  // Every batch has a few tensors alive at a time.
  constexpr size_t kMostBytes = size_t{96} << 20;
  constexpr size_t kMostBatches = 32;
  const size_t fitting = kMostBytes / std::max<size_t>(largest_tensor_bytes, 1);
  batches_ = batches.first(std::min(batches.size(), std::clamp<size_t>(fitting, 2, kMostBatches)));
  StagedRun run(exact, batches_, options_);
  for (const auto& [name, axis] : biased_results(layers, uses_)) {
    exact_means_[name] = channel_means(run.advance_to(name), axis);
    report_progress("measuring means", std::ssize(exact_means_), std::ssize(layers));
  }
}

detail::Choices::Shifts BiasCorrector::shifts(const Quantizer::Result& quantized) const {
  detail::Choices::Shifts shifts;
  StagedRun run(quantized.graph, batches_, options_);
  for (const auto& [name, axis] : biased_results(quantized.layers, uses_)) {
    std::vector<Tensor> results = run.advance_to(name);
    const CountedVector<float>& shift = shifts[name] =
        steady_difference(exact_means_.at(name), channel_means(results, axis));
    report_progress("correcting biases", std::ssize(shifts), std::ssize(quantized.layers));
    if (shift.empty()) continue;
    for (Tensor& result : results) {
      for_each_channel_run(result, axis, [&](int64_t channel, std::span<float> values) {
        for (float& value : values) value += shift[channel];
      });
    }
  }
  return shifts;
}

}  // namespace ingot
