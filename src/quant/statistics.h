// What calibration learns of one tensor.
#pragma once

#include <array>

#include "base/memory.h"
#include "quant/histogram.h"

namespace ingot {

struct TensorStatistics {
  Histogram histogram;
  /// 1, or -1 for the last. The lists below have an entry for each channel on it, or are empty if it is 0.
  int channel_axis = 0;
  CountedVector<float> means;
  /// The range to expect, which includes 0 and is wider than what was seen, and the root mean square. A cache of format
  /// 1 has none of these.
  CountedVector<float> lows, highs, sizes;
};

/// Gathers one tensor's statistics, batch by batch.
class StatisticsGatherer {
 public:
  explicit StatisticsGatherer(int channel_axis = 0) { statistics_.channel_axis = channel_axis; }

  /// Takes float32. Throws if a value is not finite.
  void add(const Tensor& tensor);
  TensorStatistics result() const;

 private:
  struct Channel {
    std::array<float, 2> low = {}, high = {};  ///< Of the even samples, and of the odd.
    double sum = 0, squares = 0;
  };

  TensorStatistics statistics_;
  CountedVector<Channel> channels_;
  int64_t samples_ = 0;
  int64_t per_channel_ = 0;
};

/// Calls `visit(channel, values)` for each run of a float32 tensor's elements that share an index on `axis`.
template <class Floats, class Visit>
void for_each_channel_run(Floats& tensor, int axis, Visit visit) {
  const Shape& shape = tensor.shape();
  const int64_t channels = axis < 0 ? shape.back() : shape[axis];
  const auto values = tensor.template values<float>();
  if (values.empty()) return;
  const size_t length = axis < 0 ? 1 : values.size() / shape[0] / channels;
  for (size_t start = 0; start < values.size();) {
    for (int64_t channel = 0; channel < channels; ++channel, start += length)
      visit(channel, values.subspan(start, length));
  }
}

}  // namespace ingot
