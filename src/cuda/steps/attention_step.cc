#include <fmt/core.h>

#include "base/shape.h"
#include "cuda/steps/wgmma.h"
#include "cuda/table.h"
#include "graph/graph.h"
#include "plan/attention_views.h"

namespace ingot::cuda {
namespace {

/// The kernel has one stride for all the axes between the first and the heads, which it calls the group.
bool has_evenly_spread_bias(const Shape& queries, Shape bias) {
  bias.insert(bias.begin(), queries.size() - bias.size(), 1);
  const int64_t groups = queries.size() > 4 ? element_count(bias, 1, rank_of(bias) - 3) : 1;
  return groups == 1 || groups == element_count(queries, 1, rank_of(queries) - 3);
}

bool takes_attention(const Schedule& schedule, const Layer& layer, const Note& /*note*/) {
  constexpr int64_t kMostDepth = 256;
  const auto* attention = layer.as<work::Attention>();
  if (!attention || !(attention->scale > 0) || layer.precision == Precision::fp32 ||
      !has_matching_heads(schedule, layer))
    return false;
  if (computed_type(schedule.slot(layer.inputs[0]).dtype) != DType::float32) return false;
  const Shape queries = attention_part(schedule, layer, 0).shape;
  const Shape values = attention_part(schedule, layer, 2).shape;
  // Lowering pads the depths to multiples of 8.
  return std::min(queries.back(), values.back()) > 0 && std::max(queries.back(), values.back()) <= kMostDepth &&
         element_count(schedule.slot(layer.inputs[1]).shape) > 0 &&
         (!layer.has_input(3) || has_evenly_spread_bias(queries, schedule.slot(layer.inputs[3]).shape));
}

struct AttentionTile {
  int warpgroups = 0;  ///< 0 for the kernel of other GPUs.
  int keys = 64;
  int resident = 1;  ///< Blocks that share a multiprocessor.
  bool splits_keys = false;

  int split() const { return splits_keys ? warpgroups : 1; }
  int queries() const { return kSpanQueries * std::max(warpgroups / split(), 1); }
  /// With four blocks, a thread has too few registers.
  bool keeps_scores() const { return warpgroups > 0 && resident < 4; }
  std::string name() const {
    return fmt::format("attention {}x{}{}", queries(), keys, splits_keys ? fmt::format(" split {}", split()) : "");
  }
};

/// The widest swizzle that divides a row.
int row_bytes(int64_t depth) { return depth % 64 == 0 ? 128 : depth % 32 == 0 ? 64 : 32; }

class AttentionLayer {
 public:
  explicit AttentionLayer(LayerScope& scope)
      : scope_(scope),
        queries_(attention_part(scope.schedule, scope.layer, 0).shape),
        values_(attention_part(scope.schedule, scope.layer, 2).shape),
        rank_(rank_of(queries_)),
        depth_(round_up(queries_.back(), 16)),
        value_depth_(round_up(values_.back(), 16)) {}

  /// Sums, scores and weights must fit the registers.
  std::vector<AttentionTile> tiles() const {
    if (!scope_.options.target.hopper) return {{.keys = std::max(depth_, value_depth_) > 128 ? 32 : 64}};
    if (std::max(depth_, value_depth_) > 128) return {{2, 64}, {1, 64}};
    if (std::max(depth_, value_depth_) > 64) return {{2, 128}, {1, 64, 2}, {2, 128, 1, true}};
    return {{3, 128}, {2, 128}, {2, 64, 2}, {1, 64, 4}, {3, 128, 1, true}};
  }

  /// In microseconds, if no key is hidden.
  double estimate(const AttentionTile& tile) const {
    if (tile.warpgroups == 0) return 0;
    const Description::Attention& speeds = scope_.speeds().attention;
    const int64_t blocks = std::max<int64_t>(ceil_div(items(tile), scope_.options.plan.units), 1);
    const auto together = static_cast<double>(std::min<int64_t>(blocks, tile.resident));
    const auto keys = static_cast<double>(round_up(ceil_div(values_[rank_ - 2], tile.split()), tile.keys / 2));
    const double shared_key = tile.keeps_scores() ? speeds.shared_key : speeds.searched_key;
    const double per_key = (speeds.key + shared_key * together * tile.warpgroups) *
                           (1 + static_cast<double>(depth_ + value_depth_ - 128) / speeds.doubling_depth);
    const double item = per_key * (keys + speeds.item_keys + speeds.tile_keys * keys / tile.keys);
    return (speeds.start + item * static_cast<double>(blocks) / together) / scope_.speeds().cycles_per_microsecond;
  }

