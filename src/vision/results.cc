// Reading a network's outputs as classes and boxes.
#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "ingot/vision.h"

namespace ingot {

std::vector<std::vector<ClassScore>> top_classes(const Tensor& scores, int64_t count) {
  INGOT_CHECK(scores, invalid_argument, "the scores are empty");
  INGOT_CHECK(count >= 0, invalid_argument, "the number of classes to list is {}", count);
  const Tensor floats = scores.cast(DType::float32);
  const std::span<const float> values = floats.values<float>();
  // NaN ranks last, which also keeps the order strict.
  const auto key = [](const ClassScore& entry) { return std::isnan(entry.score) ? -INFINITY : entry.score; };
  const auto better = [&](const ClassScore& a, const ClassScore& b) {
    return key(a) > key(b) || (key(a) == key(b) && a.index < b.index);
  };

  const size_t batch = scores.shape().size() > 1 ? scores.shape()[0] : 1;
  CountedVector<ClassScore> classes(batch == 0 ? 0 : values.size() / batch);
  const size_t listed = std::min<size_t>(count, classes.size());
  // The result may be many times as large as the scores.
  const MemoryCharge charge(batch * (sizeof(std::vector<ClassScore>) + (listed + 1) * sizeof(ClassScore)));
  std::vector<std::vector<ClassScore>> items(batch);
  for (size_t item = 0; item < items.size(); ++item) {
    for (int64_t i = 0; i < std::ssize(classes); ++i) classes[i] = {i, values[item * classes.size() + i]};
    items[item].resize(listed);
    std::partial_sort_copy(classes.begin(), classes.end(), items[item].begin(), items[item].end(), better);
  }
  return items;
}

std::vector<Box> detected_boxes(const Tensor& rows, int64_t item, float threshold) {
  constexpr int64_t kRowSize = 7;
  INGOT_CHECK(!rows.shape().empty() && rows.shape().back() == kRowSize, invalid_argument,
              "detections have shape [..., 7], not {}", to_string(rows.shape()));
  const Tensor floats = rows.cast(DType::float32);
  std::vector<Box> boxes;
  for (int64_t start = 0; start < floats.size(); start += kRowSize) {
    const float* row = floats.values<float>().data() + start;
    // Unused rows have the label -1.
    if (row[0] == static_cast<float>(item) && row[1] >= 0 && row[2] > threshold) {
      boxes.push_back({convert<int64_t>(row[1]), row[2], row[3], row[4], row[5], row[6]});
    }
  }
  return boxes;
}

std::vector<Box> boxes_in_picture(std::vector<Box> boxes, const PictureArea& placement) {
  for (Box& box : boxes) {
    for (float* x : {&box.left, &box.right})
      *x = static_cast<float>(std::clamp((*x - placement.left) / placement.width, 0.0, 1.0));
    for (float* y : {&box.top, &box.bottom})
      *y = static_cast<float>(std::clamp((*y - placement.top) / placement.height, 0.0, 1.0));
  }
  std::ranges::stable_sort(boxes, std::greater(), &Box::score);
  return boxes;
}

std::vector<Box> detect(Context& context, const Tensor& picture, float threshold) {
  const Engine& engine = context.engine();
  INGOT_CHECK(engine.inputs().size() == 1, invalid_argument, "a detector takes one input, not {}",
              engine.inputs().size());
  const Port& input = engine.inputs()[0];
  const Preprocessing how = stored_preprocessing(engine.metadata()).value_or(Preprocessing());
  const TensorMap outputs = context.run({{input.name, preprocess({picture}, input, how)}});
  return boxes_in_picture(detected_boxes(outputs.at(engine.outputs()[0].name), 0, threshold),
                          place_picture(picture, input, how));
}

}  // namespace ingot
