#include "plan/attention_orders.h"

#include <algorithm>

#include "base/shape.h"

namespace ingot {

void fold_transposes_into_attention(Schedule& schedule, int least_rank, int most_rank) {
  if (std::ranges::none_of(schedule.layers, &Layer::is<work::Attention>)) return;
  const PrivateWriters writers(schedule);
  const auto head_order = [&](const Layer* layer) -> const Shape* {
    const auto* transpose = layer && layer->epilogue.empty() ? layer->as<work::Transpose>() : nullptr;
    const int rank = transpose ? rank_of(transpose->permutation) : 0;
    const bool suits = rank >= least_rank && rank <= most_rank && transpose->permutation.back() == rank - 1;
    return suits ? &transpose->permutation : nullptr;
  };
  for (Layer& layer : schedule.layers) {
    for (int port = 0; port < 3 && layer.is<work::Attention>(); ++port) {
      const Layer* transpose = writers.of(layer.inputs[port], layer);
      const Shape* order = head_order(transpose);
      if (!order) continue;
      std::get<work::Attention>(layer.work.kind).orders.at(port) = *order;
      layer.inputs[port] = transpose->inputs[0];
      layer.operation = {};
      Schedule::absorb(layer, *transpose);
    }
    const Layer* attention = head_order(&layer) ? writers.of<work::Attention>(layer.inputs[0], layer) : nullptr;
    if (!attention || !attention->get<work::Attention>().orders.back().empty()) continue;
    const Shape order = inverse_permutation(*head_order(&layer));
    Schedule::take_over(layer, *attention);
    std::get<work::Attention>(layer.work.kind).orders.back() = order;
    layer.operation = {};
  }
  schedule.remove_unused_layers();
}

Shape attention_shape(const Schedule& schedule, const Layer& attention, int port) {
  const Shape& stored = schedule.slot(attention.inputs[port]).shape;
  const Shape& order = attention.get<work::Attention>().orders.at(port);
  return order.empty() ? stored : permuted(stored, order);
}

bool has_matching_heads(const Schedule& schedule, const Layer& attention) {
  Shape scores = attention_shape(schedule, attention, 0);
  for (const int port : {1, 2}) {
    const Shape other = attention_shape(schedule, attention, port);
    if (!std::equal(scores.begin(), scores.end() - 2, other.begin(), other.end() - 2)) return false;
    if (port == 2 && scores.back() != other.end()[-2]) return false;
    scores.back() = other.end()[-2];
  }
  return !attention.has_input(3) || broadcast(scores, schedule.slot(attention.inputs[3]).shape) == scores;
}

}  // namespace ingot
