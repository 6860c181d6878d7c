#include "base/shape.h"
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
  constexpr int64_t kMostDepth = 128;
  if (!layer.is<work::Attention>() || layer.precision == Precision::fp32 || !has_matching_heads(schedule, layer))
    return false;
  if (computed_type(schedule.slot(layer.inputs[0]).dtype) != DType::float32) return false;
  const Shape queries = attention_part(schedule, layer, 0).shape;
  const Shape values = attention_part(schedule, layer, 2).shape;
  return queries.back() % 16 == 0 && values.back() % 16 == 0 && std::max(queries.back(), values.back()) <= kMostDepth &&
         element_count(schedule.slot(layer.inputs[1]).shape) > 0 &&
         (!layer.has_input(3) || has_evenly_spread_bias(queries, schedule.slot(layer.inputs[3]).shape));
}

Launch attention_launch(LayerScope& scope) {
  constexpr int kWarps = 4;
  constexpr int kKeysPerStage = 64;
  const Layer& layer = scope.layer;
  const auto& attention = layer.get<work::Attention>();
  const Shape queries = attention_part(scope.schedule, layer, 0).shape;
  const Shape values = attention_part(scope.schedule, layer, 2).shape;
  const int rank = rank_of(queries);

  Draft<AttentionParams> draft(scope);
  AttentionParams& p = draft.p;
  draft.define("GROUPED", rank > 4);
  p.heads = static_cast<int>(rank > 3 ? queries[rank - 3] : 1);
  p.groups = divisor(rank > 4 ? element_count(queries, 1, rank - 3) : 1);
  const auto describe = [&](AttentionParams::Heads& heads, const Address& address, const Shape& strides) {
    draft.point(heads.data, address);
    heads.batch = static_cast<int>(rank > 2 ? strides[0] : 0);
    int group_axis = rank - 4;
    while (group_axis > 1 && queries[group_axis] == 1) --group_axis;
    heads.group = static_cast<int>(rank > 4 ? strides[group_axis] : 0);
    heads.head = static_cast<int>(rank > 3 ? strides[rank - 3] : 0);
    heads.position = static_cast<int>(strides[rank - 2]);
  };
  for (int port = 0; AttentionParams::Heads * heads : {&p.q, &p.k, &p.v, &p.result}) {
    const int slot = port == work::Attention::kResult ? layer.outputs[0] : layer.inputs[port];
    const work::Attention::Part part = attention_part(scope.schedule, layer, port++);
    Address address = scope.address(slot);
    address.offset += part.offset * size_of(scope.schedule.slot(slot).dtype);
    describe(*heads, address, part.strides);
  }
  const std::optional<Strided> bias =
      scope.has_input(3) ? std::optional(scope.strided(layer.inputs[3], queries)) : std::nullopt;
  if (bias) describe(p.bias, bias->address, bias->strides);
  draft.define("BIAS_KEY_STRIDE", bias ? bias->strides.back() : 0);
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
