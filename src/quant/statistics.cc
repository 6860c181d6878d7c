#include "quant/statistics.h"

#include <algorithm>
#include <cmath>

namespace ingot {

void StatisticsGatherer::add(const Tensor& tensor) {
  statistics_.histogram.add(tensor);
  const int axis = statistics_.channel_axis;
  if (axis == 0 || tensor.size() == 0) return;
  const int64_t channels = axis < 0 ? tensor.shape().back() : tensor.shape()[axis];
  sums_.resize(channels);
  squares_.resize(channels);
  statistics_.lows.resize(channels);
  statistics_.highs.resize(channels);
  for_each_channel_run(tensor, axis, [&](int64_t channel, std::span<const float> values) {
    float low = statistics_.lows[channel];
    float high = statistics_.highs[channel];
    double sum = 0;
    double square = 0;
    for (const float x : values) {
      low = std::min(low, x);
      high = std::max(high, x);
      sum += x;
      square += double{x} * x;
    }
    statistics_.lows[channel] = low;
    statistics_.highs[channel] = high;
    sums_[channel] += sum;
    squares_[channel] += square;
  });
  per_channel_ += tensor.size() / channels;
}

TensorStatistics StatisticsGatherer::result() const {
  TensorStatistics statistics = statistics_;
  const auto count = static_cast<double>(per_channel_);
  for (const double sum : sums_) statistics.means.push_back(static_cast<float>(sum / count));
  for (const double square : squares_) statistics.sizes.push_back(static_cast<float>(std::sqrt(square / count)));
  return statistics;
}

}  // namespace ingot
