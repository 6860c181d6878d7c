// Convolutions, pooling, matrix products and normalisations.
#include <algorithm>

#include "import/onnx/packed_weights.h"
#include "import/onnx/rules.h"
#include "ops/window.h"

namespace ingot::onnx {
namespace {

Attributes sliding_attributes(Call& call) {
  const std::string mode = call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""});
  const Ints pads = call.integers("pads");
  return {{attr::strides, call.integers("strides")},
          {attr::dilations, call.integers("dilations")},
          {attr::pads, mode == "NOTSET" || mode.empty() ? pads : Ints()},
          {attr::auto_pad, mode == "SAME_UPPER"   ? "same_upper"
                           : mode == "SAME_LOWER" ? "same_lower"
                                                  : "explicit"}};
}

/// The pads that give the result the spatial sizes `wanted`.
Ints pads_for_output(const Attributes& attributes, const Value& x, const Value& weights, const Ints& wanted) {
  const Shape full =
      conv_transpose_window(Attributes(attributes).set(attr::pads, Ints{}).set(attr::auto_pad, "explicit"), x.shape(),
                            weights.shape())
          .output;
  INGOT_CHECK(is_static(full), unsupported, "output_shape needs an input whose spatial sizes are fixed");
  INGOT_CHECK(wanted.size() >= full.size() && *std::min_element(wanted.begin(), wanted.end()) >= 0, invalid_model,
              "output_shape must have {} sizes", full.size());
  Ints pads(2 * full.size());
  for (size_t axis = 0; axis < full.size(); ++axis) {
    const int64_t total = full[axis] - wanted[wanted.size() - full.size() + axis];
    const int64_t cropped = std::max<int64_t>(total, 0);
    pads[axis] = attr::auto_pad(attributes) == "same_upper" ? cropped / 2 : cropped - cropped / 2;
    pads[full.size() + axis] = total - pads[axis];
  }
  return pads;
}

Value lower_conv_transpose(Call& call) {
  const Value x = call.input(0);
  const Value weights = call.input(1);
  Attributes attributes =
      convolution_attributes(call, weights).set(attr::output_padding, call.integers("output_padding"));
  if (const Ints wanted = call.integers("output_shape"); !wanted.empty()) {
    attributes.set(attr::pads, pads_for_output(attributes, x, weights, wanted)).set(attr::auto_pad, "explicit");
  }
  return add_op(Op::ConvTranspose, {x, weights, call.optional(2)}, attributes);
}

Attributes pooling_attributes(Call& call) {
  // Automatic padding settles the output's size whatever the rounding.
  const bool ceil_mode = call.flag("ceil_mode") && call.text("auto_pad", "") != "VALID";
  return sliding_attributes(call)
      .set(attr::kernel, call.integers("kernel_shape"))
      .set(attr::ceil_mode, int64_t{ceil_mode})
      .set(attr::channels_last, 0);
}

Value lower_nhwc_max_pool(Call& call) {
  return move_axis(add_op(Op::Pool, {move_axis(call.input(), -1, 1)}, pooling_attributes(call)), 1, -1);
}

Items lower_max_pool(Call& call) {
  const Value x = call.input();
  const Attributes attributes = pooling_attributes(call);
  const bool column_major = call.flag("storage_order");
  const Value y = add_op(Op::Pool, {x}, attributes);
  if (!call.wants(1)) return {y};
  const Value indices = add_op(Op::PoolIndices, {x}, attributes);
  if (!column_major) return {y, indices};
  Ints order = axes_from(x, 0);
  std::reverse(order.begin() + 2, order.end());
  const Value numbers = reshape_to(indices_below(count_in(x, 0)), {gather(shape_of(x), ints_like(x, order))});
  return {y, gather(as_vector(transpose(numbers, order)), indices)};
}

Value lower_max_unpool(Call& call) {
  const Value x = call.input();
  const Ints kernel = call.integers("kernel_shape");
  const auto axes = std::ssize(kernel);
  const Value strides = ints_like(x, call.has("strides") ? call.integers("strides") : Ints(axes, 1));
  const Value pads = ints_like(x, call.has("pads") ? call.integers("pads") : Ints(2 * axes, 0));
  const Value spatial =
      (sizes_in(x, 2) - 1) * strides + ints_like(x, kernel) - slice(pads, 0, 0, axes) - slice(pads, 0, axes, kToEnd);
  const Value shape = call.optional(2) ? call.input(2) : concat({sizes_in(x, 0, 2), spatial}, 0);
  const Value zeros = expand_to(scalar_like(x, 0), {reduce(shape, Reduction::product, {0}, true)});
  return reshape_to(add_op(Op::ScatterElements, {zeros, as_vector(call.input(1)), as_vector(x)}), {shape});
}

