#include "base/shape.h"
#include "cuda/table.h"
#include "graph/graph.h"
#include "plan/attention_orders.h"

namespace ingot::cuda {
namespace {

/// The kernel has one stride for all the axes between the first and the positions.
bool has_evenly_spread_bias(const Shape& queries, Shape bias) {
  bias.insert(bias.begin(), queries.size() - bias.size(), 1);
  const int64_t heads = queries.size() > 3 ? element_count(bias, 1, rank_of(bias) - 2) : 1;
  return heads == 1 || heads == element_count(queries, 1, rank_of(queries) - 2);
}

bool takes_attention(const Schedule& schedule, const Layer& layer, const Note& /*note*/) {
  constexpr int64_t kMostDepth = 128;
  if (!layer.is<work::Attention>() || layer.precision == Precision::fp32 || !has_matching_heads(schedule, layer))
    return false;
  if (computed_type(schedule.slot(layer.inputs[0]).dtype) != DType::float32) return false;
  const Shape queries = attention_shape(schedule, layer, 0);
  const Shape values = attention_shape(schedule, layer, 2);
  return queries.back() % 16 == 0 && values.back() % 16 == 0 && std::max(queries.back(), values.back()) <= kMostDepth &&
         element_count(schedule.slot(layer.inputs[1]).shape) > 0 &&
         (!layer.has_input(3) || has_evenly_spread_bias(queries, schedule.slot(layer.inputs[3]).shape));
}

Launch attention_launch(LayerScope& scope) {
  constexpr int kWarps = 4;
  constexpr int kKeysPerStage = 64;
  const Layer& layer = scope.layer;
  const auto& attention = layer.get<work::Attention>();
  const Shape queries = attention_shape(scope.schedule, layer, 0);
  const Shape values = attention_shape(scope.schedule, layer, 2);
  const int rank = rank_of(queries);

  Draft<AttentionParams> draft(scope);
  AttentionParams& p = draft.p;
  // Axis 0 is the batch, and all between it and the positions are the heads.
  p.heads = static_cast<int>(rank > 3 ? element_count(queries, 1, rank - 2) : 1);
  const auto describe = [&](AttentionParams::Heads& heads, int slot, const Shape& order) {
    Strided tensor = scope.strided(slot, queries);
    if (!order.empty()) tensor.strides = permuted(tensor.strides, order);
    draft.point(heads.data, tensor.address);
    heads.batch = static_cast<int>(rank > 2 ? tensor.strides[0] : 0);
    int head_axis = rank - 3;
    while (head_axis > 1 && queries[head_axis] == 1) --head_axis;
    heads.head = static_cast<int>(rank > 3 ? tensor.strides[head_axis] : 0);
    heads.position = static_cast<int>(tensor.strides[rank - 2]);
    return static_cast<int>(tensor.strides.back());
  };
  describe(p.q, layer.inputs[0], attention.orders[0]);
  describe(p.k, layer.inputs[1], attention.orders[1]);
  describe(p.v, layer.inputs[2], attention.orders[2]);
  describe(p.result, layer.outputs[0], attention.orders.back());
  draft.define("BIAS_KEY_STRIDE", scope.has_input(3) ? describe(p.bias, layer.inputs[3], {}) : 0);
  p.queries = static_cast<int>(queries[rank - 2]);
  p.keys = static_cast<int>(values[rank - 2]);
  p.scale = static_cast<float>(attention.scale);
  draft.point(p.overflow, scope.overflow_flag());
  draft.define("PROBE", static_cast<int>(scope.probe(layer).value_or(Flag())));
  draft.define_type("Factor", float_type(layer.factors));
  draft.define("DEPTH", queries.back());
  draft.define("VALUE_DEPTH", values.back());
  draft.define("WARPS", kWarps);
  draft.define("ZERO_NAN", attention.zero_nan);
  draft.define("HAS_BIAS", scope.has_input(3));
  draft.define_type("Bias", scope.has_input(3) ? scope.input(3).dtype : DType::float32);
  draft.define_type("Result", scope.output().dtype);
  const size_t stage_bytes = kKeysPerStage * (2 * queries.back() + 2 * values.back() + 32);
  p.query_blocks = divisor(ceil_div(p.queries, int64_t{16} * kWarps));
  const int64_t blocks = element_count(queries, 0, rank - 2) * p.query_blocks.value;
  return draft.finish("attention.cu", blocks, 32 * kWarps, 2 * stage_bytes);
}

}  // namespace

void add_attention_kernels(Kernels& table) {
  table.push_back({
      .name = "attention",
      .summary = "FP16 and BF16 attention with depths of 16 to 128, in sixteens",
      .takes = takes_attention,
      .offers = one_launch<attention_launch>,
      .example =
          [](Example& e) {
            const Shape keys = {2, e.size(1, 70), 16 * e.size(1, 4)};
            return add_op(Op::Attention,
                          {e.input({2, e.size(1, 30), keys[2]}), e.input(keys), e.input(keys), e.input({keys[1]})},
                          {{attr::scale, 0.25}});
          },
  });
}

}  // namespace ingot::cuda
