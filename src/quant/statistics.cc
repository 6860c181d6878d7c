#include "quant/statistics.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace ingot {
namespace {

/// Widens the extents that channels were seen to have: all of them by `room`, and small ones towards the largest.
struct Widening {
  double room = 1.5;
  double power = 0.5;

  double operator()(double extent, double largest) const {
    return largest > 0 ? std::min(largest, room * largest * std::pow(extent / largest, power)) : 0;
  }
};

/// The widening that would have served each half of the data best, had only the other been seen. A sample has `pixels`
/// values of each channel, and each half `count`.
Widening cross_validated(const std::array<CountedVector<float>, 2>& extents, double count, double pixels) {
  const double largest = std::max(std::ranges::max(extents[0]), std::ranges::max(extents[1]));
  // A peak has neighbours that are nearly as high.
  const double clipped_together = 1 + std::sqrt(pixels) / 2;
  std::pair<double, Widening> best = {INFINITY, {}};
  for (const double power : {1.0, 0.85, 0.7, 0.5, 0.3, 0.0}) {
    for (const double room : {1.0, 1.2, 1.5, 2.0}) {
      const Widening widen{room, power};
      double error = 0;
      for (size_t i = 0; i < extents[0].size(); ++i) {
        const double scale = std::max<double>({extents[0][i], extents[1][i], largest / 20});
        for (const int half : {0, 1}) {
          const double range = widen(extents[half][i], largest);
          const double rounding = count * std::pow(range / 255, 2) / 12;
          error +=
              (rounding + clipped_together * std::pow(std::max(extents[1 - half][i] - range, 0.0), 2)) / scale / scale;
        }
      }
      if (error < best.first) best = {error, widen};
    }
  }
  return best.second;
}

}  // namespace

void StatisticsGatherer::add(const Tensor& tensor) {
  statistics_.histogram.add(tensor);
  const int axis = statistics_.channel_axis;
  if (axis == 0 || tensor.size() == 0) return;
  const Shape& shape = tensor.shape();
  const int64_t channels = axis < 0 ? shape.back() : shape[axis];
  const int64_t samples = shape.size() > 1 ? shape[0] : 1;
  const int64_t sample_size = tensor.size() / samples;
  channels_.resize(channels);
  const float* start = tensor.values<float>().data();
  int64_t half = samples_ % 2;
  for_each_channel_run(tensor, axis, [&](int64_t index, std::span<const float> values) {
    if (values.data() - start == sample_size) std::tie(start, half) = std::pair(values.data(), 1 - half);
    Channel& channel = channels_[index];
    float low = channel.low[half];
    float high = channel.high[half];
    for (const float x : values) {
      low = std::min(low, x);
      high = std::max(high, x);
      channel.sum += x;
      channel.squares += double{x} * x;
    }
    channel.low[half] = low;
    channel.high[half] = high;
  });
  samples_ += samples;
  per_channel_ += tensor.size() / channels;
}

TensorStatistics StatisticsGatherer::result() const {
  TensorStatistics statistics = statistics_;
  if (channels_.empty()) return statistics;
  const auto count = static_cast<double>(per_channel_);
  std::array<CountedVector<float>, 2> extents;
  for (const Channel& channel : channels_) {
    for (const int half : {0, 1}) extents[half].push_back(channel.high[half] - channel.low[half]);
  }
  const Widening widen =
      samples_ > 1 ? cross_validated(extents, count / 2, count / static_cast<double>(samples_)) : Widening();
  for (const Channel& channel : channels_) {
    statistics.means.push_back(static_cast<float>(channel.sum / count));
    statistics.sizes.push_back(static_cast<float>(std::sqrt(channel.squares / count)));
    statistics.lows.push_back(-static_cast<float>(widen(-std::ranges::min(channel.low), -statistics.histogram.min)));
    statistics.highs.push_back(static_cast<float>(widen(std::ranges::max(channel.high), statistics.histogram.max)));
  }
  return statistics;
}

}  // namespace ingot
