#include <utility>

#include "cpu/fusion/fusion.h"
#include "cpu/steps/blocked_product.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/products.h"
#include "cpu/steps/winograd.h"

namespace ingot::cpu {
namespace {

bool is_dense(const Schedule& schedule, const Layer& layer) {
  return is_blocked_product(schedule, layer) && geometry_of(schedule, layer).is_pointwise();
}

bool takes_pool(const Schedule& schedule, const Layer& convolution, const Layer& pool, const Target& target) {
  const auto* product = convolution.as<work::Product>();
  if (!pool.is<work::Pool>() || !product || !product->is_convolution() || product->integer) return false;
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

bool feeds(const Schedule& schedule, std::span<const Layer> chain, const Layer& dense, const Target& target) {
  // Each member is called by the next, so a chain takes stack.
  constexpr size_t kLongestChain = 32;
  const Layer& last = chain.back();
  if (chain.size() >= kLongestChain || !is_dense(schedule, dense) || !kernel_for(schedule, last).make_rows)
    return false;
  if (is_blocked_product(schedule, last) && !is_dense(schedule, last)) return false;
  // A depthwise layer that is too large for the cache waits for memory, unless a product fetches its input meanwhile.
  const int64_t rows = geometry_of(schedule, dense).output_pixels();
  if (takes_depthwise(schedule, last) && rows >= 2 * BlockedProduct::kProducedRows * target.threads) return true;
  // Each block of rows visits all the weights, so they must stay in the cache, and there must be blocks for all.
  const auto weight_bytes = [&](const Layer& layer) {
    return has_constant_weights(layer) ? static_cast<int64_t>(bytes_of(schedule.slot(layer.inputs[1]))) : 0;
  };
  int64_t bytes = weight_bytes(dense);
  for (const Layer& layer : chain) bytes += weight_bytes(layer);
  return bytes <= target.caches.l2 / 2 && rows >= 48 * int64_t{target.threads};
}

}  // namespace

void merge_chains(Schedule& schedule, const Target& target) {
  const PrivateWriters writers(schedule);
  for (Layer& layer : schedule.layers) {
    const Layer* earlier = layer.has_input(0) ? writers.of(layer.inputs[0], layer) : nullptr;
    if (!earlier) continue;
    const std::span<const Layer> before =
        earlier->is<work::Chain>() ? std::span(earlier->parts) : std::span(earlier, 1);
    if (!feeds(schedule, before, layer, target) && !takes_pool(schedule, *earlier, layer, target)) continue;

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
    Schedule::absorb(layer, *earlier);
  }
  schedule.remove_unused_layers();
}

}  // namespace ingot::cpu
