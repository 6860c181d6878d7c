// TFLite_Detection_PostProcess, the end of the detectors from TensorFlow's Object Detection API.
#include <cmath>

#include "base/error.h"
#include "base/shape.h"
#include "import/common/lowering.h"
#include "import/tflite/operator.h"
#include "ingot/ops.h"

namespace ingot::tflite {
namespace {

/// DetectionOutput's rows as [max_detections, 7]. It treats x and y alike, so TFLite's order of y before x passes
/// through. `anchors` are centres and sizes.
Value suppress(const Value& offsets, const Value& scores, const Value& anchors, const Attributes& options,
               float threshold) {
  const Value centres = slice(anchors, 1, 0, 2);
  const Value halves = slice(anchors, 1, 2, 4) * 0.5;
  std::vector<float> variances;
  for (const char* name : {"y_scale", "x_scale", "h_scale", "w_scale"}) {
    variances.push_back(static_cast<float>(1 / options.real(name)));
  }
  const Value each_variance =
      add_op(Op::Expand, {anchors.graph().constant(Tensor::of({4}, variances)), sizes_of(anchors, 0, 2)});
  const Value priors = reshape(concat({concat({centres - halves, centres + halves}, 1), each_variance}, 0), {1, 2, -1});
  const Value rows = add_op(Op::DetectionOutput, {unsqueeze(offsets, {0}), unsqueeze(scores, {0}), priors},
                            {{attr::classes, scores.shape()[1]},
                             {attr::background, -1},
                             {attr::code, "center_size"},
                             {attr::confidence_threshold, threshold},
                             {attr::nms_threshold, options.real("nms_iou_threshold")},
                             {attr::keep_top_k, options.integer("max_detections")},
                             {attr::clip, 0}});
  return reshape(rows, {-1, 7});
}

}  // namespace

void detection_postprocess(const Operator& op) {
  const Attributes options = op.custom_attributes();
  const auto integer_or = [&](const char* name, int64_t fallback) {
    return options.find(name) ? options.integer(name) : fallback;
  };
  const Shape shape = op.input(1).shape();
  const int64_t classes = options.integer("num_classes");
  INGOT_CHECK(shape.size() == 3 && is_static(shape) && shape[0] == 1 && rank_of(op.input(0)) == 3 &&
                  op.input(2).shape() == (Shape{shape[1], 4}),
              unsupported, "needs a batch of 1, and an anchor for each row of scores");
  INGOT_CHECK(classes > 0 && classes <= shape[2] && options.integer("max_detections") > 0, invalid_model,
              "num_classes or max_detections is out of range");
  const Value offsets = slice(squeeze(op.input(0), {0}), 1, 0, 4);
  const Value scores = slice(squeeze(op.input(1), {0}), 1, shape[2] - classes, shape[2]);  // without the background
  const auto least_score = static_cast<float>(options.real("nms_score_threshold"));

  Value rows;
  Value labels;
  Value row_scores;
  if (integer_or("use_regular_nms", 0)) {
    INGOT_CHECK(integer_or("detections_per_class", 100) >= options.integer("max_detections"), unsupported,
                "detections_per_class is below max_detections");
    rows = suppress(offsets, scores, op.input(2), options, std::nextafter(least_score, -INFINITY));
    labels = slice(rows, 1, 1, 2);
    row_scores = slice(rows, 1, 2, 3);
  } else {
    // Each anchor stands for its best class, and all suppress one another. They go in best first and scored by their
    // rank, which then tells the anchor that a row came from.
    INGOT_CHECK(integer_or("max_classes_per_detection", 1) == 1, unsupported, "takes one class per detection");
    const TopK best = top_k(reduce(scores, Reduction::max, {1}), shape[1]);
    Tensor ranks(DType::float32, {shape[1], 1});
    for (float rank = 0; float& score : ranks.values<float>()) score = rank--;
    rows = suppress(gather(offsets, best.indices), scores.graph().constant(ranks), gather(op.input(2), best.indices),
                    options, -INFINITY);
    const Value rank = -cast(slice(rows, 1, 2, 3), DType::int32);
    labels = cast(gather(add_op(Op::ArgMax, {scores}, {{attr::axis, 1}}), gather(best.indices, rank)), DType::float32);
    row_scores = gather(best.values, rank);
  }
  const auto at_least = [](const Value& x, double bound) {
    return add_op(Op::LessOrEqual, {scalar_like(x, bound), x});
  };
  const Value is_real = add_op(Op::And, {at_least(slice(rows, 1, 1, 2), 0), at_least(row_scores, least_score)});
  const auto masked = [&](const Value& x) { return add_op(Op::Where, {is_real, x, scalar_like(x, 0)}); };
  op.give({unsqueeze(masked(slice(rows, 1, 3, 7)), {0}), reshape(masked(labels), {1, -1}),
           reshape(masked(row_scores), {1, -1}), reduce(cast(is_real, DType::float32), Reduction::sum, {0})});
}

}  // namespace ingot::tflite
