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

/// Empty if the tensors are.
CountedVector<double> channel_means(const std::vector<Tensor>& tensors, int axis) {
  CountedVector<double> means;
  double elements = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.size() == 0) continue;
    means.resize(axis < 0 ? tensor.shape().back() : tensor.shape()[axis]);
    elements += static_cast<double>(tensor.size());
    for_each_channel_run(tensor, axis, [&](int64_t channel, std::span<const float> values) {
      means[channel] += std::reduce(values.begin(), values.end(), 0.0);
    });
  }
  for (double& mean : means) mean *= static_cast<double>(means.size()) / elements;
  return means;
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
    const CountedVector<double> means = channel_means(results, axis);
    const CountedVector<double>& exact = exact_means_.at(name);
    CountedVector<float>& shift = shifts[name];
    for (size_t i = 0; i < std::min(means.size(), exact.size()); ++i) {
      const auto difference = static_cast<float>(exact[i] - means[i]);
      shift.push_back(std::isfinite(difference) ? difference : 0);
    }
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
