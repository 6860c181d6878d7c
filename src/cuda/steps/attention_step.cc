#include "base/error.h"
#include "base/shape.h"
#include "cuda/steps/step.h"

namespace ingot::cuda {

Offers attention_offers(LayerScope& scope) {
  constexpr int kWarps = 4;
  constexpr int kKeysPerStage = 64;
  const Layer& layer = scope.layer;
  if (!layer.is("Attention")) return {};
  const Shape queries = scope.shape_of(layer.inputs[0]);
  const Shape values = scope.shape_of(layer.inputs[2]);
  const int rank = rank_of(queries);
  INGOT_CHECK(scope.fast_math() && queries.back() % 16 == 0 && values.back() % 16 == 0, unsupported,
              "it is not FP16 with depths that are multiples of 16");

  Draft<AttentionParams> draft(scope);
  AttentionParams& p = draft.p;
  // Axis 0 is the batch, and all between it and the positions are the heads.
  p.heads = static_cast<int>(rank > 3 ? element_count(queries, 1, rank - 2) : 1);
  const auto describe = [&](AttentionParams::Heads& heads, int slot) {
    const Strided tensor = scope.strided(slot, queries);
    for (int axis = 1; axis < rank - 3; ++axis) {
      INGOT_CHECK(queries[axis] == 1 || tensor.strides[axis] == tensor.strides[axis + 1] * queries[axis + 1],
                  unsupported, "its bias varies over only some of the heads' axes");
    }
    draft.point(heads.data, tensor.address);
    heads.batch = static_cast<int>(rank > 2 ? tensor.strides[0] : 0);
    heads.head = static_cast<int>(rank > 3 ? tensor.strides[rank - 3] : 0);
    heads.position = static_cast<int>(tensor.strides[rank - 2]);
    return static_cast<int>(tensor.strides.back());
  };
  describe(p.q, layer.inputs[0]);
  describe(p.k, layer.inputs[1]);
  describe(p.v, layer.inputs[2]);
  describe(p.result, layer.outputs[0]);
  draft.define("BIAS_KEY_STRIDE", scope.has_input(3) ? describe(p.bias, layer.inputs[3]) : 0);
  p.queries = static_cast<int>(queries[rank - 2]);
  p.keys = static_cast<int>(values[rank - 2]);
  p.scale = static_cast<float>(layer.attributes.real("scale"));
  draft.point(p.overflow, scope.overflow_flag());
  draft.define("PROBE", static_cast<int>(scope.probe(layer).value_or(Flag())));
  draft.define("DEPTH", queries.back());
  draft.define("VALUE_DEPTH", values.back());
  draft.define("WARPS", kWarps);
  draft.define("ZERO_NAN", layer.attributes.integer("zero_nan"));
  draft.define("HAS_BIAS", scope.has_input(3));
  draft.define_type("Bias", scope.has_input(3) ? scope.input(3).dtype : DType::float32);
  draft.define_type("Result", scope.output().dtype);
  const size_t stage_bytes = kKeysPerStage * (2 * queries.back() + 2 * values.back() + 32);
  p.query_blocks = divisor(ceil_div(p.queries, int64_t{16} * kWarps));
  const int64_t blocks = element_count(queries, 0, rank - 2) * p.query_blocks.value;
  return only("attention", {draft.finish("attention.cu", blocks, 32 * kWarps, 2 * stage_bytes)});
}

}  // namespace ingot::cuda
