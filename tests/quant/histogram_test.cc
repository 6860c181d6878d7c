#include "quant/histogram.h"

#include <cmath>
#include <numeric>

#include "support/support.h"

namespace ingot::test {
namespace {

/// The quantiles of a Laplace distribution of scale 1, in order.
std::vector<float> laplace(int count) {
  std::vector<float> values;
  values.reserve(count);
  for (int i = 0; i < count; ++i)
    values.push_back(static_cast<float>((i % 2 ? 1 : -1) * std::log(1 - (i + 0.5) / count)));
  return values;
}

Histogram histogram_of(const std::vector<float>& values) {
  Histogram histogram;
  histogram.add(Tensor::of({std::ssize(values)}, values));
  return histogram;
}

TEST(Histogram, DoesNotDependOnOrder) {
  std::vector<float> values = laplace(300);
  values.insert(values.end(), {0, 1e-30F, 900});
  Histogram one_by_one;
  for (const float value : values) one_by_one.add(Tensor::scalar(value));
  const Histogram whole = histogram_of(values);
  EXPECT_EQ(one_by_one.counts, whole.counts);
  EXPECT_EQ(whole.exponent, -2);
  EXPECT_EQ(whole.counts[3600], 1U);
  EXPECT_EQ(whole.zeros, 1U);
}

TEST(Histogram, HoldsAnyFiniteValue) {
  const float most = std::numeric_limits<float>::max();
  EXPECT_NEAR(choose_range(histogram_of({-most, 1e-45F}), 127, {}) / most, 1, 1e-3);
  EXPECT_EQ(choose_range(histogram_of({0, 0}), 127, {}), 0);
  EXPECT_TRUE(fails_with([] { histogram_of({1, NAN}); }, "element 1 is NaN"));
  EXPECT_TRUE(fails_with([] { histogram_of({-INFINITY}); }, "element 0 is infinite"));
}

TEST(Range, FollowsTheQuantile) {
  const std::vector<float> values = laplace(100000);
  const Histogram histogram = histogram_of(values);
  const auto percentile = CalibrationMethod::percentile;
  EXPECT_EQ(choose_range(histogram, 127, {.method = CalibrationMethod::min_max}), histogram.largest());
  EXPECT_EQ(choose_range(histogram, 127, {.method = percentile, .quantile = 1}), histogram.largest());
  EXPECT_NEAR(choose_range(histogram, 127, {.method = percentile, .quantile = 0.99}), std::log(100), 0.01);
  EXPECT_NEAR(choose_range(histogram, 127, {.method = percentile, .cutoff = 0.5}), histogram.largest() / 2, 0.01);
}

TEST(Range, HasTheLeastSquaredError) {
  // With 8 steps each side the error is 2 exp(-r) + (r / 8)^2 / 12, which is least at r = 5.03.
  EXPECT_NEAR(choose_range(histogram_of(laplace(100000)), 8, {}), 5.03, 0.05);
}

/// TensorRT's published method, bin by bin.
double plain_divergence(const CountedVector<uint64_t>& counts, size_t length, size_t groups) {
  std::vector<double> p(counts.begin(), counts.begin() + static_cast<int>(length));
  p.back() += std::accumulate(counts.begin() + static_cast<int>(length), counts.end(), 0.0);
  std::vector<double> q(length);
  for (size_t group = 0; group < groups; ++group) {
    double total = 0;
    double filled = 0;
    for (size_t i = group * length / groups; i < (group + 1) * length / groups; ++i) {
      total += static_cast<double>(counts[i]);
      filled += p[i] > 0;
    }
    for (size_t i = group * length / groups; i < (group + 1) * length / groups; ++i)
      q[i] = p[i] > 0 ? total / filled : 0;
  }
  const double p_sum = std::accumulate(p.begin(), p.end(), 0.0);
  const double q_sum = std::accumulate(q.begin(), q.end(), 0.0);
  double divergence = 0;
  for (size_t i = 0; i < length; ++i)
    divergence += p[i] > 0 ? p[i] / p_sum * std::log(p[i] / p_sum / (q[i] / q_sum)) : 0;
  return divergence;
}

TEST(Range, HasTheLeastDivergence) {
  std::vector<float> values = laplace(100000);
  values.push_back(70);
  const Histogram histogram = histogram_of(values);
  const float range = choose_range(histogram, 127, {.method = CalibrationMethod::entropy});
  EXPECT_LT(range, 20);
  const double chosen =
      plain_divergence(histogram.counts, static_cast<size_t>(std::ldexp(range, -histogram.exponent)), 128);
  for (size_t length = 128; length <= 2241; length += 3) {
    EXPECT_LE(chosen, plain_divergence(histogram.counts, length, 128) + 1e-12) << length;
  }
}

}  // namespace
}  // namespace ingot::test
