// The decoding of each family of detectors, as nodes behind the network.
#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "graph/rewriter.h"
#include "vision/picture.h"

namespace ingot {
namespace {

constexpr std::array<std::string_view, 6> kFamilies = {"yolox", "yolov5", "yolov8", "detr", "rtdetr", "ssd"};
/// Low enough for mAP. A higher threshold only takes fewer of the same rows.
constexpr double kLeastScore = 0.001;
constexpr int64_t kMostBoxes = 300;

Value columns(const Value& x, int64_t first, int64_t last = INT32_MAX) { return slice(x, -1, first, last); }
Value size_along(const Value& x, int64_t axis) { return slice(add_op(Op::Shape, {x}), 0, axis, axis + 1); }
Value as_floats(const Value& x) { return x.dtype() == DType::float32 ? x : cast(x, DType::float32); }

Value corners(const Value& centres, const Value& sizes) {
  return concat({centres - sizes * 0.5, centres + sizes * 0.5}, -1);
}
Value corners(const Value& table) { return corners(columns(table, 0, 2), columns(table, 2, 4)); }

Value picture_input(const Graph& graph) {
  for (const Value& input : graph.inputs()) {
    if (input.has_shape() && input.shape().size() == 4) return input;
  }
  fail(ErrorCode::invalid_argument, "a detector needs an input with four axes");
}

/// Whether integers were joined into the table, as class numbers are and scores are not.
bool holds_indices(Value table) {
  while (table.producer() && is_one_of(op_of(table.producer()), {Op::Cast, Op::Identity, Op::Reshape, Op::Unsqueeze,
                                                                 Op::Quantize, Op::Dequantize})) {
    table = table.producer().input(0);
    if (table.dtype() == DType::int32 || table.dtype() == DType::int64) return true;
  }
  return table.producer() && op_of(table.producer()) == Op::Concat &&
         std::ranges::any_of(table.producer().inputs(), holds_indices);
}

/// DETR's mask of the pixels that are no padding becomes a constant.
Graph without_pixel_mask(const Graph& graph) {
  if (graph.inputs().size() != 2 || !graph.contains("pixel_mask")) return graph.clone();
  const Value picture = picture_input(graph);
  const Value mask = graph.value("pixel_mask");
  Rewriter rewriter(graph, Graph());
  const Value input = add_input(rewriter.target(), picture.name(), type_of(picture));
  rewriter.replace(picture, input);
  INGOT_CHECK(mask.shape().size() == 3, invalid_argument, "pixel_mask must have three axes");
  std::vector<Value> sizes = {size_along(input, 0)};
  for (const int axis : {1, 2})
    sizes.push_back(mask.shape()[axis] == kFree ? size_along(input, axis + 1) : ints_like(input, {mask.shape()[axis]}));
  rewriter.replace(
      mask, add_op(Op::Expand, {rewriter.target().constant(Tensor::scalar(1).cast(mask.dtype())), concat(sizes, 0)}));
  for (const Node& node : graph.nodes()) rewriter.copy(node);
  return rewriter.finish();
}

class Decoder {
 public:
  Decoder(Graph graph, std::optional<double> overlap)
      : graph_(std::move(graph)), input_(picture_input(graph_)), overlap_(overlap) {
    for (const Value& output : graph_.outputs()) {
      shapes_.push_back(to_string(type_of(output)));
      if (output.has_shape()) outputs_.push_back(output);
    }
    graph_.begin_layer("detector");
    const int axis = has_channels_last(input_) ? 1 : 2;
    extent_ = concat({size_along(input_, axis + 1), size_along(input_, axis)}, 0);
  }

  Value rows(Detector family) {
    INGOT_CHECK(task() != "obb", unsupported, "the model's boxes are rotated, and only upright ones are decoded");
    switch (family) {
      case Detector::yolox:
        return yolox();
      case Detector::yolov5:
        return yolov5();
      case Detector::yolov8:
        return yolov8();
      case Detector::ssd:
        return ssd();
      default:
        return detr(family == Detector::rtdetr);
    }
  }

  int64_t classes() const { return classes_; }

