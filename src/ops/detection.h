// DetectionOutput, the last layer of single-shot detectors (SSD).
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "graph/op.h"

namespace ingot {

/// How four offsets `l` move a prior of width w and height h that has the variances `v`.
enum class BoxCode : uint8_t {
  corner,       ///< Coordinate i moves by v[i] * l[i].
  center_size,  ///< The centre moves by (v0 * l0 * w, v1 * l1 * h); the size becomes (w * exp(v2 * l2), h * exp(v3 *
                ///< l3)).
  corner_size,  ///< Coordinate i moves by v[i] * l[i], times w for x and h for y.
};

/// xmin, ymin, xmax and ymax.
using DetectionBox = std::array<float, 4>;

/// Whether the IoU is above `threshold`. It has no branches, so that loops over it are vectorised.
inline bool overlaps(const DetectionBox& a, const DetectionBox& b, float threshold) {
  const float width = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float height = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  const float common = width * height;
  const float iou = common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common);
  return static_cast<int>(width > 0) & static_cast<int>(height > 0) & static_cast<int>(iou > threshold);
}

/// DetectionOutput(offsets, scores, priors), resolved to numbers. The inputs are float32, of any shape that holds
///
///     offsets [batch, priors, share_location ? 1 : classes, 4]
///     scores  [batch, priors, classes]
///     priors  [1, 2, priors, 4]: every box (xmin, ymin, xmax, ymax), then every box's variances
///
/// For each image and each class but the background, the candidates are the `top_k` best priors that score strictly
/// above `confidence_threshold` (so never NaN), the lower prior first on ties. In that order, each is accepted unless
/// its IoU with an accepted one is strictly above the threshold. That starts at `nms_threshold`, and after each
/// accepted box is multiplied by `eta` if it is above 0.5. IoU is of unclipped boxes, and 0 unless they meet in a
/// positive area.
///
/// The results are rows, float32 [batch, 1, keep_top_k, 7], and count, int32 [batch]. An image's `count` real rows are
/// the best accepted boxes by falling score, then rising class, then rising prior: (image, class, score, xmin, ymin,
/// xmax, ymax), with the coordinates clamped to [0, 1] if `clip`. The other rows are (image, -1, 0, 0, 0, 0, 0).
struct Detection {
  static constexpr int64_t kColumns = 7;

  int64_t batch = 0;
  int64_t priors = 0;
  int64_t classes = 0;
  int64_t background = 0;  ///< Outside [0, classes) if there is none.
  int64_t top_k = 0;       ///< At most `priors`.
  int64_t keep_top_k = 0;
  float confidence_threshold = 0;
  float nms_threshold = 0;
  float eta = 1;
  BoxCode code = BoxCode::corner;
  bool share_location = true;
  bool variance_in_offsets = false;  ///< Every variance counts as 1.
  bool clip = true;

  /// The box of prior `index` for a class. `offsets` are those of one image.
  DetectionBox decode(const float* offsets, const float* all_priors, int64_t index, int64_t label) const;
  /// Makes all of an image's rows empty ones.
  void clear_rows(float* rows, int64_t image) const;
  void fill_row(float* row, int64_t label, float score, const DetectionBox& box) const;
};

/// Throws if the shapes and attributes do not agree. What follows from a free size is `kFree`.
Detection resolve_detection(const Attributes& attributes, const Shape& offsets, const Shape& scores,
                            const Shape& priors);

}  // namespace ingot
