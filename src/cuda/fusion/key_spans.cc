#include <algorithm>

#include "base/shape.h"
#include "cuda/fusion/lowered.h"
#include "plan/attention_views.h"

namespace ingot::cuda {
namespace {

/// Constant biases are mostly learnt ones, with nothing to skip.
bool may_hide_keys(const Slot& bias) {
  if (bias.shape.empty() || bias.shape.back() <= kSpanQueries) return false;
  if (!bias.constant || bias.dtype != DType::float32) return true;
  const auto first_row = bias.constant.values<float>().first(bias.shape.back());
  return std::ranges::count(first_row, 0.0F) > 0;
}

/// Finding the spans reads the whole bias, as much as one layer does whose every head has its own.
bool is_read_once(const Schedule& schedule, const Layer& attention, size_t readers) {
  const Shape queries = attention_part(schedule, attention, 0).shape;
  const Shape& bias = schedule.slot(attention.inputs.back()).shape;
  return readers == 1 && rank_of(queries) > 3 && queries.end()[-3] > 1 &&
         element_count(bias) / bias.back() == element_count(queries) / queries.back();
}

}  // namespace

void add_key_spans(Lowered& lowered) {
  Schedule& schedule = lowered.schedule;
  const Readers readers(schedule);
  std::map<int, int> spans_of;
  std::vector<Layer> layers;
  for (Layer& layer : schedule.layers) {
    const int bias = layer.is<work::Attention>() && layer.has_input(work::Attention::kBias) ? layer.inputs.back() : -1;
    if (bias >= 0 && may_hide_keys(schedule.slot(bias)) && !is_read_once(schedule, layer, readers[bias].size())) {
      if (!spans_of.contains(bias)) {
        Shape shape = schedule.slot(bias).shape;
        shape.back() = sizeof(KeySpan) / sizeof(int);
        if (shape.size() > 1) shape.end()[-2] = ceil_div(shape.end()[-2], kSpanQueries);
        spans_of[bias] = schedule.add_slot({"", DType::int32, shape});
        layers.push_back({.name = layer.name,
                          .work = {work::KeySpans()},
                          .inputs = {bias},
                          .outputs = {spans_of[bias]},
                          .members = {"KeySpans"},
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