 private:
  void expect(bool condition, std::string_view form) const {
    INGOT_CHECK(condition, invalid_argument, "this family gives {}, but the model gives {}", form, join(shapes_, ", "));
  }

  /// As Ultralytics names it.
  std::string task() const { return graph_.metadata().contains("task") ? graph_.metadata().at("task") : "detect"; }

  Value table(std::string_view form) const {
    expect(!outputs_.empty() && outputs_[0].shape().size() == 3, form);
    return as_floats(outputs_[0]);
  }

  /// Ultralytics' exports for TFLite count in fractions, and all others in pixels.
  Value as_fractions(const Value& boxes) const {
    return has_channels_last(input_) && !graph_.metadata().contains("ingot.onnx") ? boxes : from_pixels(boxes);
  }
  Value from_pixels(const Value& boxes) const { return boxes / as_floats(concat({extent_, extent_}, 0)); }

  /// Without the coefficients of masks or the key points that may follow them.
  Value class_columns(const Value& table, int64_t first) const {
    const auto named = std::ssize(stored_labels(graph_.metadata()));
    if (named > 0 && task() != "detect") return columns(table, first, first + named);
    const bool has_masks = outputs_.size() == 2 && outputs_[1].shape().size() == 4;
    return has_masks ? columns(table, first, -outputs_[1].shape()[has_channels_last(input_) ? 3 : 1])
                     : columns(table, first);
  }

  static int64_t classes_of(const Value& scores) {
    constexpr int64_t kMostClasses = 1 << 24;  // that a float tells apart
    INGOT_CHECK(scores.shape()[2] > 0 && scores.shape()[2] <= kMostClasses, invalid_argument,
                "the number of classes must be fixed, and from 1 to {}", kMostClasses);
    return scores.shape()[2];
  }

  /// `boxes` is [batch, candidates, 4] and `scores` [batch, candidates, classes].
  Value suppressed(const Value& boxes, const Value& scores, double usual_overlap) {
    classes_ = classes_of(scores);
    const Value priors =
        add_op(Op::Expand, {scalar_like(boxes, 0), concat({ints_like(boxes, {1, 2}), size_along(boxes, 1) * 4}, 0)});
    return add_op(Op::DetectionOutput, {boxes, scores, priors},
                  {{attr::classes, classes_},
                   {attr::background, -1},
                   {attr::variance_in_offsets, 1},
                   {attr::confidence_threshold, kLeastScore},
                   {attr::nms_threshold, overlap_.value_or(usual_overlap)},
                   {attr::keep_top_k, kMostBoxes},
                   {attr::clip, 0}});
  }

  /// Each candidate stands for its best class alone: the first, where rounding has made several equal.
  static Value best_only(const Value& scores, const Value& confidence = {}) {
    const Value best = as_floats(add_op(Op::ArgMax, {scores}, {{attr::axis, 2}, {attr::keep_axes, 1}}));
    const Value is_best = add_op(Op::Equal, {best, as_floats(ints_like(scores, axis_range(0, classes_of(scores))))});
    return add_op(Op::Where, {is_best, confidence ? scores * confidence : scores, scalar_like(scores, 0)});
  }

  /// The x, y and stride of each cell of each level, as [cells, 3].
  Value cells(const Ints& strides) const {
    std::vector<Value> levels;
    for (const int64_t stride : strides) {
      const Value sides = extent_ / static_cast<double>(stride);
      const Value width = slice(sides, 0, 0, 1);
      const Value cell = unsqueeze(
          add_op(Op::Range, {scalar_like(width, 0), width * slice(sides, 0, 1, 2), scalar_like(width, 1)}), {1});
      levels.push_back(
          concat({add_op(Op::Mod, {cell, width}), cell / width, cell * 0 + static_cast<double>(stride)}, 1));
    }
    return as_floats(concat(levels, 0));
  }

