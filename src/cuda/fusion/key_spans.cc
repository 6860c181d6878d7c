#include <algorithm>

#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// Constant biases are mostly learnt ones, with nothing to skip.
bool may_hide_keys(const Slot& bias) {
  if (bias.shape.empty() || bias.shape.back() <= kSpanQueries) return false;
  if (!bias.constant || bias.dtype != DType::float32) return true;
  const auto first_row = bias.constant.values<float>().first(bias.shape.back());
  return std::ranges::count(first_row, 0.0F) > 0;
}

}  // namespace

void add_key_spans(Lowered& lowered) {
  Schedule& schedule = lowered.schedule;
  std::map<int, int> spans_of;
  std::vector<Layer> layers;
  for (Layer& layer : schedule.layers) {
    const int bias = layer.is<work::Attention>() && layer.has_input(work::Attention::kBias) ? layer.inputs.back() : -1;
    if (bias >= 0 && may_hide_keys(schedule.slot(bias))) {
      if (!spans_of.contains(bias)) {
        Shape shape = schedule.slot(bias).shape;
        shape.back() = sizeof(KeySpan) / sizeof(int);
        if (shape.size() > 1) shape.end()[-2] = ceil_div(shape.end()[-2], kSpanQueries);
        spans_of[bias] = schedule.add_slot({"", DType::int32, shape});
        layers.push_back({.name = layer.name,
                          .work = {work::KeySpans()},
                          .inputs = {bias},
                          .outputs = {spans_of[bias]},
                          .members = {{layer.name, "KeySpans"}},
                          .precision = layer.precision});
      }
      layer.inputs.push_back(spans_of[bias]);
      layer.operation = {};
    }
    layers.push_back(std::move(layer));
  }
  schedule.layers = std::move(layers);
}

}  // namespace ingot::cuda
