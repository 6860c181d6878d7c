// The measures of `ingot eval`.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "ingot/vision.h"

namespace ingot::cli {

/// The chance that a positive scores above a negative, with ties counted half. NaN without one of each.
double area_under_roc(std::vector<float> positives, const std::vector<float>& negatives);

struct TrueBox {
  Box box;
  bool is_crowd = false;  ///< Any number of detections may lie on it, and count neither way.
};

/// With `b` a crowd, over the area of `a` alone.
double overlap(const Box& a, const Box& b, bool is_crowd = false);

/// COCO's average precision, over all sizes, with up to 100 boxes of a class in a picture.
class AveragePrecision {
 public:
  /// One picture's.
  void add(std::vector<Box> found, const std::vector<TrueBox>& truth);
  /// The mean over the classes that occur, and over the first `thresholds` of the IoUs 0.5, 0.55, ... 0.95.
  double mean(int thresholds) const;

  static constexpr int kThresholds = 10;

 private:
  enum class Verdict : uint8_t { miss, hit, ignored };
  struct Judged {
    float score;
    std::array<Verdict, kThresholds> verdicts;
  };
  struct Class {
    int64_t truths = 0;
    std::vector<Judged> boxes;
  };

  static double at_threshold(const Class& sorted, int threshold);

  std::map<int64_t, Class> classes_;
};

}  // namespace ingot::cli
