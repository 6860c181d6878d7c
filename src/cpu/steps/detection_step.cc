// DetectionOutput. All threads sift the scores. One then walks the candidates of all classes together, best first, and
// stops at `keep_top_k` rows: most are never sorted, decoded or compared.
#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "cpu/table.h"
#include "graph/graph.h"
#include "ingot/interrupt.h"
#include "ops/detection.h"

namespace ingot::cpu {
namespace {

class DetectionStep final : public Step {
 public:
  DetectionStep(const StepContext& context, const Layer& layer)
      : detection_(layer.get<Detection>()),
        inputs_(layer.inputs),
        outputs_(layer.outputs),
        scores_(detection_.priors * detection_.classes),
        shares_(std::min<int64_t>(context.target.threads, ceil_div(scores_, 4 * kGrain))) {
    candidates_ = shared_scratch.add<Candidate>(scores_);
    counts_ = shared_scratch.add<int64_t>(shares_);
    classes_ = shared_scratch.add<ClassState>(detection_.classes);
    const int64_t most_accepted = std::min(detection_.keep_top_k, scores_);
    groups_ = shared_scratch.add<BoxGroup>(most_accepted / kLanes + std::min(most_accepted, detection_.classes));
  }

  void run(const Frame& frame) const override {
    for (int64_t image = 0; image < detection_.batch; ++image) {
      const float* scores = frame.at<float>(inputs_[1]) + image * scores_;
      frame.at<int32_t>(outputs_[1])[image] = suppress(frame, image, scores, collect(frame, scores));
    }
  }

 private:
  /// The score above the class and prior, so that the better of two is the lesser.
  using Candidate = uint64_t;
  static constexpr int kLanes = 8;

  /// Accepted boxes of one class, in columns. Unused lanes are empty boxes.
  struct BoxGroup {
    std::array<std::array<float, kLanes>, 4> edges;
    const BoxGroup* earlier;

    bool overlaps(const DetectionBox& box, float threshold) const {
      int hits = 0;
      for (int i = 0; i < kLanes; ++i)
        hits += ingot::overlaps(box, {edges[0][i], edges[1][i], edges[2][i], edges[3][i]}, threshold);
      return hits > 0;
    }
  };

  struct ClassState {
    float threshold;
    int64_t seen = 0, accepted = 0;
    BoxGroup* latest = nullptr;
  };

  Candidate candidate(float score, int64_t label, int64_t prior) const {
    const auto bits = std::bit_cast<uint32_t>(score + 0);  // Adding zero turns -0 into 0.
    return uint64_t{bits >> 31 ? bits : bits ^ INT32_MAX} << 32 | (label * detection_.priors + prior);
  }

  /// Writes the candidates among the scores from `first` to `end`, and returns their number.
  int64_t sift(const float* scores, int64_t first, int64_t end, Candidate* found) const {
    constexpr int64_t kRun = 16;
    const float threshold = detection_.confidence_threshold;
    const auto classes = static_cast<uint32_t>(detection_.classes);
    int64_t count = 0;
    for (; first < end; first += kRun) {
      if (first + kRun <= end) {
        int above = 0;
        for (int64_t i = 0; i < kRun; ++i) above += scores[first + i] > threshold;
        if (above == 0) continue;
      }
      for (auto i = static_cast<uint32_t>(first); i < std::min(first + kRun, end); ++i) {
        if (scores[i] > threshold && i % classes != detection_.background)
          found[count++] = candidate(scores[i], i % classes, i / classes);
      }
    }
    return count;
  }

  std::span<Candidate> collect(const Frame& frame, const float* scores) const {
    auto* candidates = frame.shared<Candidate>(candidates_);
    auto* counts = frame.shared<int64_t>(counts_);
    const auto start = [&](int64_t share) { return scores_ * share / shares_; };
    frame.pool.run(shares_, [&](int64_t share, int /*thread*/) {
      counts[share] = sift(scores, start(share), start(share + 1), candidates + start(share));
    });
    Candidate* end = candidates + counts[0];
    for (int64_t share = 1; share < shares_; end += counts[share++])
      std::memmove(end, candidates + start(share), counts[share] * sizeof(Candidate));
    return {candidates, end};
  }