  Value yolox() {
    constexpr std::string_view kForm = "[batch, cells, 5 + classes]";
    const Value raw = table(kForm);
    expect(raw.shape()[2] > 5 && (raw.shape()[1] == kFree || raw.shape()[1] > raw.shape()[2]), kForm);
    Value boxes = corners(raw);
    // An export that decodes its own boxes has the only Exp.
    if (std::ranges::none_of(graph_.nodes(), [](const Node& node) { return op_of(node) == Op::Exp; })) {
      Value grid = cells({8, 16, 32});
      if (!fits({grid.shape()[0]}, {raw.shape()[1]})) grid = cells({8, 16, 32, 64});
      expect(fits({grid.shape()[0]}, {raw.shape()[1]}), "a row for each cell at the strides 8, 16 and 32");
      boxes = corners((columns(raw, 0, 2) + columns(grid, 0, 2)) * columns(grid, 2),
                      exp(columns(raw, 2, 4)) * columns(grid, 2));
    }
    return suppressed(from_pixels(boxes), best_only(columns(raw, 5), columns(raw, 4, 5)), 0.45);
  }

  Value yolov5() {
    constexpr std::string_view kForm = "[batch, candidates, 5 + classes]";
    const Value raw = table(kForm);
    expect(raw.shape()[2] > 5 && (raw.shape()[1] == kFree || raw.shape()[1] > raw.shape()[2]), kForm);
    return suppressed(as_fractions(corners(raw)), best_only(class_columns(raw, 5), columns(raw, 4, 5)), 0.45);
  }

  Value yolov8() {
    constexpr std::string_view kForm = "[batch, 4 + classes, candidates] or [batch, boxes, 6]";
    const Value raw = table(kForm);
    const int64_t width = raw.shape()[2];
    const bool has_more_rows = raw.shape()[1] == kFree || raw.shape()[1] > width;
    if (width == 6 || (width > 6 && (holds_indices(raw) || (task() != "detect" && has_more_rows))))
      return listed(as_fractions(columns(raw, 0, 4)), columns(raw, 4, 5), columns(raw, 5, 6));
    expect(raw.shape()[1] > 4 && (raw.shape()[2] == kFree || raw.shape()[2] > raw.shape()[1]), kForm);
    const Value turned = transpose(raw, {0, 2, 1});
    return suppressed(as_fractions(corners(turned)), best_only(class_columns(turned, 4)), 0.7);
  }

  Value detr(bool by_sigmoid) {
    constexpr std::string_view kForm = "logits [batch, queries, classes] and boxes [batch, queries, 4]";
    Value logits = table(kForm);
    if (by_sigmoid && outputs_.size() == 1) return joined_rtdetr(logits);
    expect(outputs_.size() > 1 && outputs_[1].shape().size() == 3, kForm);
    Value boxes = as_floats(outputs_[1]);
    if (boxes.shape()[2] != 4 || (logits.shape()[2] == 4 && outputs_[0].name().find("box") != std::string::npos))
      std::swap(logits, boxes);
    expect(boxes.shape()[2] == 4, kForm);
    return suppressed(corners(boxes), by_sigmoid ? sigmoid(logits) : best_only(columns(softmax(logits), 0, -1)), 1);
  }

  /// Ultralytics follows each box with its scores, or with one score and its class. With two classes both are as wide.
  Value joined_rtdetr(const Value& raw) {
    expect(raw.shape()[2] > 4, "[batch, queries, 4 + classes] or [batch, boxes, 6]");
    const size_t named = stored_labels(graph_.metadata()).size();
    if (raw.shape()[2] == 6 && (holds_indices(raw) || (named > 0 && named != 2)))
      return listed(corners(raw), columns(raw, 4, 5), columns(raw, 5));
    return suppressed(corners(raw), best_only(columns(raw, 4)), 1);
  }

