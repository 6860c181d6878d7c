#include "ops/detection.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>

#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

struct DetectionCandidate {
  float score;
  int64_t label, prior;

  /// The better one is the lesser.
  bool operator<(const DetectionCandidate& other) const {
    return std::tie(other.score, label, prior) < std::tie(score, other.label, other.prior);
  }
};

/// Whether a box is accepted depends only on better boxes of its class, so all classes are walked together.
int32_t detect_in_image(const Detection& detection, const float* offsets, const float* scores, const float* priors,
                        float* rows) {
  CountedVector<DetectionCandidate> candidates;
  for (int64_t i = 0; i < detection.priors * detection.classes; ++i) {
    if (scores[i] > detection.confidence_threshold && i % detection.classes != detection.background)
      candidates.push_back({scores[i], i % detection.classes, i / detection.classes});
  }
  std::sort(candidates.begin(), candidates.end());
  struct OfClass {
    float threshold;
    int64_t seen = 0;
    CountedVector<DetectionBox> accepted = {};
  };
  CountedVector<OfClass> classes(candidates.empty() ? 0 : detection.classes, {detection.nms_threshold});
  int32_t count = 0;
  for (const auto& [score, label, prior] : candidates) {
    if (count == detection.keep_top_k) break;
    OfClass& own = classes[label];
    if (own.seen++ >= detection.top_k) continue;
    const DetectionBox box = detection.decode(offsets, priors, prior, label);
    if (std::ranges::any_of(own.accepted, [&](const auto& other) { return overlaps(box, other, own.threshold); }))
      continue;
    own.accepted.push_back(box);
    if (own.threshold > 0.5F) own.threshold *= detection.eta;
    detection.fill_row(rows + Detection::kColumns * count++, label, score, box);
  }
  return count;
}

void detect_boxes(const Attributes& attributes, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const Detection detection = resolve_detection(attributes, inputs[0].shape(), inputs[1].shape(), inputs[2].shape());
  const auto of_image = [&](auto elements, int64_t image) {
    const size_t size = elements.size() / detection.batch;
    return elements.subspan(image * size, size);
  };
  for (int64_t image = 0; image < detection.batch; ++image) {
    const std::span<float> rows = of_image(outputs[0].values<float>(), image);
    detection.clear_rows(rows.data(), image);
    outputs[1].values<int32_t>()[image] = detect_in_image(detection, of_image(inputs[0].values<float>(), image).data(),
                                                          of_image(inputs[1].values<float>(), image).data(),
                                                          inputs[2].values<float>().data(), rows.data());
  }
}

Work detection_work(const OpQuery& query) {
  return {resolve_detection(query.attributes, query.shape(0), query.shape(1), query.shape(2))};
}

}  // namespace

DetectionBox Detection::decode(const float* offsets, const float* all_priors, int64_t index, int64_t label) const {
  const int64_t slot = share_location ? index : index * classes + label;
  const float* prior = all_priors + 4 * index;
  const float* variances = prior + 4 * priors;
  DetectionBox moves{};
  for (int i = 0; i < 4; ++i) moves[i] = offsets[4 * slot + i] * (variance_in_offsets ? 1 : variances[i]);

  DetectionBox box{};
  for (const int axis : {0, 1}) {
    const float size = prior[axis + 2] - prior[axis];
    if (code == BoxCode::center_size) {
      const float centre = (prior[axis] + prior[axis + 2]) / 2 + moves[axis] * size;
      const float half = std::exp(moves[axis + 2]) * size / 2;
      box[axis] = centre - half;
      box[axis + 2] = centre + half;
    } else {
      const float unit = code == BoxCode::corner_size ? size : 1;
      for (const int edge : {axis, axis + 2}) box[edge] = prior[edge] + moves[edge] * unit;
    }
  }
  return box;
}

void Detection::clear_rows(float* rows, int64_t image) const {
  const std::array<float, kColumns> blank = {static_cast<float>(image), -1};
  for (int64_t row = 0; row < keep_top_k; ++row) std::ranges::copy(blank, rows + row * kColumns);
}

void Detection::fill_row(float* row, int64_t label, float score, const DetectionBox& box) const {
  row[1] = static_cast<float>(label);
  row[2] = score;
  for (int i = 0; i < 4; ++i) row[3 + i] = clip ? std::clamp(box[i], 0.0F, 1.0F) : box[i];
}