  /// Puts more than the `sorted` best in order at the front, and returns how many those are now.
  static size_t sort_more(std::span<Candidate> candidates, size_t sorted) {
    check_interrupt();
    const size_t end = std::min(candidates.size(), std::max<size_t>(sorted * 4, 512));
    Candidate* const all = candidates.data();
    // A heap rejects most elements with one comparison while the share that is wanted is small.
    if (end * 32 < candidates.size()) {
      std::partial_sort(all + sorted, all + end, all + candidates.size());
    } else {
      std::nth_element(all + sorted, all + end, all + candidates.size());
      std::sort(all + sorted, all + end);
    }
    return end;
  }

  /// `spare` is the first group that no class has yet.
  bool accept(const DetectionBox& box, ClassState& state, BoxGroup*& spare) const {
    for (const BoxGroup* group = state.latest; group; group = group->earlier) {
      if (group->overlaps(box, state.threshold)) return false;
    }
    const int64_t lane = state.accepted++ % kLanes;
    if (lane == 0) state.latest = &(*spare++ = {{}, state.latest});
    for (int i = 0; i < 4; ++i) state.latest->edges[i][lane] = box[i];
    if (state.threshold > 0.5F) state.threshold *= detection_.eta;
    return true;
  }

  int32_t suppress(const Frame& frame, int64_t image, const float* scores, std::span<Candidate> candidates) const {
    const float* offsets =
        frame.at<float>(inputs_[0]) + image * 4 * (detection_.share_location ? detection_.priors : scores_);
    float* rows = frame.at<float>(outputs_[0]) + image * detection_.keep_top_k * Detection::kColumns;
    detection_.clear_rows(rows, image);
    auto* classes = frame.shared<ClassState>(classes_);
    std::fill_n(classes, detection_.classes, ClassState{detection_.nms_threshold});
    auto* spare = frame.shared<BoxGroup>(groups_);
    const auto priors = static_cast<uint32_t>(detection_.priors);
    int32_t count = 0;
    for (size_t i = 0, sorted = 0; i < candidates.size() && count < detection_.keep_top_k; ++i) {
      if (i == sorted) sorted = sort_more(candidates, sorted);
      const int64_t label = static_cast<uint32_t>(candidates[i]) / priors;
      const int64_t prior = static_cast<uint32_t>(candidates[i]) % priors;
      if (classes[label].seen++ >= detection_.top_k) continue;
      const DetectionBox box = detection_.decode(offsets, frame.at<float>(inputs_[2]), prior, label);
      if (accept(box, classes[label], spare))
        detection_.fill_row(rows + Detection::kColumns * count++, label, scores[prior * detection_.classes + label],
                            box);
    }
    return count;
  }

  Detection detection_;
  std::vector<int> inputs_, outputs_;
  int64_t scores_;  ///< Of one image.
  int64_t shares_;
  size_t candidates_, counts_, classes_, groups_;
};

}  // namespace

void add_detection_kernels(Kernels& table) {
  table.push_back({
      .name = "detection",
      .summary = "DetectionOutput, for fewer than 2^31 scores an image",
      .takes =
          [](const Schedule&, const Layer& layer) {
            const auto* detection = layer.as<Detection>();
            return detection && detection->priors * detection->classes <= INT32_MAX;
          },
      .make = make_step<DetectionStep>,
      .example =
          [](Example& e) {
            const int64_t priors = e.size(1, 300);
            const int64_t classes = e.size(1, 4);
            return add_op(Op::DetectionOutput,
                          {e.input({2, 4 * priors}), e.input({2, classes * priors}), e.weights({1, 2, 4 * priors})},
                          {{attr::classes, classes}, {attr::keep_top_k, e.size(1, 90)}});
          },
  });
}

}  // namespace ingot::cpu