  /// TensorFlow's detectors give boxes with y before x, and their classes and scores in an order that varies.
  Value ssd() {
    constexpr std::string_view kForm =
        "DetectionOutput's rows, or boxes [batch, n, 4] with classes and scores [batch, n]";
    Value boxes;
    std::vector<Value> lists;
    bool scores_first = false;
    for (const Value& output : outputs_) {
      const Shape& shape = output.shape();
      if (shape.size() == 4 && shape[3] == 7) return add_op(Op::Identity, {output});
      if (shape.size() == 3 && shape[2] == 4 && !boxes) boxes = as_floats(output);
      if (shape.size() != 2) continue;
      if (lists.empty())
        scores_first = output.name().find("score") != std::string::npos ||
                       (!boxes && output.name().find("class") == std::string::npos);
      lists.push_back(unsqueeze(as_floats(output), {2}));
    }
    expect(boxes && lists.size() == 2, kForm);
    return listed(gather(boxes, ints_like(boxes, {1, 0, 3, 2}), 2), lists[scores_first ? 0 : 1],
                  lists[scores_first ? 1 : 0]);
  }

  /// For a network that has suppressed its own boxes. Scores and labels are [batch, boxes, 1].
  static Value listed(const Value& boxes, const Value& scores, const Value& labels) {
    const Value count = size_along(boxes, 0);
    const Value item =
        reshape(as_floats(add_op(Op::Range, {scalar_like(count, 0), count, scalar_like(count, 1)})), {-1, 1, 1});
    return unsqueeze(concat({add_op(Op::Expand, {item, add_op(Op::Shape, {scores})}), labels, scores, boxes}, 2), {1});
  }

  Graph graph_;
  Value input_;
  Value extent_;  ///< The input's width and height.
  std::optional<double> overlap_;
  std::vector<Value> outputs_;
  std::vector<std::string> shapes_;
  int64_t classes_ = 0;
};

}  // namespace

Detector parse_detector(std::string_view name) {
  const auto* found = std::ranges::find(kFamilies, lower_case(name));
  INGOT_CHECK(found != kFamilies.end(), invalid_argument, "'{}' is not one of {}", name,
              join(std::vector<std::string>(kFamilies.begin(), kFamilies.end()), ", "));
  return static_cast<Detector>(found - kFamilies.begin());
}

Preprocessing usual_preprocessing(Detector family, const Graph& graph) {
  const Value input = picture_input(graph);
  const ResizeOptions as_opencv{.antialias = false};
  const std::vector<float> to_unit = {is_float(input.dtype()) ? 1.0F / 255 : 1};
  if (family == Detector::yolox)
    return {.fit = Fit::letterbox_corner, .resize = as_opencv, .order = ChannelOrder::bgr, .size = {640, 640}};
  if (family == Detector::rtdetr) return {.scale = to_unit, .size = {640, 640}};
  if (family == Detector::detr)
    return {.mean = {123.675F, 116.28F, 103.53F}, .scale = {1 / 58.395F, 1 / 57.12F, 1 / 57.375F}, .size = {800, 800}};
  if (family != Detector::ssd)
    return {.fit = Fit::letterbox, .resize = as_opencv, .scale = to_unit, .size = {640, 640}};
  if (!is_float(input.dtype())) return {.resize = as_opencv, .mean = {input.dtype() == DType::int8 ? 128.0F : 0}};
  if (has_channels_last(input)) return {.resize = as_opencv, .mean = {127.5F}, .scale = {1 / 127.5F}};
  return {.resize = as_opencv, .order = ChannelOrder::bgr, .mean = {104, 117, 123}};
}

Graph add_detector(const Graph& graph, Detector family, std::optional<double> overlap) {
  const std::string name(kFamilies.at(static_cast<size_t>(family)));
  INGOT_CHECK(!graph.metadata().contains("ingot.detector"), invalid_argument, "the model already decodes its boxes");
  Graph copy = without_pixel_mask(graph);
  Decoder decoder(copy, overlap);
  const Value rows = with_context("detector " + name, [&] { return decoder.rows(family); });
  copy.begin_layer("");
  copy.clear_outputs();
  take_name(rows, "detections");
  copy.output(rows);
  copy.set_metadata("ingot.detector", name);
  if (decoder.classes() > 0) copy.set_metadata("ingot.classes", std::to_string(decoder.classes()));
  if (!stored_preprocessing(copy.metadata())) remember_preprocessing(copy, usual_preprocessing(family, copy));
  return copy;
}

}  // namespace ingot
