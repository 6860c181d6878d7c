// PriorBox: SSD's default boxes.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// Width and height in pixels.
using PriorSize = std::array<float, 2>;

/// The boxes around one cell, in order.
std::vector<PriorSize> prior_sizes(const Attributes& attributes) {
  constexpr size_t kMostSizes = 256;
  const auto& least = attr::min_sizes(attributes);
  const auto& most = attr::max_sizes(attributes);
  const auto& given_ratios = attr::aspect_ratios(attributes);
  INGOT_CHECK(!least.empty(), invalid_argument, "needs at least one min size");
  INGOT_CHECK(most.empty() || most.size() == least.size(), invalid_argument, "has {} min sizes but {} max sizes",
              least.size(), most.size());
  INGOT_CHECK(least.size() <= kMostSizes && given_ratios.size() <= kMostSizes, limit_exceeded,
              "takes at most {} sizes and as many aspect ratios", kMostSizes);

  std::vector<double> ratios = {1};
  for (const double ratio : given_ratios) {
    INGOT_CHECK(ratio > 0, invalid_argument, "the aspect ratio {} is not positive", ratio);
    if (std::any_of(ratios.begin(), ratios.end(), [&](double seen) { return std::abs(seen - ratio) < 1e-6; })) continue;
    ratios.push_back(ratio);
    if (attr::flip(attributes)) ratios.push_back(1 / ratio);
  }
  std::vector<PriorSize> sizes;
  const auto add = [&](double side, double ratio) {
    INGOT_CHECK(side > 0, invalid_argument, "sizes must be positive");
    sizes.push_back({static_cast<float>(side * std::sqrt(ratio)), static_cast<float>(side / std::sqrt(ratio))});
  };
  for (size_t i = 0; i < least.size(); ++i) {
    add(least[i], 1);
    if (!most.empty()) add(std::sqrt(least[i] * most[i]), 1);
    for (size_t r = 1; r < ratios.size(); ++r) add(least[i], ratios[r]);
  }
  return sizes;
}

Shapes prior_box_shapes(const OpQuery& query) {
  for (const int input : {0, 1}) {
    INGOT_CHECK(query.dtype(input) == DType::int64 && fits(query.shape(input), {4}), invalid_argument,
                "input {} must be the shape of a [batch, channels, height, width] tensor", input);
  }
  const size_t variances = attr::variances(query.attributes).size();
  INGOT_CHECK(variances == 1 || variances == 4, invalid_argument, "needs 1 or 4 variances, not {}", variances);
  INGOT_CHECK(attr::steps(query.attributes).size() == 2 && attr::image_size(query.attributes).size() == 2,
              invalid_argument, "steps and image_size must each be a height and a width");
  const int64_t per_cell = std::ssize(prior_sizes(query.attributes));
  const Ints grid = query.partial_ints(0).value_or(Ints(4, kUnknownElement));
  if (grid[2] == kUnknownElement || grid[3] == kUnknownElement) return {Shape{1, 2, kFree}};
  INGOT_CHECK(grid[2] >= 0 && grid[3] >= 0, invalid_argument, "the feature map's size is negative");
  return {Shape{1, 2, element_count(Shape{grid[2], grid[3], per_cell, 4})}};
}

void make_priors(const Attributes& attributes, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const auto grid = inputs[0].values<int64_t>().subspan(2);
  std::array<float, 2> image{};  // height, width
  std::array<float, 2> step{};
  for (const int axis : {0, 1}) {
    const int64_t size = attr::image_size(attributes)[axis];
    image[axis] = static_cast<float>(size > 0 ? size : inputs[1].values<int64_t>()[2 + axis]);
    step[axis] = static_cast<float>(attr::steps(attributes)[axis]);
    if (step[axis] <= 0) step[axis] = image[axis] / static_cast<float>(grid[axis]);
  }
  const auto offset = static_cast<float>(attr::offset(attributes));
  const bool clip = attr::clip(attributes);
  const std::vector<PriorSize> sizes = prior_sizes(attributes);

  float* out = outputs[0].values<float>().data();
  for (int64_t row = 0; row < grid[0]; ++row) {
    for (int64_t column = 0; column < grid[1]; ++column) {
      const float x = (static_cast<float>(column) + offset) * step[1];
      const float y = (static_cast<float>(row) + offset) * step[0];
      for (const auto& [width, height] : sizes) {
        for (const float edge : {(x - width / 2) / image[1], (y - height / 2) / image[0], (x + width / 2) / image[1],
                                 (y + height / 2) / image[0]}) {
          *out++ = clip ? std::clamp(edge, 0.0F, 1.0F) : edge;
        }
      }
    }
  }
  const auto& variances = attr::variances(attributes);
  for (int64_t i = 0; i < outputs[0].size() / 2; ++i) out[i] = static_cast<float>(variances[i % variances.size()]);
}

}  // namespace

void add_prior_ops(std::vector<OpDef>& ops) {
  using Reals = Attributes::Reals;
  ops.push_back({
      .id = Op::PriorBox,
      .summary = "(feature map's shape, image's shape): SSD's default boxes, then their variances, as [1, 2, 4 * "
                 "boxes]. `steps` and `image_size` are height and width; 0 takes them from the shapes.",
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {{attr::min_sizes, Reals{}},
                     {attr::max_sizes, Reals{}},
                     {attr::aspect_ratios, Reals{}},
                     {attr::flip, 1},
                     {attr::clip, 0},
                     {attr::variances, Reals{0.1}},
                     {attr::image_size, Ints{0, 0}},
                     {attr::steps, Reals{0, 0}},
                     {attr::offset, 0.5}},
      .parameters = {0, 1},
      .dtypes = [](const OpQuery&) { return std::vector{DType::float32}; },
      .shapes = prior_box_shapes,
      .reference = make_priors,
  });
}

}  // namespace ingot
