// A softmax and a weighted sum of it, as detectors have for each side of a box.
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// Whether the layer is the product of each row of its input with one vector of constants.
bool weighs_rows(const Lowered& lowered, const Layer& layer) {
  const Schedule& schedule = lowered.schedule;
  const auto* product = layer.as<work::Product>();
  if (!product || product->integer || !layer.has_input(0) || lowered.notes.contains(layer.outputs[0])) return false;
  const Tensor& weights = schedule.slot(layer.inputs[1]).constant;
  Shape rows = schedule.slot(layer.inputs[0]).shape;
  if (!weights || weights.dtype() != DType::float32 || rows.size() < 2 || weights.size() != rows.back()) return false;
  rows.back() = 1;
  const bool is_pointwise = product->is_convolution() && product->is_planar() &&
                            element_count(product->window.kernel) * element_count(product->window.strides) == 1;
  return (product->is_matrices() || is_pointwise) && rows == schedule.slot(layer.outputs[0]).shape;
}

}  // namespace

void fuse_expectations(Lowered& lowered) {
  Schedule& schedule = lowered.schedule;
  const PrivateWriters writers(schedule);
  for (Layer& layer : schedule.layers) {
    if (!weighs_rows(lowered, layer)) continue;
    const int last = rank_of(schedule.slot(layer.inputs[0]).shape) - 1;
    const Layer* turn = writers.of<work::Transpose>(layer.inputs[0], layer);
    const Shape order = turn ? turn->get<work::Transpose>().permutation : axis_range(0, last + 1);
    const Layer* softmax = writers.of<work::Softmax>((turn ? *turn : layer).inputs[0], layer);
    if (!softmax || !softmax->epilogue.empty() || (turn && !turn->epilogue.empty()) || order.back() != last ||
        softmax->get<work::Softmax>().axis != last || softmax->get<work::Softmax>().log)
      continue;
    if (turn) Schedule::absorb(layer, *turn);
    Schedule::absorb(layer, *softmax);
    layer.work.kind = work::Expectation{order};
    layer.inputs[0] = softmax->inputs[0];
    layer.operation = {};
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
