// Attention and its relatives. They become MatMul, Softmax and MatMul, which the planner fuses.
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

Value attention_scores(Call& call, const Value& queries, const Value& keys) {
  const Value scale = call.has("scale") ? scalar_like(queries, call.real("scale")) : default_scale(queries);
  return matmul(queries, move_axis(share_heads(keys, queries, 1), -1, -2)) * scale;
}

/// Which keys each query may see, by the node's attributes and key counts. No value if all.
Value visible_keys(Call& call, const Value& queries, const Value& keys) {
  Value visible;
  const auto restrict_to = [&](const Value& allowed) { visible = visible ? both(visible, allowed) : allowed; };
  const Value key = indices_below(size_at(keys, 2));
  Value query = unsqueeze(indices_below(size_at(queries, 2)), {1});
  if (call.optional(4)) query = query + size_at(call.input(4), 2);
  if (call.optional(6)) {
    const Value counts = reshape(call.input(6), {-1, 1, 1, 1});
    restrict_to(less(key, counts));
    query = query + counts - size_at(queries, 2);
  }
  if (call.flag("is_causal")) restrict_to(at_most(key, query));
  if (const int64_t reach = call.integer("left_window_size", -1); reach >= 0) {
    restrict_to(at_most(query - key, index_like(key, reach)));
  }
  if (const int64_t reach = call.integer("right_window_size", -1); reach >= 0) {
    restrict_to(at_most(key - query, index_like(key, reach)));
  }
  return visible;
}

/// What is added to the scores; no value if nothing.
Value attention_bias(Call& call, const Value& queries, const Value& keys) {
  const Value zero = scalar_like(queries, 0);
  Value bias = call.optional(3);
  if (bias) {
    bias = bias.dtype() == DType::boolean ? keep_where(bias, zero, -kInfinity) : as_type(bias, queries.dtype());
    const Value missing = size_at(keys, 2) - size_at(bias, -1);
    if (scalar_value(missing) != 0.0) {
      const Value pads = concat({ints_like(bias, Ints(2 * rank_of(bias) - 1, 0)), missing}, 0);
      bias = add_op(Op::Pad, {bias, pads, scalar_like(bias, -kInfinity)});
    }
  }
  const Value visible = visible_keys(call, queries, keys);
  return visible ? keep_where(visible, bias ? bias : zero, -kInfinity) : bias;
}

Items lower_attention(Call& call) {
  call.ignore({"softmax_precision", "q_num_heads", "kv_num_heads"});
  const bool packed = rank_of(call.input()) == 3;
  const auto operand = [&](size_t input, std::string_view heads, const Value& past = {}) {
    const Value x =
        packed ? move_axis(split_heads(call.input(input), call.integer(heads)), 1, 2) : with_rank(call.input(input), 4);
    return past ? concat({past, x}, 2) : x;
  };
  const Value queries = operand(0, "q_num_heads");
  const Value keys = operand(1, "kv_num_heads", call.optional(4));
  const Value values = operand(2, "kv_num_heads", call.optional(5));

  const Value bias = attention_bias(call, queries, keys);
  // A query that sees no key gives zeros. They replace its NaNs last, which leaves the three products side by side.
  const bool may_be_blind = call.optional(3) || call.optional(6) || call.integer("left_window_size", -1) >= 0;
  const auto unless_blind = [&](const Value& x) {
    if (!may_be_blind) return x;
    return where(with_scalar(Op::Equal, reduce(bias, Reduction::max, {-1}, true), -kInfinity), scalar_like(x, 0), x);
  };
  const double cap = call.real("softcap", 0);
  Values stages = {attention_scores(call, queries, keys)};
  stages.push_back(cap > 0 ? tanh(stages.back() / cap) * cap : stages.back());
  stages.push_back(plus(stages.back(), bias));
  stages.push_back(softmax(stages.back()));
  const Value y = unless_blind(matmul(stages.back(), as_type(share_heads(values, queries, 1), queries.dtype())));

  const int64_t stage = call.integer("qk_matmul_output_mode", 0);
  INGOT_CHECK(stage >= 0 && stage < std::ssize(stages), invalid_model, "qk_matmul_output_mode must be from 0 to 3");
  if (call.wants(3)) stages.back() = unless_blind(stages.back());
  return {packed ? merge_heads(move_axis(y, 2, 1)) : y, keys, values, stages[stage]};
}

Value lower_flex_attention(Call& call) {
  call.ignore({"softmax_precision"});
  const auto modified = [&](std::string_view name, const Value& x) {
    if (!call.has(name)) return x;
    const Items results = call.scope().inline_subgraph(call.subgraph(name), {x});
    INGOT_CHECK(results.size() == 1 && results[0].value, invalid_model, "{} must give one tensor", name);
    return results[0].value;
  };
  const Value queries = with_rank(call.input(0), 4);
  const Value weights = softmax(modified("score_mod", attention_scores(call, queries, with_rank(call.input(1), 4))));
  return matmul(modified("prob_mod", weights), share_heads(with_rank(call.input(2), 4), queries, 1));
}

