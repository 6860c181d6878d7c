// Operators with weights, windows or statistics.
#include "import/torch/call.h"

namespace ingot::torch {
namespace {

/// A list with an entry for each of `axes`. One entry stands for all.
Ints for_each_axis(Call& call, const char* name, int axes, int64_t fallback) {
  const Ints given = call.integers(name);
  return given.size() > 1 ? given : Ints(axes, given.empty() ? fallback : given[0]);
}

Ints on_both_sides(Ints pads) {
  pads.reserve(2 * pads.size());
  std::copy_n(pads.begin(), pads.size(), std::back_inserter(pads));
  return pads;
}

/// PyTorch's windows take a picture without the batch's axis too.
template <class Apply>
Value on_batch(const Value& x, int axes, const Apply& apply) {
  return rank_of(x) == axes + 1 ? squeeze(apply(unsqueeze(x, {0})), {0}) : apply(x);
}

template <bool kTransposed>
Value convolution(Call& call) {
  const Value weights = call.tensor("weight");
  const int axes = rank_of(weights) - 2;
  INGOT_CHECK(axes > 0, invalid_model, "the weights have no window");
  const bool transposed = call.flag("transposed", kTransposed);
  Attributes attributes = {{attr::strides, for_each_axis(call, "stride", axes, 1)},
                           {attr::dilations, for_each_axis(call, "dilation", axes, 1)},
                           {attr::groups, call.integer("groups", 1)}};
  if (call.is_text("padding")) {
    attributes.set(attr::auto_pad, call.text("padding", "") == "same" ? "same_upper" : "explicit");
  } else {
    attributes.set(attr::pads, on_both_sides(for_each_axis(call, "padding", axes, 0)));
  }
  if (const Ints extra = for_each_axis(call, "output_padding", axes, 0); transposed)
    attributes.set(attr::output_padding, extra);
  return on_batch(call.self(), axes, [&](const Value& x) {
    return add_op(transposed ? Op::ConvTranspose : Op::Conv, {x, weights, call.optional("bias")}, attributes);
  });
}

template <int kAxes, bool kMax>
Value pooling(Call& call) {
  INGOT_CHECK(!call.has("divisor_override"), unsupported, "divisor_override is unsupported");
  const Ints kernel = for_each_axis(call, "kernel_size", kAxes, 0);
  const Attributes attributes = {
      {attr::mode, kMax ? "max" : "average"},
      {attr::kernel, kernel},
      {attr::strides, call.integers("stride").empty() ? kernel : for_each_axis(call, "stride", kAxes, 1)},
      {attr::dilations, for_each_axis(call, "dilation", kAxes, 1)},
      {attr::pads, on_both_sides(for_each_axis(call, "padding", kAxes, 0))},
      {attr::ceil_mode, call.flag("ceil_mode")},
      {attr::count_padding, call.flag("count_include_pad", !kMax)}};
  return on_batch(call.self(), kAxes, [&](const Value& x) { return add_op(Op::Pool, {x}, attributes); });
}

template <int kAxes, Reduction kKind>
Value adaptive(Call& call) {
  return adaptive_pool(call.self(), for_each_axis(call, "output_size", kAxes, 0), kKind);
}

Value resized(Call& call, const char* mode, bool antialias = false, bool from_centres = false) {
  const Value x = call.self();
  const bool nearest = std::string_view(mode) == "nearest";
  const bool aligned = call.flag("align_corners");
  const Attributes attributes = {{attr::mode, mode},
                                 {attr::coordinates, aligned                    ? "align_corners"
                                                     : nearest && !from_centres ? "asymmetric"
                                                                                : "half_pixel"},
                                 {attr::rounding, from_centres ? "round_prefer_ceil" : "floor"},
                                 {attr::cubic_a, antialias ? -0.5 : -0.75},
                                 {attr::antialias, antialias},
                                 {attr::exclude_outside, antialias}};
  Value sizes = call.has("output_size") ? concat(call.sizes("output_size"), 0) : Value();
  std::vector<double> factors = call.reals("scale_factors");
  if (!sizes && aligned)
    sizes = cast(cast(sizes_in(x, 2), DType::float64) * Tensor::of({std::ssize(factors)}, factors), DType::int64);
  if (sizes) return add_op(Op::Resize, {x, {}, concat({sizes_in(x, 0, 2), sizes}, 0)}, attributes);
  factors.insert(factors.begin(), 2, 1);
  return add_op(Op::Resize, {x, call.graph().constant(Tensor::of({std::ssize(factors)}, factors).cast(DType::float32))},
                attributes);
}

Value sampled(Call& call) {
  constexpr std::array kModes = {"linear", "nearest", "cubic"};
  constexpr std::array kPaddings = {"zeros", "border", "reflection"};
  return grid_sample(call.self(), call.tensor("grid"), kModes.at(normalize_axis(call.integer("interpolation_mode"), 3)),
                     kPaddings.at(normalize_axis(call.integer("padding_mode"), 3)), call.flag("align_corners"));
}

Value product(Call& call) { return matmul(call.self(), call.tensor(call.name_at(1))); }

Value added_product(Call& call) {
  const Value y = scaled(matmul(call.tensor(call.name_at(1)), call.tensor(call.name_at(2))), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  const Value addend = call.self();
  return beta == 0 ? y : y + scaled(addend, beta);
}

Value dense(Call& call) {
  const Value weights = call.tensor("weight");
  return plus(matmul(call.self(), rank_of(weights) == 2 ? transpose(weights, {1, 0}) : weights), call.optional("bias"));
}

Value scale_channels(Call& call, Value x) {
  if (call.has("weight")) x = per_channel(Op::Mul, x, call.tensor("weight"));
  return call.has("bias") ? per_channel(Op::Add, x, call.tensor("bias")) : x;
}

Value with_stored_statistics(Call& call, double epsilon) {
  const Value mean = call.tensor("running_mean");
  const auto or_filled = [&](const char* name, double number) {
    return call.has(name) ? call.tensor(name) : expand_to(scalar_like(mean, number), {shape_of(mean)});
  };
  return batch_norm(call.self(), or_filled("weight", 1), or_filled("bias", 0), mean, call.tensor("running_var"),
                    epsilon);
}

Value batch_norm_rule(Call& call) {
  call.ignore({"momentum", "exponential_average_factor"});
  // That of cuDNN has other names.
  const double epsilon = call.real(call.has("epsilon") ? "epsilon" : "eps");
  if (!call.flag("training")) return with_stored_statistics(call, epsilon);
  INGOT_CHECK(!call.has("running_mean"), unsupported, "it is in training mode; call eval() on the model");
  Ints axes = axes_from(call.self(), 2);
  axes.push_back(0);
  const Moments moments(call.self(), axes);
  return scale_channels(call, moments.centred / sqrt(moments.variance + epsilon));
}

Value instance_norm_rule(Call& call) {
  call.ignore({"momentum"});
  if (!call.flag("use_input_stats")) return with_stored_statistics(call, call.real("eps"));
  INGOT_CHECK(!call.has("running_mean"), unsupported, "it is in training mode; call eval() on the model");
  return scale_channels(call,
                        add_op(Op::LayerNorm, {call.self()}, {{attr::axis, 2}, {attr::epsilon, call.real("eps")}}));
}

Value group_norm_rule(Call& call) {
  call.ignore({"N", "C", "HxW"});
  return scale_channels(
      call, group_norm(call.self(), call.integer(call.has("group") ? "group" : "num_groups"), call.real("eps", 1e-5)));
}

Value scale_last_axes(Call& call, const Value& x) {
  return plus(call.has("weight") ? x * call.tensor("weight") : x, call.optional("bias"));
}

Value layer_norm_rule(Call& call) {
  return scale_last_axes(call, add_op(Op::LayerNorm, {call.self()},
                                      {{attr::axis, -std::ssize(call.sizes("normalized_shape"))},
                                       {attr::epsilon, call.real("eps", 1e-5)}}));
}

Value rms_norm_rule(Call& call) {
  return scale_last_axes(call, rms_norm(call.self(), axis_range(-std::ssize(call.sizes("normalized_shape")), 0),
                                        call.real("eps", std::numeric_limits<float>::epsilon())));
}

Value attention(Call& call) {
  INGOT_CHECK(call.real("dropout_p", 0) == 0, unsupported, "dropout is unsupported; call eval() on the model");
  const Value queries = call.tensor("query");
  const auto shared = [&](const char* name) {
    return call.flag("enable_gqa") ? share_heads(call.tensor(name), queries, rank_of(queries) - 3) : call.tensor(name);
  };
  const Value keys = shared("key");
  const Value mask = call.flag("is_causal") ? causal_mask(queries, keys) : call.optional("attn_mask");
  return scaled_attention(queries, keys, shared("value"), mask,
                          call.has("scale") ? call.operand("scale", queries.dtype()) : Value());
}

Value patches(Call& call) {
  const auto pair = [&](const char* name) {
    const Ints sizes = call.integers(name);
    INGOT_CHECK(!sizes.empty(), invalid_model, "{} is empty", name);
    return Ints{sizes.front(), sizes.back()};
  };
  INGOT_CHECK(rank_of(call.self()) == 4, unsupported, "only a batch of pictures is supported");
  Value x = pad(call.self(), pair("padding"), pair("padding"));
  for (const int side : {1, 0})
    x = gather(
        x,
        window_indices(size_at(x, 2 + side), pair("kernel_size")[side], pair("stride")[side], pair("dilation")[side]),
        2 + side);
  return merge_axes(merge_axes(transpose(x, {0, 1, 3, 5, 2, 4}), 4, 6), 1, 4);
}

Value normed_weights(Call& call) {
  const Value v = call.tensor("v");
  Ints axes = axes_from(v, 0);
  if (const int64_t kept = call.integer("dim", 0); kept != -1) std::erase(axes, normalize_axis(kept, rank_of(v)));
  return folded(v * folded(call.tensor("g") / folded(sqrt(folded(reduce(folded(v * v), Reduction::sum, axes, true))))));
}

/// Queries, keys and values, each [batch, heads, steps, width], for the fused layers of `torch.nn`.
Values projected_heads(Call& call, const Values& inputs, int64_t heads) {
  const int64_t width = call.integer("embed_dim");
  Values parts;
  for (const Value& input : inputs) {
    const auto rows = [&](const char* name) {
      return folded(slice(call.tensor(name), 0, checked_multiply(std::ssize(parts), width),
                          checked_multiply(std::ssize(parts) + 1, width)));
    };
    parts.push_back(move_axis(split_heads(linear(input, rows("qkv_weight"), rows("qkv_bias")), heads), 1, 2));
  }
  return parts;
}

/// Those layers hide a key where their mask is not 0. Its type 1 is [batch, keys].
Value seen_keys(Call& call) {
  const bool is_padding = call.integer("mask_type", 0) == 1;
  if (!call.has("mask")) return {};
  const Value seen = add_op(Op::Not, {as_type(call.tensor("mask"), DType::boolean)});
  return is_padding && rank_of(seen) == 2 ? unsqueeze(seen, {1, 2}) : seen;
}

Value attended(Call& call, const Values& heads) {
  const Value mixed = scaled_attention(heads[0], heads[1], heads[2], seen_keys(call), {});
  return linear(merge_heads(move_axis(mixed, 1, 2)), call.tensor("proj_weight"), call.tensor("proj_bias"));
}

Values multi_head_attention(Call& call) {
  const Values heads =
      projected_heads(call, {call.tensor("query"), call.tensor("key"), call.tensor("value")}, call.integer("num_head"));
  call.ignore({"need_weights"});
  Value scores = matmul(heads[0], move_axis(heads[1], -1, -2)) * default_scale(heads[0]);
  if (call.has("mask")) scores = where(seen_keys(call), scores, scalar_like(scores, -INFINITY));
  const Value weights = softmax(scores);
  return {attended(call, heads),
          call.flag("average_attn_weights", true) ? reduce(weights, Reduction::mean, {1}) : weights};
}

Value encoder_layer(Call& call) {
  const auto with_residual = [&](const Value& x, const std::string& number, const auto& block) {
    const auto normed = [&](const Value& y) {
      return layer_norm(y, call.tensor("norm_weight_" + number), call.tensor("norm_bias_" + number), call.real("eps"));
    };
    return call.flag("norm_first") ? x + block(normed(x)) : normed(x + block(x));
  };
  const Value middle = with_residual(call.tensor("src"), "1", [&](const Value& x) {
    return attended(call, projected_heads(call, {x, x, x}, call.integer("num_heads")));
  });
  return with_residual(middle, "2", [&](const Value& x) {
    const Value wide = linear(x, call.tensor("ffn_weight_1"), call.tensor("ffn_bias_1"));
    return linear(call.flag("use_gelu") ? gelu(wide) : relu(wide), call.tensor("ffn_weight_2"),
                  call.tensor("ffn_bias_2"));
  });
}

/// `weights` has, for each direction, the input's weights, the state's, and any biases of both.
RecurrentLayer stacked_directions(std::span<const Value> weights, size_t directions, bool is_gru) {
  const size_t each = weights.size() / directions;
  const auto both_ways = [&](size_t which) {
    Values parts;
    for (size_t i = which; i < weights.size(); i += each) parts.push_back(folded(unsqueeze(weights[i], {0})));
    return folded(concat(parts, 0));
  };
  RecurrentLayer layer{both_ways(0), both_ways(1)};
  if (each == 2) return layer;
  const int64_t width = layer.hidden_weights.shape().back();
  layer.bias = folded(
      both_ways(2) + (is_gru ? folded(pad(folded(slice(both_ways(3), 1, 0, 2 * width)), {0}, {width})) : both_ways(3)));
  if (is_gru) layer.reset_bias = folded(slice(both_ways(3), 1, 2 * width, kToEnd));
  return layer;
}

template <bool kLstm>
Values recurrent(Call& call) {
  INGOT_CHECK(call.real("dropout") == 0 || !call.flag("train"), unsupported,
              "dropout is unsupported; call eval() on the model");
  call.ignore({"train"});
  const Values weights = call.tensors("params");
  const Values starts = kLstm ? call.tensors("hx") : Values{call.tensor("hx")};
  const int64_t directions = call.flag("bidirectional") ? 2 : 1;
  const int64_t each = directions * (call.flag("has_biases") ? 4 : 2);
  const int64_t layers = call.integer("num_layers");
  INGOT_CHECK(std::ssize(weights) == checked_multiply(layers, each) && starts.size() == (kLstm ? 2 : 1), unsupported,
              "projections are unsupported");
  const Attributes attributes = {{attr::cell, kLstm ? "lstm" : "gru"},
                                 {attr::direction, directions == 2 ? "bidirectional" : "forward"},
                                 {attr::permutation, kLstm ? Ints{0, 3, 1, 2} : Ints{1, 0, 2}},
                                 {attr::reset_last, !kLstm}};
  const auto turned = [&](const Value& x) { return call.flag("batch_first") ? move_axis(x, 0, 1) : x; };
  Value x = turned(call.tensor("input"));
  std::vector<Values> ends(starts.size());
  for (int64_t i = 0; i < layers; ++i) {
    RecurrentLayer layer = stacked_directions(std::span(weights).subspan(i * each, each), directions, !kLstm);
    layer.hidden = slice(starts[0], 0, i * directions, (i + 1) * directions);
    if (kLstm) layer.memory = slice(starts[1], 0, i * directions, (i + 1) * directions);
    const Values results = layer.add(x, attributes);
    x = merge_axes(results[0], 2, 4);
    for (size_t state = 0; state < ends.size(); ++state) ends[state].push_back(results[1 + state]);
  }
  Values results = {turned(x)};
  for (const Values& parts : ends) results.push_back(concat(parts, 0));
  return results;
}

}  // namespace

Value window_indices(const Value& length, int64_t size, int64_t step, int64_t dilation) {
  INGOT_CHECK(size > 0 && step > 0 && dilation > 0, invalid_model,
              "a window's size, step and dilation must be positive");
  const Value count =
      (length - ints_like(length, {checked_multiply(size - 1, dilation)}) - 1) / ints_like(length, {step}) + 1;
  return unsqueeze(indices_below(count) * ints_like(length, {step}), {1}) +
         indices_below(ints_like(length, {size})) * ints_like(length, {dilation});
}

Rules network_rules() {
  return {
      {"convolution", convolution<false>},
      {"conv1d", convolution<false>},
      {"conv_transpose1d", convolution<true>},
      {"max_pool1d", pooling<1, true>},
      {"avg_pool1d", pooling<1, false>},
      {"adaptive_avg_pool1d", adaptive<1, Reduction::mean>},
      {"adaptive_max_pool1d", adaptive<1, Reduction::max>},
      {"upsample_nearest1d", [](Call& c) { return resized(c, "nearest"); }},
      {"conv2d", convolution<false>},
      {"conv_transpose2d", convolution<true>},
      {"max_pool2d", pooling<2, true>},
      {"avg_pool2d", pooling<2, false>},
      {"adaptive_avg_pool2d", adaptive<2, Reduction::mean>},
      {"adaptive_max_pool2d", adaptive<2, Reduction::max>},
      {"upsample_nearest2d", [](Call& c) { return resized(c, "nearest"); }},
      {"conv3d", convolution<false>},
      {"conv_transpose3d", convolution<true>},
      {"max_pool3d", pooling<3, true>},
      {"avg_pool3d", pooling<3, false>},
      {"adaptive_avg_pool3d", adaptive<3, Reduction::mean>},
      {"adaptive_max_pool3d", adaptive<3, Reduction::max>},
      {"upsample_nearest3d", [](Call& c) { return resized(c, "nearest"); }},
      {"max_pool2d_with_indices", pooling<2, true>},
      {"_adaptive_avg_pool2d", adaptive<2, Reduction::mean>},
      {"upsample_linear1d", [](Call& c) { return resized(c, "linear"); }},
      {"upsample_bilinear2d", [](Call& c) { return resized(c, "linear"); }},
      {"upsample_trilinear3d", [](Call& c) { return resized(c, "linear"); }},
      {"upsample_bicubic2d", [](Call& c) { return resized(c, "cubic"); }},
      {"_upsample_bilinear2d_aa", [](Call& c) { return resized(c, "linear", true); }},
      {"_upsample_bicubic2d_aa", [](Call& c) { return resized(c, "cubic", true); }},
      {"_upsample_nearest_exact2d", [](Call& c) { return resized(c, "nearest", false, true); }},
      {"grid_sampler", sampled},
      {"grid_sampler_2d", sampled},
      {"matmul", product},
      {"mm", product},
      {"bmm", product},
      {"mv", product},
      {"dot", product},
      {"addmm", added_product},
      {"baddbmm", added_product},
      {"linear", dense},
      {"outer", [](Call& c) { return unsqueeze(c.promoted("self"), {1}) * c.promoted("vec2"); }},
      {"einsum",
       [](Call& c) {
         c.ignore({"path"});
         return einsum(c.text("equation", ""), c.tensors("tensors"));
       }},
      {"embedding",
       [](Call& c) {
         c.ignore({"padding_idx", "scale_grad_by_freq", "sparse"});
         return gather(c.tensor("weight"), c.tensor("indices"));
       }},
      {"batch_norm", batch_norm_rule},
      {"cudnn_batch_norm", batch_norm_rule},
      {"_native_batch_norm_legit", batch_norm_rule},
      {"_native_batch_norm_legit_no_training", batch_norm_rule},
      {"instance_norm", instance_norm_rule},
      {"group_norm", group_norm_rule},
      {"native_group_norm", group_norm_rule},
      {"layer_norm", layer_norm_rule},
      {"native_layer_norm", layer_norm_rule},
      {"rms_norm", rms_norm_rule},
      {"scaled_dot_product_attention", attention},
      {"_native_multi_head_attention", multi_head_attention},
      {"_transformer_encoder_layer_fwd", encoder_layer},
      {"im2col", patches},
      {"_weight_norm", normed_weights},
      {"lstm", recurrent<true>},
      {"gru", recurrent<false>},
  };
}

}  // namespace ingot::torch
