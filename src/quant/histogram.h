// The magnitudes that a tensor takes, and the range that each calibration method chooses from them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/memory.h"
#include "ingot/quantize.h"

namespace ingot {

/// Bins are a power of two wide and merge in pairs when a larger value comes. So one pass is enough, and the result
/// does not depend on the order of the values. At least half of the bins are in use.
struct Histogram {
  static constexpr int kBins = 4096;
  static constexpr int kLeastExponent = -100;
  static constexpr int kMostExponent = 116;

  float min = 0;  ///< At most 0.
  float max = 0;  ///< At least 0.
  int exponent = kLeastExponent;
  /// Entry i counts the magnitudes in [i, i + 1) * 2^exponent. Zeros are left out: every scale holds them exactly.
  CountedVector<uint64_t> counts = CountedVector<uint64_t>(kBins);
  /// Those of `counts` that are of negative values. A cache of format 1 has none.
  CountedVector<uint64_t> negatives = CountedVector<uint64_t>(kBins);
  uint64_t zeros = 0;

  /// Takes float32. Throws if a value is not finite.
  void add(const Tensor& tensor);
  bool knows_signs() const;
  float largest() const { return max > -min ? max : -min; }
};

/// `counts` up to the last that is not 0.
std::span<const uint64_t> used_counts(std::span<const uint64_t> counts);

/// Throws unless every value is finite.
void check_finite(const Tensor& tensor);

/// Throws if a quantile or cutoff is out of range.
void check_range_options(const QuantizeOptions& options);

/// The magnitude that the integer `steps` is to stand for. 0 if every value was 0.
float choose_range(const Histogram& histogram, int steps, const QuantizeOptions& options);

struct Range {
  float low = 0, high = 0;
};
/// The same for 255 steps that the two signs share.
Range choose_signed_range(const Histogram& histogram, const QuantizeOptions& options);

}  // namespace ingot
