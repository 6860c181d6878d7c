#include "metrics.h"

#include <algorithm>
#include <cmath>

namespace ingot::cli {

double area_under_roc(std::vector<float> positives, const std::vector<float>& negatives) {
  const auto is_nan = [](float score) { return std::isnan(score); };
  if (positives.empty() || negatives.empty() || std::ranges::any_of(positives, is_nan) ||
      std::ranges::any_of(negatives, is_nan))
    return NAN;
  std::ranges::sort(positives);
  double wins = 0;
  // Negatives are far more among pixels, so only the positives are sorted.
  for (const float score : negatives) {
    const auto [level, above] = std::equal_range(positives.cbegin(), positives.cend(), score);
    wins += static_cast<double>(positives.cend() - above) + static_cast<double>(above - level) / 2;
  }
  return wins / static_cast<double>(positives.size()) / static_cast<double>(negatives.size());
}

double overlap(const Box& a, const Box& b, bool is_crowd) {
  const auto area = [](const Box& box) { return double{box.right - box.left} * (box.bottom - box.top); };
  const double width = std::min(a.right, b.right) - std::max(a.left, b.left);
  const double height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
  if (width <= 0 || height <= 0) return 0;
  return width * height / (is_crowd ? area(a) : area(a) + area(b) - width * height);
}

void AveragePrecision::add(std::vector<Box> found, const std::vector<TrueBox>& truth) {
  constexpr int kMostOfAClass = 100;
  for (const TrueBox& each : truth) classes_[each.box.label].truths += each.is_crowd ? 0 : 1;
  std::ranges::stable_sort(found, std::greater(), &Box::score);
  std::map<int64_t, int> seen;
  std::vector<std::array<bool, kThresholds>> is_taken(truth.size());
  for (const Box& box : found) {
    if (++seen[box.label] > kMostOfAClass) continue;
    Judged& judged = classes_[box.label].boxes.emplace_back(Judged{box.score, {}});
    for (int t = 0; t < kThresholds; ++t) {
      const double least = 0.5 + (0.95 - 0.5) / (kThresholds - 1) * t;  // It rounds as pycocotools' does.
      double best = least;
      size_t match = truth.size();
      for (size_t i = 0; i < truth.size(); ++i) {
        if (truth[i].box.label != box.label || is_taken[i][t]) continue;
        const double iou = overlap(box, truth[i].box, truth[i].is_crowd);
        if (truth[i].is_crowd && iou >= least) judged.verdicts[t] = Verdict::ignored;
        if (!truth[i].is_crowd && iou >= best) std::tie(best, match) = std::pair(iou, i);
      }
      if (match == truth.size()) continue;
      is_taken[match][t] = true;
      judged.verdicts[t] = Verdict::hit;
    }
  }
}

double AveragePrecision::at_threshold(const Class& sorted, int threshold) {
  std::vector<double> precisions;  // at each hit
  double counted = 0;
  for (const Judged& box : sorted.boxes) {
    counted += box.verdicts[threshold] == Verdict::ignored ? 0 : 1;
    if (box.verdicts[threshold] == Verdict::hit)
      precisions.push_back(static_cast<double>(precisions.size() + 1) / counted);
  }
  for (size_t i = precisions.size(); i-- > 1;) precisions[i - 1] = std::max(precisions[i - 1], precisions[i]);
  double sum = 0;
  size_t hit = 0;
  for (int point = 0; point <= 100; ++point) {
    while (hit < precisions.size() && static_cast<double>(hit + 1) / static_cast<double>(sorted.truths) < point * 0.01)
      ++hit;
    sum += hit < precisions.size() ? precisions[hit] : 0;
  }
  return sum / 101;
}

double AveragePrecision::mean(int thresholds) const {
  double sum = 0;
  double count = 0;
  for (auto [label, each] : classes_) {
    if (each.truths == 0) continue;
    std::ranges::stable_sort(each.boxes, std::greater(), &Judged::score);
    for (int t = 0; t < thresholds; ++t, ++count) sum += at_threshold(each, t);
  }
  return count > 0 ? sum / count : NAN;
}

}  // namespace ingot::cli
