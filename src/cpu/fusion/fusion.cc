#include "cpu/fusion/fusion.h"

#include <utility>

#include "cpu/steps/blocked_product.h"
#include "cpu/steps/epilogue.h"
#include "cpu/steps/steps.h"
#include "cpu/steps/winograd.h"

namespace ingot::cpu {
namespace {

/// Its attribute `group` is a position in `Fusion::groups_`.
const OpDef& merged_op() {
  static const OpDef op{.name = "Merged"};
  return op;
}

/// Makes `layer` stand for `earlier` too in descriptions, and marks that one for `remove_absorbed`.
void absorb(Layer& layer, Layer& earlier) {
  layer.operators = earlier.operators + "+" + layer.operators;
  layer.sources.insert(layer.sources.begin(), earlier.sources.begin(), earlier.sources.end());
  layer.flops += earlier.flops;
  earlier.outputs.clear();
}

void remove_absorbed(Schedule& schedule) {
  std::erase_if(schedule.layers, [](const Layer& layer) { return layer.outputs.empty(); });
}

bool is_dense(const Schedule& schedule, const Layer& layer) {
  const StepKind& kind = step_kind(schedule, layer);
  return (&kind == &kFloatProductStep || &kind == &kIntegerProductStep) && geometry_of(schedule, layer).is_pointwise();
}

}  // namespace

Fusion::Fusion(Schedule& schedule, const Target& target) : schedule_(schedule), target_(target) {
  fold_embeddings();
  fold_transposes_into_attention();
  merge_chains();
}

void Fusion::fold_embeddings() {
  const std::vector<int> writers = schedule_.private_writers();
  const auto writer = [&](int slot, std::string_view op) -> Layer* {
    return writers[slot] >= 0 && schedule_.layers[writers[slot]].is(op) ? &schedule_.layers[writers[slot]] : nullptr;
  };
  for (Layer& dense : schedule_.layers) {
    if (!dense.is("MatMul") || &step_kind(schedule_, dense) != &kFloatProductStep) continue;
    const int rank = rank_of(schedule_.slot(dense.inputs[0]).shape);
    const int64_t columns = schedule_.slot(dense.outputs[0]).shape.back();
    Layer* concat = writer(dense.inputs[0], "Concat");
    if (concat && normalize_axis(concat->attributes.integer("axis"), rank) != rank - 1) continue;
    const std::vector<int> parts = concat ? concat->inputs : std::vector{dense.inputs[0]};
    const bool foldable = std::ranges::all_of(parts, [&](int part) {
      const Layer* gather = writer(part, "Gather");
      if (!gather || &step_kind(schedule_, *gather) != &kGatherStep) return false;
      const Tensor& table = schedule_.slot(gather->inputs[0]).constant;
      if (table.shape().size() != 2 || normalize_axis(gather->attributes.integer("axis"), 2) != 0) return false;
      // Folding must neither take long, nor make a large table that misses the cache more often.
      constexpr int64_t kLargestGrownTable = 4 << 20;
      constexpr int64_t kMostProducts = int64_t{1} << 31;
      const bool grows = columns > table.shape()[1];
      return columns <= kMostProducts / table.size() &&
             !(grows && (target_.lean || table.shape()[0] * columns * 4 > kLargestGrownTable));
    });
    if (!foldable) continue;
    dense.op = &embedding_product_op();
    dense.inputs = {dense.inputs[1]};
    if (concat) absorb(dense, *concat);
    for (const int part : parts) {
      Layer& gather = schedule_.layers[writers[part]];
      dense.inputs.insert(dense.inputs.end(), gather.inputs.begin(), gather.inputs.end());
      absorb(dense, gather);
    }
  }
  remove_absorbed(schedule_);
}

void Fusion::fold_transposes_into_attention() {
  const std::vector<int> writers = schedule_.private_writers();
  const auto is_attention = [&](const Layer& layer) {
    return !layer.outputs.empty() && &step_kind(schedule_, layer) == &kAttentionStep;
  };
  const auto keeps_rows = [](const Layer& layer) {
    if (!layer.is("Transpose") || layer.outputs.empty()) return false;
    const Ints& order = layer.attributes.integers("permutation");
    return !order.empty() && order.back() == std::ssize(order) - 1;
  };
  for (Layer& layer : schedule_.layers) {
    for (int port = 0; port < std::min<int64_t>(std::ssize(layer.inputs), 3); ++port) {
      if (layer.inputs[port] < 0 || writers[layer.inputs[port]] < 0) continue;
      Layer& earlier = schedule_.layers[writers[layer.inputs[port]]];
      if (keeps_rows(earlier) && is_attention(layer)) {
        layer.attributes.set(attention_order_attribute(port), earlier.attributes.integers("permutation"));
        layer.inputs[port] = earlier.inputs[0];
        absorb(layer, earlier);
      } else if (keeps_rows(layer) && is_attention(earlier) && earlier.outputs[0] == layer.inputs[0]) {
        earlier.attributes.set(attention_order_attribute(-1),
                               inverse_permutation(layer.attributes.integers("permutation")));
        earlier.operators += "+" + layer.operators;
        earlier.outputs = std::exchange(layer.outputs, {});
      }
    }
  }
  remove_absorbed(schedule_);
}

bool Fusion::takes_pool(const Layer& convolution, const Layer& pool) const {
  if (!convolution.is("Conv") || &step_kind(schedule_, convolution) != &kFloatProductStep) return false;
  if (&step_kind(schedule_, pool) != &kPoolStep) return false;
  const Geometry window = geometry_of(schedule_, pool);
  const auto tiles = [&](const Axis& axis) {
    return axis.kernel == axis.stride && axis.kernel <= 4 && axis.dilation == 1 && axis.pad_begin == 0 &&
           (axis.output * axis.kernel <= axis.input || pool_combiner(pool) == Combiner::max);
  };
  const ExpressionPrefix prefix(schedule_, convolution, Stages::bias_and_clamp);
  return tiles(window.y) && tiles(window.x) && prefix.rest.empty() &&
         pays_to_fuse_pool(target_, geometry_of(schedule_, convolution), window);
}

bool Fusion::feeds(std::span<const Layer> chain, const Layer& dense) const {
  // Each member is called by the next, so a chain takes stack.
  constexpr size_t kLongestChain = 32;
  if (chain.size() >= kLongestChain || !is_dense(schedule_, dense)) return false;
  const StepKind& kind = step_kind(schedule_, chain.back());
  const bool is_product = &kind == &kFloatProductStep || &kind == &kIntegerProductStep;
  if (!kind.make_rows || (is_product && !is_dense(schedule_, chain.back()))) return false;
  // A depthwise layer that is too large for the cache waits for memory, unless a product fetches its input meanwhile.
  const int64_t rows = geometry_of(schedule_, dense).output_pixels();
  if (&kind == &kDepthwiseStep && rows >= 2 * BlockedProduct::kProducedRows * target_.threads) return true;
  // Each block of rows visits all the weights, so they must stay in the cache, and there must be blocks for all.
  const auto weight_bytes = [&](const Layer& layer) {
    return has_constant_weights(schedule_, layer) ? static_cast<int64_t>(bytes_of(schedule_.slot(layer.inputs[1]))) : 0;
  };
  int64_t bytes = weight_bytes(dense);
  for (const Layer& layer : chain) bytes += weight_bytes(layer);
  return bytes <= target_.caches.l2 / 2 && rows >= 48 * int64_t{target_.threads};
}

void Fusion::merge_chains() {
  const std::vector<int> writers = schedule_.private_writers();
  for (Layer& layer : schedule_.layers) {
    if (layer.inputs.empty() || layer.inputs[0] < 0 || writers[layer.inputs[0]] < 0) continue;
    Layer& earlier = schedule_.layers[writers[layer.inputs[0]]];
    if (!feeds(members(earlier), layer) && !takes_pool(earlier, layer)) continue;

    const bool extends = earlier.op == &merged_op();
    const int64_t group = extends ? earlier.attributes.integer("group") : std::ssize(groups_);
    if (!extends) groups_.push_back({earlier});
    groups_[group].push_back(layer);
    // Only the last member's operands stay operands, which the output may overwrite.
    const std::vector<int> reads = earlier.reads();
    layer.inputs.erase(layer.inputs.begin());
    layer.inputs.insert(layer.inputs.begin(), reads.begin(), reads.end());
    layer.name = earlier.name;
    layer.op = &merged_op();
    layer.attributes = {{"group", group}};
    absorb(layer, earlier);
  }
  remove_absorbed(schedule_);
}

std::span<const Layer> Fusion::members(const Layer& layer) const {
  return layer.op == &merged_op() ? std::span(groups_[layer.attributes.integer("group")]) : std::span(&layer, 1);
}

MemoryRules Fusion::memory_rules() const {
  const auto takes_pitch = [this](const Layer& layer, int slot) {
    return std::ranges::all_of(members(layer), [&](const Layer& member) {
      const StepKind& kind = step_kind(schedule_, member);
      const bool touches = std::ranges::count(member.reads(), slot) + std::ranges::count(member.outputs, slot) > 0;
      return !touches || (kind.takes_pitch && kind.takes_pitch(schedule_, member, slot));
    });
  };
  const auto overwrites = [this](const Layer& layer, int slot) {
    return std::ranges::count(layer.operands, slot) > 0 && step_kind(schedule_, members(layer).back()).in_place;
  };
  return {.takes_pitch = takes_pitch, .overwrites = overwrites};
}

StepPtr Fusion::make_step(const StepContext& context, const Layer& layer) const {
  const std::span<const Layer> group = members(layer);
  if (group.size() == 1) return step_kind(schedule_, layer).make(context, layer);
  if (group.back().is("Pool")) return make_convolution(context, group.front(), &group.back());
  RowStepPtr step;
  for (const Layer& member : group) step = step_kind(schedule_, member).make_rows(context, member, std::move(step));
  return step;
}

}  // namespace ingot::cpu
