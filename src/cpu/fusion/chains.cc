#include <algorithm>
#include <utility>

#include "cpu/fusion/fusion.h"
#include "cpu/steps/blocked_product.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/products.h"
#include "cpu/steps/winograd.h"

namespace ingot::cpu {
namespace {

/// Each member is called by the next, so a chain takes stack.
constexpr size_t kLongestChain = 32;

bool is_dense(const Schedule& schedule, const Layer& layer) {
  return is_blocked_product(schedule, layer) && geometry_of(schedule, layer).is_pointwise();
}

bool takes_pool(const Schedule& schedule, const Layer& convolution, const Layer& pool, const Target& target) {
  const auto* product = convolution.as<work::Product>();
  if (!pool.is<work::Pool>() || !product || !product->is_convolution() || product->integer || product->slices.taps > 1)
    return false;
  if (!is_blocked_product(schedule, convolution) || kernel_for(schedule, pool).tier != Tier::tuned ||
      !has_planar_window(pool))
    return false;
  const Geometry window = geometry_of(schedule, pool);
  const auto tiles = [&](const Axis& axis) {
    return axis.kernel == axis.stride && axis.kernel <= 4 && axis.dilation == 1 && axis.pad_begin == 0 &&
           (axis.output * axis.kernel <= axis.input || pool_combiner(pool) == Combiner::max);
  };
  const ExpressionPrefix prefix(schedule, convolution, Stages::bias_and_clamp);
  return tiles(window.y) && tiles(window.x) && prefix.rest.empty() &&
         pays_to_fuse_pool(target, geometry_of(schedule, convolution), window);
}

/// Each block of rows visits all the weights, so they must stay in the cache.
bool weights_stay(const Schedule& schedule, std::span<const Layer> chain, const Layer& next, const Target& target) {
  const auto weight_bytes = [&](const Layer& layer) {
    return has_constant_weights(layer) ? static_cast<int64_t>(bytes_of(schedule.slot(layer.inputs[1]))) : 0;
  };
  int64_t bytes = weight_bytes(next);
  for (const Layer& layer : chain) bytes += weight_bytes(layer);
  return bytes <= target.caches.l2 / 2;
}

/// Whether `next` only moves the channels of a product to the front, and would find them gone from the cache.
bool takes_planes(const Schedule& schedule, std::span<const Layer> chain, const Layer& next, const Target& target) {
  const auto* transpose = next.as<work::Transpose>();
  const Layer& last = chain.back();
  if (!transpose || !is_blocked_product(schedule, last) || !takes_floats<work::Product>(schedule, last)) return false;
  const Slot& rows = schedule.slot(next.inputs[0]);
  const Shape& order = transpose->permutation;
  if (order.size() < 3 || order[0] != 0 || order[1] != std::ssize(order) - 1 ||
      !std::is_sorted(order.begin() + 2, order.end()))
    return false;
  // A product by itself fetches its input ahead, which gains more unless the result is much the larger.
  const auto is_large = [&](int slot) { return slot >= 0 && 3 * bytes_of(schedule.slot(slot)) > bytes_of(rows); };
  const Layer& first = chain.front();
  if (first.has_input(0) ? is_large(first.inputs[0]) : std::ranges::any_of(first.operands, is_large)) return false;
  const Geometry geometry = geometry_of(schedule, last);
  const auto bytes = static_cast<int64_t>(bytes_of(rows));
  return rows.dtype == DType::float32 && schedule.slot(next.outputs[0]).dtype == DType::float32 &&
         rows.shape.back() == geometry.output_channels && !suits_winograd(target, {geometry}) &&
         bytes > target.caches.l2 * target.threads &&
         element_count(rows.shape, 1, rank_of(rows.shape) - 1) >= RowStep::kMostRows * target.threads &&
         weights_stay(schedule, chain, next, target);
}

/// Whether the lines that a chain's depthwise layers keep fit the cache, and few are made twice where threads meet.
bool rings_pay(const Schedule& schedule, std::span<const Layer> chain, const Layer& next, const Target& target) {
  constexpr int64_t kMostPercentRepeated = 15;
  int64_t percent_repeated = 0;
  int64_t bytes = 0;
  const auto add_ring = [&](const Layer& layer) {
    if (!takes_depthwise(schedule, layer)) return;
    const Geometry window = geometry_of(schedule, layer);
    const int64_t lines = window.batch * window.y.input;
    percent_repeated +=
        ceil_div(100 * std::max<int64_t>(window.y.extent() - window.y.stride, 0) * target.threads, lines);
    bytes += static_cast<int64_t>(bytes_of(schedule.slot(layer.inputs[0]))) / lines * window.y.extent();
  };
  std::ranges::for_each(chain.subspan(1), add_ring);
  add_ring(next);
  return percent_repeated <= kMostPercentRepeated && bytes <= target.caches.l2 / 2;
}

/// Whether `next` is a depthwise layer whose input is too large for the caches, and is better made a line at a time.
bool takes_lines(const Schedule& schedule, std::span<const Layer> chain, const Layer& next, const Target& target) {
  constexpr int64_t kNarrowest = 24;
  const Layer& last = chain.back();
  if (chain.size() >= kLongestChain || !takes_depthwise(schedule, next) || !is_blocked_product(schedule, last) ||
      kernel_for(schedule, next).tier != Tier::tuned)
    return false;
  const Geometry window = geometry_of(schedule, next);
  return window.is_depthwise() && !window.is_volume() && window.x.input >= kNarrowest &&
         static_cast<int64_t>(bytes_of(schedule.slot(next.inputs[0]))) > 2 * target.caches.l2 * target.threads &&
         !suits_winograd(target, {geometry_of(schedule, last)}) && weights_stay(schedule, chain, next, target) &&
         rings_pay(schedule, chain, next, target);
}

bool feeds(const Schedule& schedule, std::span<const Layer> chain, const Layer& dense, const Target& target) {
  const Layer& last = chain.back();
  if (chain.size() >= kLongestChain || !is_dense(schedule, dense) || !kernel_for(schedule, last).make_rows)
    return false;
  if (is_blocked_product(schedule, last) && !is_dense(schedule, last)) return false;
  // A depthwise layer that is too large for the cache waits for memory, unless a product fetches its input meanwhile.
  const int64_t rows = geometry_of(schedule, dense).output_pixels();
  if (takes_depthwise(schedule, last) && rows >= 2 * BlockedProduct::kProducedRows * target.threads) return true;
  return weights_stay(schedule, chain, dense, target) && rows >= 48 * int64_t{target.threads};
}

}  // namespace

void merge_chains(Schedule& schedule, const Target& target) {
  const PrivateWriters writers(schedule);
  for (Layer& layer : schedule.layers) {
    const Layer* earlier = layer.has_input(0) ? writers.of(layer.inputs[0], layer) : nullptr;
    // A one-dimensional convolution loses its second axis on the way to its Transpose.
    const Layer* view = earlier && earlier->is<work::Reshape>() && layer.is<work::Transpose>() ? earlier : nullptr;
    if (view) earlier = writers.of(view->inputs[0], layer);
    if (!earlier) continue;
    const std::span<const Layer> before =
        earlier->is<work::Chain>() ? std::span(earlier->parts) : std::span(earlier, 1);
    if (!feeds(schedule, before, layer, target) && !takes_pool(schedule, *earlier, layer, target) &&
        !takes_planes(schedule, before, layer, target) && !takes_lines(schedule, before, layer, target))
      continue;

    std::vector<Layer> parts(before.begin(), before.end());
    parts.push_back(layer);
    layer.parts = std::move(parts);
    // Only the last part's operands stay operands, which the output may overwrite.
    const std::vector<int> reads = earlier->reads();
    layer.inputs.erase(layer.inputs.begin());
    layer.inputs.insert(layer.inputs.begin(), reads.begin(), reads.end());
    layer.name = earlier->name;
    layer.work.kind = work::Chain();
    layer.operation = {};
    if (view) Schedule::absorb(layer, *view);
    Schedule::absorb(layer, *earlier);
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cpu