  Launch launch(const AttentionTile& tile) const {
    Draft<AttentionParams> draft(scope_);
    describe_tensors(draft);
    draft.define("KEYS", tile.keys);
    draft.define("KEEPS_SCORES", tile.keeps_scores());
    draft.p.query_blocks = divisor(ceil_div(draft.p.queries, tile.queries()));
    draft.p.items = static_cast<int>(items(tile));
    if (tile.warpgroups > 0) return finish_for_hopper(draft, tile);
    return draft.finish("attention_sm80.cu", draft.p.items, 128, 4 * tile.keys * (depth_ + value_depth_ + 16));
  }

 private:
  using Heads = AttentionParams::Heads;

  int64_t items(const AttentionTile& tile) const {
    return element_count(queries_, 0, rank_ - 2) * ceil_div(queries_[rank_ - 2], tile.queries());
  }

  Strided part(int port) const {
    const int slot = port == work::Attention::kResult ? scope_.layer.outputs[0] : scope_.layer.inputs[port];
    const work::Part part = attention_part(scope_.schedule, scope_.layer, port);
    Strided tensor{scope_.address(slot), scope_.schedule.slot(slot).dtype, part.strides};
    tensor.address.offset += part.offset * size_of(tensor.dtype);
    return tensor;
  }

  /// An axis of size 1 gets no stride.
  void describe(Draft<AttentionParams>& draft, Heads& heads, const Strided& tensor) const {
    const auto stride = [&](int axis) { return static_cast<int>(queries_[axis] > 1 ? tensor.strides[axis] : 0); };
    int group_axis = rank_ - 4;
    while (group_axis > 1 && queries_[group_axis] == 1) --group_axis;
    heads = {nullptr, rank_ > 2 ? stride(0) : 0, rank_ > 4 ? stride(group_axis) : 0, rank_ > 3 ? stride(rank_ - 3) : 0,
             static_cast<int>(tensor.strides[rank_ - 2])};
    draft.point(heads.data, tensor.address);
  }

  void describe_tensors(Draft<AttentionParams>& draft) const {
    const Layer& layer = scope_.layer;
    const auto& attention = layer.get<work::Attention>();
    AttentionParams& p = draft.p;
    for (int port = 0; Heads * heads : {&p.q, &p.k, &p.v, &p.result}) describe(draft, *heads, part(port++));
    p.heads = divisor(rank_ > 3 ? queries_[rank_ - 3] : 1);
    p.groups = divisor(rank_ > 4 ? element_count(queries_, 1, rank_ - 3) : 1);
    p.queries = static_cast<int>(queries_[rank_ - 2]);
    p.keys = static_cast<int>(values_[rank_ - 2]);
    p.backwards = scope_.runs_backwards();
    p.scale = static_cast<float>(attention.scale);
    if (!layer.epilogue.empty()) {
      p.codes_per_unit = static_cast<float>(1 / layer.epilogue.back().alpha);
      p.zero = static_cast<float>(layer.epilogue.back().beta);
    }
    draft.point(p.overflow, scope_.overflow_flag());
    draft.define("PROBE", static_cast<int>(scope_.probe(layer).value_or(Flag())));
    draft.define("GROUPED", rank_ > 4);
    draft.define("DEPTH", queries_.back());
    draft.define("VALUE_DEPTH", values_.back());
    draft.define("ZERO_NAN", attention.zero_nan);
    draft.define_type("Factor", float_type(layer.factors));
    draft.define_type("Result", scope_.output().dtype);

    const bool has_bias = layer.has_input(work::Attention::kBias);
    const Strided bias =
        has_bias ? scope_.strided(layer.inputs[work::Attention::kBias], queries_) : Strided{.strides = {0}};
    if (has_bias) describe(draft, p.bias, bias);
    if (layer.has_input(work::Attention::kSpans))
      describe(draft, p.spans, scope_.strided(layer.inputs[work::Attention::kSpans], queries_));
    draft.define("HAS_BIAS", has_bias);
    draft.define("BIAS_HIDES", attention.hides_from < 0);
    p.hides_from = static_cast<float>(attention.hides_from);
    draft.define("BIAS_KEY_STRIDE", bias.strides.back());
    draft.define("BIAS_PAIRS", bias.strides.back() == 1 && p.keys % 2 == 0);
    draft.define_type("Bias", bias.dtype);
  }

  TensorMapSpec tensor_map(const AttentionParams& p, int port, const Heads& heads, int box_rows) const {
    const Shape shape = attention_part(scope_.schedule, scope_.layer, port).shape;
    TensorMapSpec map{part(port).address, 2, {uint64_t(shape.back())}};
    const auto add_axis = [&](int64_t size, int stride) {
      const bool is_real = size > 1 && stride > 0;
      map.sizes.push_back(is_real ? size : 1);
      map.stride_bytes.push_back(is_real ? uint64_t{2} * stride : 16);
    };
    add_axis(shape[rank_ - 2], heads.position);
    add_axis(p.heads.value, heads.head);
    add_axis(p.groups.value, heads.group);
    add_axis(queries_[0], heads.batch);
    map.box_bytes = row_bytes(round_up(shape.back(), 16));
    map.box_rows = box_rows;
    return map;
  }

