// `run --draw`: what a run's results look like on its pictures.
#pragma once

#include "results.h"

namespace ingot::cli {

struct DrawOptions {
  std::string path;
  /// The two ends of a heat map's scale, or none.
  std::vector<float> range;
};

void add_draw_options(CLI::App& command, DrawOptions& options);

/// One picture of results.
struct Drawing {
  enum class Kind : uint8_t { boxes, heat, classes };

  const Feed* feed = nullptr;
  Kind kind = Kind::boxes;
  Tensor output;  ///< Rows of detections, or maps with a batch's axis and no axis of one channel.
  int64_t item = 0;
};

/// One for each item of the first output that holds detections or maps. None if no output does.
std::vector<Drawing> list_drawings(const Results& results, const Feed& feed, const TensorMap& outputs,
                                   PictureLayout layout);
[[noreturn]] void refuse_to_draw();
/// `range`, or else the extremes of the heat maps.
HeatMapOptions heat_scale(const std::vector<Drawing>& drawings, const std::vector<float>& range);
Tensor draw(const Drawing& drawing, const Results& results, const Preprocessing& how, const HeatMapOptions& scale);
/// Of `count` drawings for OUT.png, several go to OUT-0.png, OUT-1.png, ...
std::string numbered_path(const std::string& path, size_t number, size_t count);

}  // namespace ingot::cli