Value to_the_power(const Value& x, double exponent) {
  if (exponent == 1) return x;
  return exponent == 0.5 ? sqrt(x) : with_scalar(Op::Pow, x, exponent);
}

/// The pads with which rounding down gives the windows that `ceil_mode` does: one more stride's worth at each end,
/// short of a window that would start past the input.
Ints pads_for_ceil_mode(const Attributes& attributes) {
  const auto axes = std::ssize(attr::kernel(attributes));
  const Window window = pool_window(attributes, Shape(axes + 2, kFree));
  Ints pads = window.pad_begin;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t longest = (window.kernel[axis] - 1) * window.dilations[axis];
    pads.push_back(std::min(window.pad_end[axis] + window.strides[axis] - 1, longest));
  }
  return pads;
}

Value lower_lp_pool(Call& call) {
  const double p = call.real("p", 2);
  Attributes attributes = pooling_attributes(call).set(attr::mode, "average").set(attr::count_padding, 1);
  // The sum comes from a mean, so a window that overhangs must count as whole.
  if (attr::ceil_mode(attributes) && attr::auto_pad(attributes) == "explicit")
    attributes.set(attr::pads, pads_for_ceil_mode(attributes)).set(attr::ceil_mode, 0);
  const Value mean = add_op(Op::Pool, {to_the_power(magnitude(call.input()), p)}, attributes);
  return to_the_power(mean * static_cast<double>(element_count(attr::kernel(attributes))), 1 / p);
}

Value lp_norm(const Value& x, double p, const Ints& axes) {
  return to_the_power(reduce(to_the_power(magnitude(x), p), Reduction::sum, axes, true), 1 / p);
}

Value lower_lp_normalization(Call& call) {
  const Value norm = lp_norm(call.input(), call.real("p", 2), {call.integer("axis", -1)});
  return call.input() / where(with_scalar(Op::Equal, norm, 0), scalar_like(norm, 1), norm);
}

Items lower_batch_normalization(Call& call) {
  const Value x = call.input();
  const double epsilon = call.real("epsilon", 1e-5);
  const double momentum = call.real("momentum", 0.9);
  call.ignore({"is_test"});
  const auto stored = [&](size_t input) { return as_type(call.input(input), x.dtype()); };
  const bool spatial = call.flag("spatial", true);
  if (!call.flag("training_mode")) {
    if (!x.has_shape() || (rank_of(x) > 1 && (spatial || rank_of(stored(1)) == 1))) {
      return {batch_norm(x, stored(1), stored(2), stored(3), stored(4), epsilon)};
    }
    return {(x - stored(3)) / sqrt(stored(4) + epsilon) * stored(1) + stored(2)};
  }
  Ints axes = axes_from(x, 2);
  axes.push_back(0);
  const Moments batch(x, axes);
  const Value mean = as_vector(batch.mean);
  const Value variance = as_vector(batch.variance);
  return {batch_norm(x, stored(1), stored(2), mean, variance, epsilon), stored(3) * momentum + mean * (1 - momentum),
          stored(4) * momentum + variance * (1 - momentum)};
}

Value normalize_from(Call& call, const Value& x, int64_t axis) {
  call.ignore({"stash_type"});  // Statistics are never kept in under 32 bits.
  return add_op(Op::LayerNorm, {x}, {{attr::axis, axis}, {attr::epsilon, call.real("epsilon", 1e-5)}});
}

Value scale_channels(Call& call, const Value& x) {
  return per_channel(Op::Add, per_channel(Op::Mul, x, call.input(1)), call.input(2));
}

Value lower_instance_normalization(Call& call) { return scale_channels(call, normalize_from(call, call.input(), 2)); }

Value lower_group_normalization(Call& call) {
  const Value x = call.input();
  const Value groups = normalize_from(call, reshape(x, {0, call.integer("num_groups"), -1}), 2);
  // Before opset 21 the scale and bias are per group.
  if (call.opset() < 21) return reshape_to(scale_channels(call, groups), {shape_of(x)});
  return scale_channels(call, reshape_to(groups, {shape_of(x)}));
}

Ints normalized_axes(const Value& x, int64_t axis) {
  return axis == -1 ? Ints{-1} : axes_from(x, normalize_axis(axis, rank_of(x)));
}