  Launch finish_for_hopper(Draft<AttentionParams>& draft, const AttentionTile& tile) const {
    constexpr int kAlignmentAndBarriers = 1024 + 256;
    AttentionParams& p = draft.p;
    const int64_t spare_bytes = kAlignmentAndBarriers + (tile.split() - 1) * 128 * (2 * value_depth_ + 20);
    const int64_t room = (scope_.options.target.shared_bytes + 1024) / tile.resident - 1024 - spare_bytes;
    const int64_t query_bytes = 2 * depth_ * tile.queries();
    const int64_t stage_bytes = 2 * (depth_ + value_depth_) * tile.keys;
    const int query_stages = 2 * (query_bytes + stage_bytes) <= room ? 2 : 1;
    const int stages = tile.splits_keys                                       ? tile.warpgroups
                       : query_stages * query_bytes + 4 * stage_bytes <= room ? 4
                                                                              : 2;
    draft.define("WARPGROUPS", tile.warpgroups);
    draft.define("RESIDENT", tile.resident);
    draft.define("SPLITS_KEYS", tile.splits_keys);
    draft.define("QUERY_STAGES", query_stages);
    draft.define("STAGES", stages);
    // A mask can end in the first half of a tile. The copy engine skips by itself what lies past the last key.
    const int key_parts = scope_.layer.has_input(work::Attention::kBias) ? 2 : 1;
    draft.define("KEY_PARTS", key_parts);
    draft.define("KEY_ROW_BYTES", row_bytes(depth_));
    draft.define("VALUE_ROW_BYTES", row_bytes(value_depth_));
    draft.define_type("Accumulator", DType::float32);
    const DType element = float_type(scope_.layer.factors);
    draft.add_code(wgmma_code(tile.keys, element) + wgmma_code(tile.keys / 2, element) +
                   wgmma_code(static_cast<int>(value_depth_), element, {.a_in_registers = true, .transposes_b = true}));
    draft.add_tensor_map(p.q_map, tensor_map(p, 0, p.q, tile.queries()));
    draft.add_tensor_map(p.k_map, tensor_map(p, 1, p.k, tile.keys / key_parts));
    draft.add_tensor_map(p.v_map, tensor_map(p, 2, p.v, tile.keys / key_parts));
    return draft.finish("attention_sm90.cu", std::min(p.items, scope_.options.plan.units * tile.resident),
                        tile.warpgroups == 1 ? 160 : 128 * (tile.warpgroups + 1),
                        query_stages * query_bytes + stages * stage_bytes + spare_bytes);
  }

  LayerScope& scope_;
  Shape queries_, values_;
  int rank_;
  int64_t depth_, value_depth_;  ///< As the kernels pad them.
};

Offers attention_offers(LayerScope& scope) {
  const auto layer = std::make_shared<AttentionLayer>(scope);
  Offers offers;
  for (const AttentionTile& tile : layer->tiles()) {
    offers.push_back({tile.name(), layer->estimate(tile), [layer, tile] { return std::vector{layer->launch(tile)}; }});
  }
  return offers;
}

Launch key_spans_launch(LayerScope& scope) {
  const Shape& shape = scope.input(0).shape;
  Draft<KeySpanParams> draft(scope);
  draft.define_type("Bias", scope.input(0).dtype);
  draft.define("TEAM", 32);
  draft.point(draft.p.bias, scope.address(scope.layer.inputs[0]));
  draft.point(draft.p.spans, scope.address(scope.layer.outputs[0]));
  draft.p.rows = static_cast<int>(shape.size() > 1 ? shape.end()[-2] : 1);
  draft.p.keys = static_cast<int>(shape.back());
  draft.p.blocks = divisor(ceil_div(draft.p.rows, kSpanQueries));
  return draft.finish("key_spans.cu", static_cast<int64_t>(bytes_of(scope.output()) / sizeof(KeySpan)), 1024);
}

Value biased_attention(Example& e) {
  const Shape keys = {2, e.size(65, 200), 8 * e.size(1, 8)};
  return add_op(Op::Attention, {e.input({2, e.size(1, 90), keys[2]}), e.input(keys), e.input(keys), e.input({keys[1]})},
                {{attr::scale, 0.25}});
}

}  // namespace

void add_attention_kernels(Kernels& table) {
  table.push_back({
      .name = "attention",
      .summary = "FP16 and BF16 attention with depths of up to 256",
      .takes = takes_attention,
      .offers = attention_offers,
      .example = biased_attention,
  });
  table.push_back({
      .name = "key spans",
      .summary = "Which keys a mask hides, so that attention can skip them",
      .takes = takes_all<work::KeySpans>,
      .offers = one_launch<key_spans_launch>,
      .example = biased_attention,
  });
}

}  // namespace ingot::cuda
