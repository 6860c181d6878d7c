// Random samples. The distributions are written out, since those of <random> differ between libraries.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

Shapes noise_shapes(const OpQuery& query) {
  std::optional<Ints> sizes = query.partial_ints(0);
  if (sizes) std::replace(sizes->begin(), sizes->end(), kUnknownElement, kFree);
  return {sizes};
}

DTypes noise_dtypes(const OpQuery& /*query*/) { return {DType::float32}; }

/// Box and Muller's method.
float normal_sample(std::mt19937& generator) {
  const auto uniform = [&] { return (static_cast<double>(generator()) + 0.5) * 0x1p-32; };
  const double radius = std::sqrt(-2 * std::log(uniform()));
  return static_cast<float>(radius * std::cos(2 * std::numbers::pi * uniform()));
}

/// Neither 0 nor 1.
float uniform_sample(std::mt19937& generator) { return (static_cast<float>(generator() >> 9) + 0.5F) * 0x1p-23F; }

void draw(const Attributes& attributes, std::mt19937 generator, Tensor& samples) {
  INGOT_CHECK(samples, invalid_argument, "a size is negative");
  const auto sample = attr::uniform(attributes) ? uniform_sample : normal_sample;
  for (float& value : samples.values<float>()) value = sample(generator);
}

void run_noise(const Attributes& attributes, Inputs /*inputs*/, Outputs outputs) {
  draw(attributes, std::mt19937(attr::seed(attributes)), outputs[0]);
}

/// It keeps no state, so threads and forked processes never share a sequence.
void run_fresh_noise(const Attributes& attributes, Inputs /*inputs*/, Outputs outputs) {
  std::random_device entropy;
  std::seed_seq seed{entropy(), entropy(), entropy(), entropy()};
  draw(attributes, std::mt19937(seed), outputs[0]);
}

}  // namespace

void add_noise_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::Noise,
      .summary = "(shape): standard normal samples, or uniform ones between 0 and 1, the same on every run",
      .attributes = {{attr::seed, 0}, {attr::uniform, 0}},
      .parameters = {0},
      .dtypes = noise_dtypes,
      .shapes = noise_shapes,
      .reference = run_noise,
  });
  ops.push_back({
      .id = Op::FreshNoise,
      .summary = "(shape): as Noise, but drawn anew on every run",
      .attributes = {{attr::uniform, 0}},
      .parameters = {0},
      .dtypes = noise_dtypes,
      .shapes = noise_shapes,
      .reference = run_fresh_noise,
      .work = [](const OpQuery& query) { return Work{work::Noise{attr::uniform(query.attributes) != 0}}; },
      .foldable = false,
  });
}

}  // namespace ingot
