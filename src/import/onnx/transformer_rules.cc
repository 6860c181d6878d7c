// The attention, skip and embedding layers of ONNX Runtime's optimiser for transformers.
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

/// [batch, heads, steps, width] each. The rest may be left out.
struct HeadsAndMasks {
  Value queries, keys, values;
  Value padding, bias;
};

Value by_head(const Value& x, int64_t heads) { return move_axis(split_heads(x, heads), 1, 2); }

/// From lengths [batch], ends and then starts [2 * batch], or flags [batch, keys] or [batch, queries, keys].
Value unpadded_keys(const Value& padding, const Value& keys) {
  if (rank_of(padding) > 1) {
    INGOT_CHECK(rank_of(padding) < 4, unsupported, "a mask with four axes is unsupported");
    return unsqueeze(less(scalar_like(padding, 0), padding), rank_of(padding) == 2 ? Ints{1, 2} : Ints{1});
  }
  const Value bounds = as_type(padding, DType::int64);
  const Value batch = size_at(keys, 0);
  const Value with_starts = concat({bounds, bounds * 0}, 0);
  const auto part = [&](int64_t which) {
    return reshape(
        slice_between(with_starts, 0, batch * static_cast<double>(which), batch * static_cast<double>(which + 1)),
        {-1, 1, 1, 1});
  };
  const Value key = indices_below(size_at(keys, 2));
  return both(less(key, part(0)), at_most(part(1), key));
}

Value attend(Call& call, const HeadsAndMasks& given) {
  const auto& [queries, keys, values, padding, bias] = given;
  const Value zero = scalar_like(queries, 0);
  Value mask = bias;
  const double hidden = call.real("mask_filter_value", -10000);
  if (padding) mask = plus(keep_where(unpadded_keys(padding, keys), zero, hidden), mask);
  if (call.flag("unidirectional"))
    mask = keep_where(causal_mask(queries, keys, size_at(keys, 2) - size_at(queries, 2)), mask ? mask : zero,
                      std::numeric_limits<float>::lowest());
  const double scale = call.real("scale", 0);
  const Value scores =
      matmul(queries, move_axis(keys, -1, -2)) * (scale != 0 ? scalar_like(queries, scale) : default_scale(queries));
  return merge_heads(move_axis(matmul(softmax(plus(scores, mask)), values), 1, 2));
}

/// `project(first, last)` gives those columns of the input's product with the merged weights.
Items self_attention(Call& call, const std::function<Value(int64_t, int64_t)>& project, const Value& padding,
                     const Value& past, const Value& bias) {
  INGOT_CHECK(!call.flag("do_rotary") && !call.flag("past_present_share_buffer"), unsupported,
              "do_rotary and past_present_share_buffer are unsupported");
  Ints widths = call.integers("qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, constant_ints(size_at(call.input(1), 1), "the weights' width")[0] / 3);
  INGOT_CHECK(widths.size() == 3, invalid_model, "qkv_hidden_sizes must have 3 sizes");
  Values parts;
  int64_t first = 0;
  for (const int64_t width : widths) {
    const int64_t last = checked_add(first, width);
    Value part = project(first, last);
    if (call.optional(2)) part = part + folded(slice(call.input(2), 0, first, last));
    part = by_head(part, call.integer("num_heads"));
    parts.push_back(past && !parts.empty() ? concat({entry_at(past, 0, std::ssize(parts) - 1), part}, 2) : part);
    first = last;
  }
  Items results = {attend(call, {parts[0], parts[1], parts[2], padding, bias})};
  if (call.wants(1)) results.emplace_back(stack({parts[1], parts[2]}, 0));
  return results;
}

Items lower_merged_attention(Call& call) {
  const auto project = [&](int64_t first, int64_t last) {
    return matmul(call.input(), folded(slice(call.input(1), 1, first, last)));
  };
  return self_attention(call, project, call.optional(3), call.optional(4), call.optional(5));
}

Items lower_quantized_attention(Call& call) {
  const auto project = [&](int64_t first, int64_t last) {
    const auto columns = [&](const Value& x) {
      return x && !(has_static_shape(x) && element_count(x.shape()) == 1) ? folded(slice(x, -1, first, last)) : x;
    };
    return integer_product(call.input(), columns(call.input(1)), call.optional(6), columns(call.optional(7)),
                           call.input(3) * columns(call.input(4)));
  };
  return self_attention(call, project, call.optional(5), call.optional(8), {});
}

Items lower_multi_head_attention(Call& call) {
  INGOT_CHECK(rank_of(call.input()) == 3 && call.optional(2) && !call.optional(8), unsupported,
              "packed heads and shared buffers are unsupported");
  Value first = ints_like(call.input(), {0});
  const auto heads = [&](size_t input, const Value& past) {
    Value x = call.input(input);
    if (rank_of(x) == 4) return x;
    const Value last = first + size_at(x, 2);
    if (call.optional(3)) x = x + folded(slice_between(call.input(3), 0, first, last));
    first = last;
    x = by_head(x, call.integer("num_heads"));
    return past ? concat({past, x}, 2) : x;
  };
  const HeadsAndMasks given{heads(0, {}), heads(1, call.optional(6)), heads(2, call.optional(7)), call.optional(4),
                            call.optional(5)};
  return {attend(call, given), given.keys, given.values};
}

Items lower_skip_layer_norm(Call& call) {
  const Value sum = plus(call.input(0), call.optional(4)) + call.input(1);
  INGOT_CHECK(!call.wants(1) && !call.wants(2), unsupported, "the statistics for training are unsupported");
  return {layer_norm(sum, call.input(2), call.optional(3), call.real("epsilon", 1e-12)), {}, {}, sum};
}

Items lower_skip_rms_norm(Call& call) {
  const Value sum = plus(call.input(0), call.optional(3)) + call.input(1);
  INGOT_CHECK(!call.wants(1) && !call.wants(2), unsupported, "the statistics for training are unsupported");
  return {rms_norm(sum, {-1}, call.real("epsilon", 1e-12)) * call.input(2), {}, {}, sum};
}

Items lower_embed_layer_norm(Call& call) {
  call.ignore({"mask_index_type"});
  const Value words = call.input();
  Value sum = gather(call.input(2), words) +
              gather(call.input(3), call.optional(8) ? call.input(8) : indices_below(size_at(words, 1)));
  if (call.optional(1)) sum = sum + gather(call.input(4), call.input(1));
  const Value mask = call.optional(7) ? call.input(7) : words * 0;
  const Value lengths = reduce(cast(with_scalar(Op::Equal, mask, 1), DType::float32), Reduction::sum, {1});
  return {layer_norm(sum, call.input(5), call.input(6), call.real("epsilon", 1e-12)), cast(lengths, DType::int32), sum};
}

}  // namespace

Rules transformer_rules() {
  return {
      {"com.microsoft.Attention", lower_merged_attention},
      {"com.microsoft.QAttention", lower_quantized_attention},
      {"com.microsoft.MultiHeadAttention", lower_multi_head_attention},
      {"com.microsoft.SkipLayerNormalization", lower_skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", lower_skip_rms_norm},
      {"com.microsoft.EmbedLayerNormalization", lower_embed_layer_norm},
  };
}

}  // namespace ingot::onnx
