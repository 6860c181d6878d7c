#include "ops/detection.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/shape.h"
#include "support/support.h"

namespace ingot {
namespace {

using DetectedRow = std::array<float, 7>;

Tensor priors_on_grid(int64_t height, int64_t width, const Attributes& attributes) {
  return evaluate(Op::PriorBox, {ints_tensor({1, 8, height, width}), ints_tensor({1, 3, 100, 200})}, attributes)[0];
}

float box_iou(const DetectedRow& a, const DetectedRow& b) {
  const float width = std::min(a[5], b[5]) - std::max(a[3], b[3]);
  const float height = std::min(a[6], b[6]) - std::max(a[4], b[4]);
  if (width <= 0 || height <= 0) return 0;
  return width * height / ((a[5] - a[3]) * (a[6] - a[4]) + (b[5] - b[3]) * (b[6] - b[4]) - width * height);
}

DetectedRow decoded_row(const Detection& d, const float* l, const float* p, DetectedRow row) {
  const float w = p[2] - p[0];
  const float h = p[3] - p[1];
  std::array<float, 4> m{};
  for (int i = 0; i < 4; ++i) m[i] = l[i] * (d.variance_in_offsets ? 1 : p[4 * d.priors + i]);
  for (int i = 0; i < 4; ++i) {
    const float size = i % 2 == 0 ? w : h;
    const float centre = (p[i % 2] + p[i % 2 + 2]) / 2 + m[i % 2] * size;
    row[3 + i] = d.code == BoxCode::center_size ? centre + (i < 2 ? -0.5F : 0.5F) * std::exp(m[i % 2 + 2]) * size
                                                : p[i] + m[i] * (d.code == BoxCode::corner_size ? size : 1);
  }
  return row;
}

/// Caffe's way: each class on its own to the end, and only then the best of all.
std::vector<DetectedRow> detect_class_by_class(const Detection& d, const std::vector<Tensor>& inputs, int64_t image) {
  const auto by_score = [](const DetectedRow& a, const DetectedRow& b) { return a[2] > b[2]; };
  std::vector<DetectedRow> all;
  for (int64_t label = 0; label < d.classes; ++label) {
    std::vector<DetectedRow> candidates;
    for (int64_t prior = 0; prior < d.priors && label != d.background; ++prior) {
      const int64_t place = (image * d.priors + prior) * d.classes + label;
      const float score = inputs[1].values<float>()[place];
      if (!(score > d.confidence_threshold)) continue;
      candidates.push_back(decoded_row(
          d, &inputs[0].values<float>()[4 * (d.share_location ? place / d.classes : place)],
          &inputs[2].values<float>()[4 * prior], {static_cast<float>(image), static_cast<float>(label), score}));
    }
    std::stable_sort(candidates.begin(), candidates.end(), by_score);
    candidates.resize(std::min<size_t>(candidates.size(), d.top_k));
    const auto first = std::ssize(all);
    float threshold = d.nms_threshold;
    for (const DetectedRow& row : candidates) {
      if (std::any_of(all.begin() + first, all.end(), [&](auto& kept) { return box_iou(row, kept) > threshold; }))
        continue;
      all.push_back(row);
      if (threshold > 0.5F) threshold *= d.eta;
    }
  }
  std::stable_sort(all.begin(), all.end(), by_score);
  all.resize(std::min<size_t>(all.size(), d.keep_top_k));
  return all;
}

TEST(PriorBox, ListsSquaresThenRatiosAndKeepsFractions) {
  using Reals = Attributes::Reals;
  const Tensor priors = priors_on_grid(
      1, 2, {{"min_sizes", Reals{20.5}}, {"max_sizes", Reals{82}}, {"aspect_ratios", Reals{1, 4, 0.25}}});
  std::vector<float> want;
  for (const float x : {50.0F, 150.0F}) {
    for (const auto& [w, h] : {std::pair(20.5F, 20.5F), {41, 41}, {41, 10.25F}, {10.25F, 41}}) {
      want.insert(want.end(), {(x - w / 2) / 200, (50 - h / 2) / 100, (x + w / 2) / 200, (50 + h / 2) / 100});
    }
  }
  want.resize(64, 0.1F);
  EXPECT_TRUE(test::is_close(priors, Tensor::of({1, 2, 32}, want), 1e-6));
}

TEST(PriorBox, TakesStepsImageSizeOffsetAndClipping) {
  using Reals = Attributes::Reals;
  const Tensor priors = priors_on_grid(1, 1,
                                       {{"min_sizes", Reals{8}},
                                        {"steps", Reals{8, 24}},
                                        {"image_size", Ints{10, 20}},
                                        {"offset", 0.25},
                                        {"clip", 1},
                                        {"variances", Reals{1, 2, 3, 4}}});
  EXPECT_TRUE(test::is_close(priors, Tensor::of<float>({1, 2, 4}, {0.1, 0, 0.5, 0.6, 1, 2, 3, 4}), 1e-6));
}

TEST(DetectionOutput, EqualsSuppressingClassByClass) {
  constexpr int64_t kClasses = 40;
  const Tensor priors = priors_on_grid(
      15, 15, {{"min_sizes", Attributes::Reals{30, 50}}, {"variances", Attributes::Reals{0.1, 0.15, 0.2, 0.25}}});
  const std::vector<Attributes> settings = {
      {{"code", "center_size"}, {"top_k", 20}, {"keep_top_k", 200}, {"nms_threshold", 0.45}},
      {{"code", "center_size"}, {"top_k", 3}, {"keep_top_k", 200}, {"variance_in_offsets", 1}},
      {{"code", "corner"}, {"confidence_threshold", 0.875}, {"background", -1}, {"clip", 0}},
      {{"code", "corner_size"}, {"share_location", 0}, {"top_k", 30}, {"nms_threshold", 0.7}, {"eta", 0.9}},
      {{"confidence_threshold", 2}, {"keep_top_k", 5}},
  };
  for (Attributes attributes : settings) {
    attributes = complete_attributes(definition(Op::DetectionOutput), attributes.set("classes", kClasses));
    Tensor scores = test::random_tensor({2, 450 * kClasses}, 1);
    for (float& score : scores.values<float>()) score = std::round(score * 64) / 64;  // many ties
    scores.values<float>()[5] = NAN;
    const int64_t sets = attributes.integer("share_location") ? 1 : kClasses;
    const std::vector inputs = {test::random_tensor({2, 1800 * sets}, 2), scores, priors};
    const Detection d = resolve_detection(attributes, inputs[0].shape(), scores.shape(), priors.shape());

    std::vector<float> rows;
    std::vector<int32_t> counts;
    for (int64_t image = 0; image < 2; ++image) {
      std::vector<DetectedRow> found = detect_class_by_class(d, inputs, image);
      counts.push_back(static_cast<int32_t>(found.size()));
      found.resize(d.keep_top_k, {static_cast<float>(image), -1});
      for (const DetectedRow& row : found) {
        for (int i = 0; i < 7; ++i) rows.push_back(d.clip && i >= 3 ? std::clamp(row[i], 0.0F, 1.0F) : row[i]);
      }
    }
    EXPECT_EQ(counts[0] == 0, d.confidence_threshold > 1);
    const std::vector<Tensor> got = evaluate(Op::DetectionOutput, inputs, attributes);
    EXPECT_TRUE(test::is_close(got[0], Tensor::of({2, 1, d.keep_top_k, 7}, rows), 1e-7));
    EXPECT_TRUE(test::is_close(got[1], Tensor::of({2}, counts)));
  }
}

TEST(DetectionOutput, SaysWhichInputDisagrees) {
  const std::vector inputs = {Tensor(DType::float32, {1, 8}), Tensor(DType::float32, {1, 6}),
                              Tensor(DType::float32, {1, 2, 8})};
  EXPECT_TRUE(test::fails_with(
      [&] {
        evaluate(Op::DetectionOutput, inputs, {{"classes", 4}});
      },
      "2 priors need 8 scores"));
}

}  // namespace
}  // namespace ingot