Detection resolve_detection(const Attributes& attributes, const Shape& offsets, const Shape& scores,
                            const Shape& priors) {
  constexpr int64_t kMostInt32 = std::numeric_limits<int32_t>::max();
  Detection detection{
      .classes = attr::classes(attributes),
      .background = attr::background(attributes),
      .top_k = attr::top_k(attributes),
      .keep_top_k = attr::keep_top_k(attributes),
      .confidence_threshold = static_cast<float>(attr::confidence_threshold(attributes)),
      .nms_threshold = static_cast<float>(attr::nms_threshold(attributes)),
      .eta = static_cast<float>(attr::eta(attributes)),
      .code = static_cast<BoxCode>(choice(attributes, attr::code, {"corner", "center_size", "corner_size"})),
      .share_location = attr::share_location(attributes) != 0,
      .variance_in_offsets = attr::variance_in_offsets(attributes) != 0,
      .clip = attr::clip(attributes) != 0,
  };
  INGOT_CHECK(detection.classes > 0 && detection.classes <= kMostInt32, invalid_argument, "cannot have {} classes",
              detection.classes);
  INGOT_CHECK(detection.nms_threshold >= 0, invalid_argument, "nms_threshold cannot be negative");
  INGOT_CHECK(detection.eta > 0 && detection.eta <= 1, invalid_argument, "eta must be in (0, 1]");
  INGOT_CHECK(offsets.size() >= 2 && scores.size() >= 2 && fits({offsets[0]}, {scores[0]}), invalid_argument,
              "offsets {} and scores {} must start with the same batch axis", to_string(offsets), to_string(scores));
  INGOT_CHECK(priors.size() >= 3 && fits({priors[0], priors[1]}, {1, 2}), invalid_argument,
              "priors must be [1, 2, 4 * boxes], not {}", to_string(priors));
  detection.batch = std::max(offsets[0], scores[0]);

  const int64_t coordinates = element_count(priors, 2, rank_of(priors));
  INGOT_CHECK(coordinates == kFree || coordinates % 4 == 0, invalid_argument, "priors {} are not whole boxes",
              to_string(priors));
  detection.priors = coordinates == kFree ? kFree : coordinates / 4;
  for (const auto& [name, shape, each] :
       {std::tuple("offsets", &offsets, detection.share_location ? 4 : 4 * detection.classes),
        std::tuple("scores", &scores, detection.classes)}) {
    const int64_t wanted = element_count(Shape{detection.priors, each});
    INGOT_CHECK(fits({element_count(*shape, 1, rank_of(*shape))}, {wanted}), invalid_argument,
                "{} priors need {} {} per image, but their shape is {}", detection.priors, wanted, name,
                to_string(*shape));
  }

  if (detection.top_k < 0 || detection.top_k > detection.priors) detection.top_k = detection.priors;
  if (detection.keep_top_k < 0) {
    const bool has_background = detection.background >= 0 && detection.background < detection.classes;
    detection.keep_top_k = element_count(Shape{detection.top_k, detection.classes - (has_background ? 1 : 0)});
  }
  INGOT_CHECK(detection.keep_top_k <= kMostInt32, limit_exceeded, "cannot keep {} boxes", detection.keep_top_k);
  return detection;
}

void add_detection_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::DetectionOutput,
      .summary = "(offsets, scores, priors): decodes and suppresses SSD's boxes. Gives [batch, 1, keep_top_k, 7] rows "
                 "of image, class, score and corners, best first, and each image's int32 count. -1 means no limit.",
      .min_inputs = 3,
      .max_inputs = 3,
      .attributes = {{attr::classes, 0},
                     {attr::background, 0},
                     {attr::share_location, 1},
                     {attr::code, "corner"},
                     {attr::variance_in_offsets, 0},
                     {attr::confidence_threshold, -std::numeric_limits<double>::infinity()},
                     {attr::nms_threshold, 0.3},
                     {attr::eta, 1.0},
                     {attr::top_k, -1},
                     {attr::keep_top_k, -1},
                     {attr::clip, 1}},
      .dtypes =
          [](const OpQuery& query) {
            for (const int input : {0, 1, 2}) {
              INGOT_CHECK(query.dtype(input) == DType::float32, invalid_argument, "input {} must be float32", input);
            }
            return std::vector{DType::float32, DType::int32};
          },
      .shapes = [](const OpQuery& query) -> Shapes {
        const Detection detection = resolve_detection(query.attributes, query.shape(0), query.shape(1), query.shape(2));
        return {Shape{detection.batch, 1, detection.keep_top_k, Detection::kColumns}, Shape{detection.batch}};
      },
      .reference = detect_boxes,
      .work = detection_work,
  });
}

}  // namespace ingot