Items lower_linear_attention(Call& call) {
  call.ignore({"chunk_size"});
  const std::string rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const int64_t key_heads = call.integer("kv_num_heads");
  const int64_t heads = call.integer("v_num_heads", 0) != 0 ? call.integer("v_num_heads") : key_heads;
  const Value values = split_heads(call.input(2), heads);
  const Value keys = share_heads(split_heads(call.input(1), key_heads), values, 2);
  Value queries = split_heads(call.input(0), call.integer("q_num_heads"));
  if (heads != key_heads) queries = share_heads(queries, values, 2);
  const Value decay = rule.starts_with("gated") ? exp(split_heads(call.input(4), heads)) : Value();
  const Value rate = rule.ends_with("delta") ? unsqueeze(call.input(5), {3}) : Value();
  const Value state_shape = concat({size_at(keys, 0), sizes_in(keys, 2), size_at(values, 3)}, 0);
  const Value past = call.optional(3);
  const Value start = past ? as_type(past, keys.dtype()) : expand_to(scalar_like(keys, 0), {state_shape});

  const Values results =
      add_loop(size_at(keys, 1), {}, {start}, {queries, keys, values, decay, rate}, [&](const Pass& pass) {
        // One step of a captured tensor as a row (axis 2) or a column (axis 3) for each head.
        const auto now = [&](size_t which, int64_t axis) {
          return unsqueeze(gather(pass.captured[which], pass.iteration, 1), {axis});
        };
        Value state = decay ? pass.carried[0] * now(3, 3) : pass.carried[0];
        state = state + now(1, 3) * (rate ? now(4, 2) * (now(2, 2) - matmul(now(1, 2), state)) : now(2, 2));
        PassResults step{{state}, {squeeze(matmul(now(0, 2), share_heads(state, now(0, 2), 1)), {2})}};
        if (call.wants(2)) step.scanned.push_back(state);
        return step;
      });
  const double scale = call.real("scale", 0);
  const Value steps =
      reshape_to(results[1], {size_at(keys, 1), size_at(keys, 0), size_at(queries, 2), size_at(values, 3)});
  const Value y = move_axis(steps, 0, 1) * (scale != 0 ? scalar_like(keys, scale) : default_scale(queries));
  const ElementType& state_type = call.input_type(past ? 3 : 0);
  Items items = {merge_heads(y), convert_to(results[0], state_type)};
  if (call.wants(2)) {
    items.push_back(convert_to(move_axis(reshape_to(results[2], {size_at(keys, 1), state_shape}), 0, 1), state_type));
  }
  return items;
}

/// `tables` is the position of the cosines among the inputs. `positions` may be left out.
Value rotate_pairs(Call& call, int64_t heads, int64_t stated, size_t tables, const Value& positions) {
  const bool packed = rank_of(call.input()) == 3;
  const Value x = packed ? split_heads(call.input(), heads) : with_rank(call.input(), 4);
  const Value zero = ints_like(x, {0});
  const Value width = stated != 0 ? ints_like(x, {stated}) : size_at(x, 3);
  const auto table = [&](size_t input) {
    const Value rows = positions ? gather(call.input(input), positions) : call.input(input);
    return unsqueeze(slice_between(rows, -1, zero, width / 2), {packed ? 2 : 1});
  };
  const Value cosines = table(tables);
  const Value sines = table(tables + 1);
  const bool interleaved = call.flag("interleaved");
  const Value turned = slice_between(x, 3, zero, width);
  const Value a = interleaved ? slice(turned, 3, 0, kToEnd, 2) : slice_between(x, 3, zero, width / 2);
  const Value b = interleaved ? slice(turned, 3, 1, kToEnd, 2) : slice_between(x, 3, width / 2, width);
  const Values halves = {a * cosines - b * sines, a * sines + b * cosines};
  Value y = interleaved ? reshape_to(stack(halves, 4), {shape_of(turned)}) : concat(halves, 3);
  if (stated != 0) y = concat({y, slice(x, 3, stated, kToEnd)}, 3);
  return packed ? merge_heads(y) : y;
}

Value lower_rotary_embedding(Call& call) {
  return rotate_pairs(call, call.integer("num_heads", 0), call.integer("rotary_embedding_dim", 0), 1, call.optional(3));
}

/// ONNX Runtime's. A single position is that of the first step.
Value lower_runtime_rotary_embedding(Call& call) {
  INGOT_CHECK(call.real("scale", 1) == 1 && !call.flag("is_packed_batching"), unsupported,
              "scale and is_packed_batching are unsupported");
  const Value x = call.input();
  Value positions = call.input(1);
  if (rank_of(positions) < 2) positions = unsqueeze(indices_below(size_at(x, -2)) + positions, {0});
  int64_t heads = call.integer("num_heads", 0);
  const int64_t stated = call.integer("rotary_embedding_dim", 0);
  if (rank_of(x) == 3 && stated == 0)
    heads = constant_ints(size_at(x, 2) / (size_at(call.input(2), 1) * 2), "the number of heads")[0];
  return rotate_pairs(call, heads, stated, 2, positions);
}

}  // namespace

Rules attention_rules() {
  return {{"Attention", lower_attention},
          {"ai.onnx.preview.FlexAttention", lower_flex_attention},
          {"LinearAttention", lower_linear_attention},
          {"RotaryEmbedding", lower_rotary_embedding},
          {"com.microsoft.RotaryEmbedding", lower_runtime_rotary_embedding}};
}

}  // namespace ingot::onnx
