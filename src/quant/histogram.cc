#include "quant/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"

namespace ingot {
namespace {

/// Sums of a quantity over runs of bins, in constant time each.
class BinSums {
 public:
  /// `term(count, centre)` is one bin's share; positions are in bins.
  template <class Term>
  BinSums(std::span<const uint64_t> counts, Term term) : sums_(counts.size() + 1) {
    for (size_t i = 0; i < counts.size(); ++i) {
      sums_[i + 1] = sums_[i] + term(static_cast<double>(counts[i]), static_cast<double>(i) + 0.5);
    }
  }
  double operator()(size_t first, size_t last) const { return sums_[last] - sums_[first]; }

 private:
  std::vector<double> sums_;
};

/// The number of bins, from `first` up, for which `cost` is least. Among equals, the most.
template <class Cost>
size_t cheapest_length(size_t first, size_t bins, Cost cost) {
  size_t best = bins;
  double least = cost(bins);
  for (size_t length = bins - 1; length >= first; --length) {
    if (const double here = cost(length); here < least) std::tie(best, least) = std::pair(length, here);
  }
  return best;
}

size_t least_squared_error(std::span<const uint64_t> counts, int steps) {
  const BinSums number(counts, [](double count, double) { return count; });
  const BinSums sum(counts, [](double count, double x) { return count * x; });
  const BinSums squares(counts, [](double count, double x) { return count * x * x; });
  const size_t end = counts.size();
  return cheapest_length(1, end, [&](size_t length) {
    const auto range = static_cast<double>(length);
    const double step = range / steps;
    const auto lost = static_cast<size_t>(step / 2);  // These bins round to zero.
    const double clipping = squares(length, end) - 2 * range * sum(length, end) + range * range * number(length, end);
    return squares(0, lost) + number(lost, length) * step * step / 12 + clipping;
  });
}

/// P is the first `length` bins, with all later ones added to its last. Q is those bins without that addition, merged
/// into one group per integer, with each group spread evenly over the bins that P has in it.
size_t least_divergence(std::span<const uint64_t> counts, int steps) {
  const auto information = [](double count, double) { return count > 0 ? count * std::log(count) : 0; };
  const BinSums number(counts, [](double count, double) { return count; });
  const BinSums filled(counts, [](double count, double) { return count > 0 ? 1.0 : 0.0; });
  const BinSums own_information(counts, information);
  const size_t groups = steps + 1;
  const size_t end = counts.size();
  return cheapest_length(groups, end, [&](size_t length) {
    const double last = number(length - 1, end);
    double total = own_information(0, length - 1) + information(last, 0);
    for (size_t group = 0; group < groups; ++group) {
      const size_t from = group * length / groups;
      const size_t to = (group + 1) * length / groups;
      const bool is_last = to == length;
      const double mass = number(from, is_last ? end : to);
      if (mass == 0) continue;
      if (number(from, to) == 0) return std::numeric_limits<double>::infinity();
      total -= mass * std::log(number(from, to) / (is_last ? filled(from, to - 1) + 1 : filled(from, to)));
    }
    return total / number(0, end) + std::log(number(0, length) / number(0, end));
  });
}

size_t quantile_length(std::span<const uint64_t> counts, uint64_t zeros, double quantile) {
  const BinSums number(counts, [](double count, double) { return count; });
  const double allowed_above = (1 - quantile) * (number(0, counts.size()) + static_cast<double>(zeros));
  size_t length = counts.size();
  while (length > 1 && number(length - 1, counts.size()) <= allowed_above) --length;
  return length;
}

}  // namespace

void check_finite(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return;
  const Tensor floats = tensor.cast(DType::float32);
  const std::span<const float> values = floats.values<float>();
  const auto bad = std::ranges::find_if_not(values, [](float x) { return std::isfinite(x); });
  INGOT_CHECK(bad == values.end(), invalid_argument, "element {} is {}, and calibration needs finite values",
              bad - values.begin(), std::isnan(*bad) ? "NaN" : "infinite");
}

void Histogram::add(const Tensor& tensor) {
  const std::span<const float> values = tensor.values<float>();
  // Floats of one sign have the order of their bits, with infinity and NaN last.
  int32_t highest = std::bit_cast<int32_t>(max);
  uint32_t lowest = std::bit_cast<uint32_t>(-std::abs(min));
  for (const float x : values) {
    highest = std::max(highest, std::bit_cast<int32_t>(x));
    lowest = std::max(lowest, std::bit_cast<uint32_t>(x));
  }
  if (!std::isfinite(std::bit_cast<float>(highest)) || !std::isfinite(std::bit_cast<float>(lowest)))
    check_finite(tensor);
  max = std::bit_cast<float>(highest);
  min = std::min(0.0F, std::bit_cast<float>(lowest));
  for (; largest() >= std::ldexp(double{kBins}, exponent); ++exponent) {
    for (CountedVector<uint64_t>* bins : {&counts, &negatives}) {
      for (size_t i = 0; i < kBins / 2; ++i) (*bins)[i] = (*bins)[2 * i] + (*bins)[2 * i + 1];
      std::fill(bins->begin() + kBins / 2, bins->end(), 0);
    }
  }

  // Zeros come in runs, so they take turns among a few spare bins rather than wait for one counter.
  constexpr size_t kSpareBins = 8;
  CountedVector<uint64_t> by_sign(2 * (kBins + kSpareBins));
  const float per_unit = std::ldexp(1.0F, -exponent);
  for (size_t i = 0; i < values.size(); ++i) {
    const auto bits = std::bit_cast<uint32_t>(values[i]);
    const size_t is_zero = bits << 1 == 0;
    ++by_sign[2 * (static_cast<int>(std::abs(values[i]) * per_unit) + is_zero * (kBins + i % kSpareBins)) +
              (bits >> 31)];
  }
  for (size_t i = 0; i < kBins; ++i) {
    counts[i] += by_sign[2 * i] + by_sign[2 * i + 1];
    negatives[i] += by_sign[2 * i + 1];
  }
  zeros = std::accumulate(by_sign.begin() + ptrdiff_t{2} * kBins, by_sign.end(), zeros);
}

bool Histogram::knows_signs() const { return min == 0 || !used_counts(negatives).empty(); }

std::span<const uint64_t> used_counts(std::span<const uint64_t> counts) {
  size_t used = counts.size();
  while (used > 0 && counts[used - 1] == 0) --used;
  return counts.first(used);
}

void check_range_options(const QuantizeOptions& options) {
  for (const auto& [name, value] : {std::pair("quantile", options.quantile), std::pair("cutoff", options.cutoff)}) {
    INGOT_CHECK(value > 0 && value <= 1, invalid_argument, "the {} must be above 0 and at most 1, not {}", name, value);
  }
}

float choose_range(const Histogram& histogram, int steps, const QuantizeOptions& options) {
  const std::span<const uint64_t> counts = used_counts(histogram.counts);
  if (counts.empty()) return 0;

  auto bins = static_cast<double>(counts.size());
  switch (options.method) {
    case CalibrationMethod::mse:
      bins = static_cast<double>(least_squared_error(counts, steps));
      break;
    case CalibrationMethod::entropy:
      bins = static_cast<double>(least_divergence(counts, steps));
      break;
    case CalibrationMethod::percentile:
      bins = std::min(static_cast<double>(quantile_length(counts, histogram.zeros, options.quantile)),
                      options.cutoff * bins);
      break;
    case CalibrationMethod::min_max:
      break;
  }
  return static_cast<float>(std::min<double>(std::ldexp(bins, histogram.exponent), histogram.largest()));
}

Range choose_signed_range(const Histogram& histogram, const QuantizeOptions& options) {
  Histogram below{.max = -histogram.min, .exponent = histogram.exponent, .counts = histogram.negatives};
  Histogram above{.max = histogram.max, .exponent = histogram.exponent, .counts = histogram.counts};
  // To one sign, the values of the other are as good as zeros: no choice of its range clips them.
  below.zeros = above.zeros = histogram.zeros;
  for (size_t i = 0; i < Histogram::kBins; ++i) {
    above.counts[i] -= std::min(above.counts[i], below.counts[i]);
    above.zeros += below.counts[i];
    below.zeros += above.counts[i];
  }
  Range range{histogram.min, histogram.max};
  // The steps that each sign gets follow from the range, and the range from them.
  for (int round = 0; round < 2 && range.high > range.low; ++round) {
    const int fewest = options.method == CalibrationMethod::entropy ? 127 : 1;
    const int high_steps = static_cast<int>(255 * (range.high / (range.high - range.low)));
    range = {-choose_range(below, std::max(255 - high_steps, fewest), options),
             choose_range(above, std::max(high_steps, fewest), options)};
  }
  return range;
}

}  // namespace ingot