Items lower_layer_normalization(Call& call) {
  const Value x = call.input();
  const int64_t axis = call.integer("axis", -1);
  const Value y = plus(normalize_from(call, x, axis) * call.input(1), call.optional(2));
  if (!call.wants(1) && !call.wants(2)) return {y};
  const Moments moments(x, normalized_axes(x, axis));
  const ElementType& stash = element_type(call.integer("stash_type", 1));
  return {y, convert_to(moments.mean, stash),
          convert_to(1 / sqrt(moments.variance + call.real("epsilon", 1e-5)), stash)};
}

Value lower_rms_normalization(Call& call) {
  call.ignore({"stash_type"});
  const Value x = call.input();
  return as_type(rms_norm(x, normalized_axes(x, call.integer("axis", -1)), call.real("epsilon", 1e-5)),
                 call.input(1).dtype()) *
         call.input(1);
}

Value lower_mean_variance_normalization(Call& call) {
  const Ints axes = call.has("axes") ? call.integers("axes") : Ints{0, 2, 3};
  const Moments moments(call.input(), axes.empty() ? axes_from(call.input(), 0) : axes);
  return moments.centred / (sqrt(moments.variance) + call.real("epsilon", 1e-9));
}

Value lower_lrn(Call& call) {
  const int64_t size = call.integer("size");
  INGOT_CHECK(size > 0, invalid_model, "size must be positive");
  return normalize_locally(call.input(), 1, (size - 1) / 2, size / 2, call.real("bias", 1),
                           call.real("alpha", 1e-4) / static_cast<double>(size), call.real("beta", 0.75));
}

/// Applies `along(x, axis)` as the softmax family of that opset does.
template <class Along>
Value on_softmax_axis(Call& call, const Value& x, int64_t opset, Along along) {
  const int64_t axis = call.integer("axis", opset < 13 ? 1 : -1);
  if (opset >= 13 || axis == -1) return along(x, axis);
  if (x.has_shape() && element_count(x.shape(), normalize_axis(axis, rank_of(x)) + 1, rank_of(x)) == 1) {
    return along(x, axis);
  }
  return reshape_to(along(reshape_to(x, {count_in(x, 0, axis), count_in(x, axis)}), 1), {shape_of(x)});
}

Value lower_hardmax(Call& call) {
  return on_softmax_axis(call, call.input(), call.opset(), [](const Value& x, int64_t axis) {
    const Value best = add_op(Op::ArgMax, {x}, {{attr::axis, axis}, {attr::keep_axes, 1}});
    return cast(equal(best, along_axis(indices_below(size_at(x, axis)), x, axis)), x.dtype());
  });
}

Value transposed_if(bool condition, const Value& x) { return condition && rank_of(x) > 1 ? move_axis(x, -1, -2) : x; }

Value lower_grouped_mat_mul(Call& call) {
  const Value groups = call.input(2);
  const Value weights = gather(transposed_if(call.flag("transB"), call.input(1)), groups);
  const Value y = squeeze(matmul(unsqueeze(call.input(0), {1, 2}), weights), {2});
  return call.optional(3) ? y + gather(call.input(3), groups) : y;
}

Items lower_causal_conv(Call& call) {
  const Value x = with_rank(call.input(0), 3);
  const Value weights = with_rank(call.input(1), 3);
  INGOT_CHECK(has_static_shape(weights), unsupported, "the weights' shape must be fixed");
  const int64_t dilation = call.integer("dilation", 1);
  const Value history = ints_like(x, {checked_multiply(weights.shape()[2] - 1, dilation)});
  const Value past = call.optional(3) ? call.input(3) : expand_to(scalar_like(x, 0), {sizes_in(x, 0, 2), history});
  const Value samples = concat({past, x}, 2);
  // One more sample lets the window fit even if `x` is empty.
  const Value y = slice(
      conv(samples, weights, call.optional(2), {.pads = {0, 1}, .dilations = {dilation}, .groups = weights.shape()[0]}),
      2, 0, -1);
  return {call.choice("activation", {"none", "silu", "swish"}) == "none" ? y : y * sigmoid(y),
          slice_between(samples, 2, size_at(x, 2), ints_like(x, {kToEnd}))};
}

}  // namespace

void check_kernel_shape(Call& call, const Value& weights) {
  Shape stated = call.integers("kernel_shape");
  stated.insert(stated.begin(), 2, kFree);
  INGOT_CHECK(stated.size() == 2 || !weights.has_shape() || fits(weights.shape(), stated), invalid_model,
              "kernel_shape disagrees with the weights {}", to_string(weights.shape()));
}

