// What a model has served, as Triton's statistics and as Prometheus's metrics.
#pragma once

#include <array>
#include <chrono>
#include <mutex>

#include "report.h"

namespace ingot::serve {

using Clock = std::chrono::steady_clock;

/// Any thread may use it.
class Statistics {
 public:
  enum Outcome : uint8_t { success, failure, refused };

  /// `waited` is the part of `took` in the queue, and `ran` the part on the device.
  void count_request(Outcome outcome, int64_t rows = 0, Clock::duration took = {}, Clock::duration waited = {},
                     Clock::duration ran = {});
  void count_run();
  cli::Json as_json(const std::string& model) const;
  /// Appends each family's samples, by the family's name and type.
  void add_metrics(const std::string& model, size_t queued, std::map<std::string, std::string>& families) const;

 private:
  static constexpr std::array kBucketSeconds = {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
                                                0.05,   0.1,     0.25,   0.5,   1.0,    2.5,   5.0,  10.0};

  mutable std::mutex mutex_;
  std::array<int64_t, 3> requests_{};
  std::array<int64_t, kBucketSeconds.size()> buckets_{};
  int64_t rows_ = 0, runs_ = 0;
  std::chrono::nanoseconds took_{}, waited_{}, ran_{};
  std::chrono::milliseconds last_{};
};

}  // namespace ingot::serve
