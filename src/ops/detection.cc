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

constexpr int64_t kDetectionColumns = 7;

using DetectionBox = std::array<float, 4>;

struct DetectionCandidate {
  float score;
  int32_t label;
  int64_t prior;

  /// The better one is the lesser.
  bool operator<(const DetectionCandidate& other) const {
    return std::tie(other.score, label, prior) < std::tie(score, other.label, other.prior);
  }
};

/// Accepted boxes of one class, in columns so that the overlap test vectorises.
class AcceptedBoxes {
 public:
  void add(const DetectionBox& box) {
    if (count_ % kLanes == 0) groups_.emplace_back();
    for (int i = 0; i < 4; ++i) groups_.back()[i][count_ % kLanes] = box[i];
    ++count_;
  }

  bool overlap(const DetectionBox& box, float threshold) const {
    const float area = (box[2] - box[0]) * (box[3] - box[1]);
    for (const auto& [left, top, right, bottom] : groups_) {
      int hits = 0;
      for (int i = 0; i < kLanes; ++i) {
        const float width = std::min(box[2], right[i]) - std::max(box[0], left[i]);
        const float height = std::min(box[3], bottom[i]) - std::max(box[1], top[i]);
        const float common = width * height;
        const float iou = common / (area + (right[i] - left[i]) * (bottom[i] - top[i]) - common);
        hits += static_cast<int>(width > 0) & static_cast<int>(height > 0) & static_cast<int>(iou > threshold);
      }
      if (hits > 0) return true;
    }
    return false;
  }

 private:
  static constexpr int kLanes = 8;
  CountedVector<std::array<std::array<float, kLanes>, 4>> groups_;  ///< Unused lanes are empty boxes.
  int64_t count_ = 0;
};

/// Decodes and suppresses the boxes of one image.
///
/// Whether a box is accepted depends only on better boxes of its class. So all classes are walked together, best
/// candidate first, and the walk ends at `keep_top_k` rows: most candidates are never sorted, decoded or compared.
class Detector {
 public:
  Detector(const Detection& detection, const float* offsets, const float* priors)
      : detection_(detection), offsets_(offsets), priors_(priors) {}

  /// Writes all but the first column of the real rows, and returns their number.
  int32_t detect(const float* scores, float* rows) {
    collect(scores);
    CountedVector<ClassState> classes(candidates_.empty() ? 0 : detection_.classes,
                                      {.threshold = detection_.nms_threshold});
    int32_t count = 0;
    for (size_t i = 0; i < candidates_.size() && count < detection_.keep_top_k; ++i) {
      if (i == sorted_) sort_more();
      const DetectionCandidate& candidate = candidates_[i];
      ClassState& state = classes[candidate.label];
      if (state.seen++ >= detection_.top_k) continue;
      const DetectionBox box = decode(candidate);
      if (state.accepted.overlap(box, state.threshold)) continue;
      state.accepted.add(box);
      if (state.threshold > 0.5F) state.threshold *= detection_.eta;

      float* row = rows + kDetectionColumns * count++;
      row[1] = static_cast<float>(candidate.label);
      row[2] = candidate.score;
      for (int k = 0; k < 4; ++k) row[3 + k] = detection_.clip ? std::clamp(box[k], 0.0F, 1.0F) : box[k];
    }
    return count;
  }

 private:
  struct ClassState {
    float threshold = 0;
    int64_t seen = 0;
    AcceptedBoxes accepted = {};
  };

  void collect(const float* scores) {
    const float threshold = detection_.confidence_threshold;
    const int64_t classes = detection_.classes;
    for (int64_t prior = 0; prior < detection_.priors; ++prior, scores += classes) {
      for (int32_t label = 0; label < classes; ++label) {
        if (scores[label] > threshold && label != detection_.background) {
          candidates_.push_back({scores[label], label, prior});
        }
      }
    }
  }

  void sort_more() {
    const size_t end = std::min(candidates_.size(), std::max<size_t>(sorted_ * 4, 512));
    const auto first = candidates_.begin() + static_cast<ptrdiff_t>(sorted_);
    const auto last = candidates_.begin() + static_cast<ptrdiff_t>(end);
    // A heap rejects most elements with one comparison while the share that is wanted is small.
    if (end * 32 < candidates_.size()) {
      std::partial_sort(first, last, candidates_.end());
    } else {
      std::nth_element(first, last, candidates_.end());
      std::sort(first, last);
    }
    sorted_ = end;
  }

  DetectionBox decode(const DetectionCandidate& candidate) const {
    const int64_t slot =
        detection_.share_location ? candidate.prior : candidate.prior * detection_.classes + candidate.label;
    const float* prior = priors_ + 4 * candidate.prior;
    const float* variances = prior + 4 * detection_.priors;
    DetectionBox moves{};
    for (int i = 0; i < 4; ++i) moves[i] = offsets_[4 * slot + i] * (detection_.variance_in_offsets ? 1 : variances[i]);

    DetectionBox box{};
    for (const int axis : {0, 1}) {
      const float size = prior[axis + 2] - prior[axis];
      if (detection_.code == BoxCode::center_size) {
        const float centre = (prior[axis] + prior[axis + 2]) / 2 + moves[axis] * size;
        const float half = std::exp(moves[axis + 2]) * size / 2;
        box[axis] = centre - half;
        box[axis + 2] = centre + half;
      } else {
        const float unit = detection_.code == BoxCode::corner_size ? size : 1;
        for (const int edge : {axis, axis + 2}) box[edge] = prior[edge] + moves[edge] * unit;
      }
    }
    return box;
  }

  const Detection& detection_;
  const float* offsets_;
  const float* priors_;
  CountedVector<DetectionCandidate> candidates_;
  size_t sorted_ = 0;  ///< The best this many candidates are in order at the front.
};

void detect_boxes(const Attributes& attributes, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const Detection detection = resolve_detection(attributes, inputs[0].shape(), inputs[1].shape(), inputs[2].shape());
  const auto of_image = [&](auto elements, int64_t image) {
    const size_t size = elements.size() / detection.batch;
    return elements.subspan(image * size, size);
  };
  for (int64_t image = 0; image < detection.batch; ++image) {
    const std::span<float> rows = of_image(outputs[0].values<float>(), image);
    std::fill(rows.begin(), rows.end(), 0.0F);
    for (size_t i = 0; i < rows.size(); i += kDetectionColumns) {
      rows[i] = static_cast<float>(image);
      rows[i + 1] = -1;
    }
    Detector detector(detection, of_image(inputs[0].values<float>(), image).data(), inputs[2].values<float>().data());
    outputs[1].values<int32_t>()[image] =
        detector.detect(of_image(inputs[1].values<float>(), image).data(), rows.data());
  }
}

Work detection_work(const OpQuery& query) {
  return {resolve_detection(query.attributes, query.shape(0), query.shape(1), query.shape(2))};
}

}  // namespace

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
        return {Shape{detection.batch, 1, detection.keep_top_k, kDetectionColumns}, Shape{detection.batch}};
      },
      .reference = detect_boxes,
      .work = detection_work,
  });
}

}  // namespace ingot