Attributes convolution_attributes(Call& call, const Value& weights) {
  check_kernel_shape(call, weights);
  return sliding_attributes(call).set(attr::groups, call.integer("group", 1));
}

Value convolve(Call& call, const Value& x, const Value& weights, const Value& bias) {
  const Value pictures = !x.has_shape() && weights.has_shape() ? with_rank(x, rank_of(weights)) : x;
  return add_op(Op::Conv, {pictures, weights, bias}, convolution_attributes(call, weights));
}

Value pool_average(Call& call, const Value& x) {
  const Attributes attributes = pooling_attributes(call)
                                    .set(attr::mode, "average")
                                    .set(attr::count_padding, call.integer("count_include_pad", 0));
  const bool dilated = std::ranges::any_of(call.integers("dilations"), [](int64_t dilation) { return dilation > 1; });
  const auto overhangs = [&] {
    const Shape rounded_down = pool_window(Attributes(attributes).set(attr::ceil_mode, 0), x.shape()).output;
    return !is_static(rounded_down) || rounded_down != pool_window(attributes, x.shape()).output;
  };
  // The standard's own tests divide such a window by the whole kernel, and undilated ones by the part that is inside.
  INGOT_CHECK(!(dilated && call.flag("ceil_mode") && call.flag("count_include_pad") && overhangs()), unsupported,
              "count_include_pad is unsupported for dilated windows that ceil_mode lets overhang");
  return add_op(Op::Pool, {x}, attributes);
}

Value gemm(Call& call, const Value& a, const Value& b, const Value& c) {
  if (call.opset() < 7) call.ignore({"broadcast"});
  const double beta = call.real("beta", 1);
  const Value product =
      matmul(transposed_if(call.flag("transA"), a), transposed_if(call.flag("transB"), with_rank(b, 2)));
  return plus(scaled(product, call.real("alpha", 1)), c && beta != 0 ? scaled(c, beta) : Value());
}

Value softmax_in_opset(Call& call, const Value& x, int64_t opset, bool logarithm) {
  return on_softmax_axis(call, x, opset, [&](const Value& rows, int64_t axis) {
    return add_op(Op::Softmax, {rows}, {{attr::axis, axis}, {attr::log, int64_t{logarithm}}});
  });
}

Rules layer_rules() {
  return {
      {"Conv", [](Call& c) { return convolve(c, c.input(0), c.input(1), c.optional(2)); }},
      {"ConvTranspose", lower_conv_transpose},
      {"CausalConvWithState", lower_causal_conv},
      {"MaxPool", lower_max_pool},
      {"com.microsoft.NhwcMaxPool", lower_nhwc_max_pool},
      {"MaxUnpool", lower_max_unpool},
      {"AveragePool", [](Call& c) { return pool_average(c, c.input()); }},
      {"LpPool", lower_lp_pool},
      {"GlobalAveragePool", [](Call& c) { return global_average_pool(c.input()); }},
      {"GlobalMaxPool", [](Call& c) { return reduce(c.input(), Reduction::max, axes_from(c.input(), 2), true); }},
      {"GlobalLpPool", [](Call& c) { return lp_norm(c.input(), c.real("p", 2), axes_from(c.input(), 2)); }},
      {"MatMul", lower_matmul},
      {"Gemm", [](Call& c) { return gemm(c, c.input(0), c.input(1), c.optional(2)); }},
      {"Einsum", [](Call& c) { return einsum(c.text("equation"), c.inputs()); }},
      {"GroupedMatMul", lower_grouped_mat_mul},
      {"Det", [](Call& c) { return add_op(Op::Det, {c.input()}); }},
      {"BatchNormalization", lower_batch_normalization},
      {"InstanceNormalization", lower_instance_normalization},
      {"GroupNormalization", lower_group_normalization},
      {"LayerNormalization", lower_layer_normalization},
      {"RMSNormalization", lower_rms_normalization},
      {"SimplifiedLayerNormalization", lower_rms_normalization},
      {"MeanVarianceNormalization", lower_mean_variance_normalization},
      {"LpNormalization", lower_lp_normalization},
      {"LRN", lower_lrn},
      {"Softmax", [](Call& c) { return softmax_in_opset(c, c.input(), c.opset()); }},
      {"LogSoftmax", [](Call& c) { return softmax_in_opset(c, c.input(), c.opset(), true); }},
      {"Hardmax", lower_hardmax},
  };
}

}  // namespace ingot::onnx
