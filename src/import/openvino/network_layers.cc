// Layers with weights, windows or statistics.
#include "base/error.h"
#include "import/openvino/layer.h"

namespace ingot::openvino {
namespace {

Attributes window_of(Layer& layer) {
  const std::string mode = layer.text("auto_pad", "explicit");
  Ints pads = layer.integers("pads_begin");
  std::ranges::copy(layer.integers("pads_end"), std::back_inserter(pads));
  return {{attr::strides, layer.integers("strides")},
          {attr::dilations, layer.integers("dilations")},
          {attr::pads, mode == "explicit" || mode == "notset" ? pads : Ints()},
          {attr::auto_pad, mode.starts_with("same") ? mode : "explicit"}};
}

/// Weights that are [groups, channels, ...] with those two axes as one. 8-bit ones stay so.
Value without_group_axis(const Value& weights) {
  INGOT_CHECK(has_static_shape(weights) && rank_of(weights) > 3, unsupported, "the weights' shape must be fixed");
  Shape shape(weights.shape().begin() + 1, weights.shape().end());
  shape[0] *= weights.shape()[0];
  const Node node = weights.producer();
  if (node && op_of(node) == Op::Reshape && node.input(0).has_shape() && node.input(0).shape() == shape)
    return node.input(0);
  if (node && op_of(node) == Op::Dequantize && attr::axis(node) == 0 && weights.shape()[1] == 1)
    return dequantize(folded(reshape(node.input(0), shape)), node.input(1), node.input(2));
  return reshape(weights, shape);
}

template <Op kOp, bool kGrouped>
Value convolution(Layer& layer) {
  const Value weights = kGrouped ? without_group_axis(layer.input(1)) : layer.input(1);
  Attributes attributes = window_of(layer).set(attr::groups, kGrouped ? layer.input(1).shape()[0] : 1);
  const Value x = with_rank(layer.input(), rank_of(weights));
  if (kOp == Op::Conv) return add_op(kOp, {x, weights}, attributes);
  attributes.set(attr::output_padding, layer.integers("output_padding"));
  const std::string mode = attr::auto_pad(attributes);
  if (mode == "explicit" && !layer.optional(2)) return add_op(kOp, {x, weights}, attributes);
  // Only a stated size of the result is padded for, and then by cropping the whole.
  const Value whole =
      add_op(kOp, {x, weights}, Attributes(attributes).set(attr::auto_pad, "explicit").set(attr::pads, Ints()));
  if (!layer.optional(2)) return whole;
  INGOT_CHECK(mode != "explicit", unsupported, "an output shape is supported only with automatic padding");
  const Value spare = sizes_in(whole, 2) - layer.sizes(2);
  const Value start = mode == "same_upper" ? spare / 2 : spare - spare / 2;
  const Value none = ints_like(x, {0, 0});
  return add_op(Op::Pad, {whole, concat({none, -start, none, start - spare}, 0)});
}

Attributes pooling_of(Layer& layer) {
  return window_of(layer)
      .set(attr::kernel, layer.integers("kernel"))
      .set(attr::ceil_mode, layer.text("rounding_type", "floor") != "floor");
}

Values max_pool_layer(Layer& layer) {
  layer.ignore({"index_element_type"});
  const Value x = layer.input();
  const Attributes attributes = pooling_of(layer);
  const Value indices = add_op(Op::PoolIndices, {x}, attributes);
  return {add_op(Op::Pool, {x}, attributes), add_op(Op::Mod, {indices, count_in(x, layer.integer("axis"))})};
}

Value average_pool_layer(Layer& layer) {
  const bool excludes = layer.flag("exclude-pad") || layer.flag("exclude_pad");
  return add_op(Op::Pool, {layer.input()},
                pooling_of(layer).set(attr::mode, "average").set(attr::count_padding, !excludes));
}

Value product(Layer& layer) {
  const auto factor = [&](size_t position, const char* flag) {
    const Value x = layer.input(position);
    if (!layer.flag(flag) || rank_of(x) < 2) return x;
    const Node node = x.producer();
    if (node && op_of(node) == Op::Dequantize && rank_of(x) == 2 && node.input(0).constant())
      return dequantize(folded(transpose(node.input(0), {1, 0})), node.input(1), node.input(2), 1 - attr::axis(node));
    return move_axis(x, -1, -2);
  };
  const Value a = factor(0, "transpose_a");
  return matmul(a, factor(1, "transpose_b"));
}

Value mean_variance_norm(Layer& layer) {
  const Value x = layer.input();
  Ints axes = layer.optional(1) ? layer.constants(1) : axes_from(x, layer.flag("across_channels") ? 1 : 2);
  INGOT_CHECK(!axes.empty(), invalid_model, "it has no axes");
  for (int64_t& axis : axes) axis = normalize_axis(axis, rank_of(x));
  std::ranges::sort(axes);
  const double epsilon = layer.real("eps");
  const bool inside = layer.text("eps_mode", "inside_sqrt") == "inside_sqrt";
  if (!layer.flag("normalize_variance")) return Moments(x, axes).centred;
  if (inside && axes == axes_from(x, axes[0]))
    return add_op(Op::LayerNorm, {x}, {{attr::axis, axes[0]}, {attr::epsilon, epsilon}});
  const Moments moments(x, axes);
  return moments.centred / (inside ? sqrt(moments.variance + epsilon) : sqrt(moments.variance) + epsilon);
}

Value normalize_l2(Layer& layer) {
  const Value x = layer.input();
  const Ints axes = layer.constants(1);
  const Value squares = axes.empty() ? x * x : reduce(x * x, Reduction::sum, axes, true);
  return x / sqrt(with_scalar(layer.text("eps_mode") == "max" ? Op::Max : Op::Add, squares, layer.real("eps")));
}

Value group_norm_layer(Layer& layer) {
  const Value x = group_norm(layer.input(), layer.integer("num_groups"), layer.real("epsilon"));
  return per_channel(Op::Add, per_channel(Op::Mul, x, layer.input(1)), layer.input(2));
}

Value batch_norm_layer(Layer& layer) {
  return batch_norm(layer.input(0), layer.input(1), layer.input(2), layer.input(3), layer.input(4),
                    layer.real("epsilon"));
}

Value local_response(Layer& layer) {
  const int64_t size = layer.integer("size");
  INGOT_CHECK(size % 2 == 1, unsupported, "only an odd size is supported");
  return normalize_locally(layer.input(), static_cast<int>(layer.axis(1)), size / 2, size / 2, layer.real("bias"),
                           layer.real("alpha") / static_cast<double>(size), layer.real("beta"));
}

Value attention(Layer& layer) {
  INGOT_CHECK(!layer.optional(5), unsupported, "sinks are unsupported");
  const Value mask = layer.flag("causal") ? causal_mask(layer.input(0), layer.input(1)) : layer.optional(3);
  return scaled_attention(layer.input(0), layer.input(1), layer.input(2),
                          mask && is_filled_with(mask, 0) && rank_of(mask) == 0 ? Value() : mask, layer.optional(4));
}

template <bool kLstm>
Values recurrent_sequence(Layer& layer) {
  layer.expect("activations",
               {kLstm ? "sigmoid, tanh, tanh" : "sigmoid, tanh", kLstm ? "sigmoid,tanh,tanh" : "sigmoid,tanh"});
  layer.ignore({"activations_alpha", "activations_beta"});
  const auto turned = [](const Value& x) { return move_axis(with_rank(x, 3), 0, 1); };
  const size_t weights = kLstm ? 4 : 3;
  const bool reset_last = !kLstm && layer.flag("linear_before_reset");
  const int64_t gates_end = checked_multiply(layer.integer("hidden_size"), 3);
  const Value bias = layer.input(weights + 2);
  const double bound = layer.real("clip");
  const RecurrentLayer recurrent{.input_weights = folded(layer.input(weights)),
                                 .hidden_weights = folded(layer.input(weights + 1)),
                                 .bias = reset_last ? slice(bias, 1, 0, gates_end) : bias,
                                 .hidden = turned(layer.input(1)),
                                 .memory = kLstm ? turned(layer.input(2)) : Value(),
                                 .reset_bias = reset_last ? slice(bias, 1, gates_end, kToEnd) : Value(),
                                 .lengths = as_type(layer.input(weights - 1), DType::int32)};
  Values results = recurrent.add(turned(layer.input()), {{attr::cell, kLstm ? "lstm" : "gru"},
                                                         {attr::direction, layer.text("direction")},
                                                         {attr::permutation, kLstm ? Ints{1, 3, 0, 2} : Ints{}},
                                                         {attr::max, bound > 0 ? bound : kInfinity},
                                                         {attr::reset_last, reset_last}});
  results[0] = transpose(results[0], {1, 2, 0, 3});
  std::transform(results.begin() + 1, results.end(), results.begin() + 1, turned);
  return results;
}

Value interpolate(Layer& layer) {
  INGOT_CHECK(layer.opset() >= 4, unsupported, "the form of opset 1 is unsupported");
  for (const char* name : {"pads_begin", "pads_end"})
    INGOT_CHECK(std::ranges::none_of(layer.integers(name), std::identity()), unsupported, "pads are unsupported");
  layer.expect("mode", {"nearest", "linear", "linear_onnx", "cubic", "bilinear_pillow", "bicubic_pillow"});
  const Value x = layer.input();
  const std::string mode = layer.text("mode");
  const bool by_scales = layer.text("shape_calculation_mode") == "scales";
  const bool as_pillow = mode.ends_with("pillow");
  const size_t axes_input = layer.opset() >= 11 ? 2 : 3;
  const Ints axes = layer.optional(axes_input) ? layer.constants(axes_input) : axes_from(x, 0);
  const Value given = by_scales ? layer.input(axes_input - 1) : layer.sizes(1);
  Values parts;
  for (int axis = 0; axis < rank_of(x); ++axis) {
    const int64_t at =
        std::ranges::find_if(axes, [&](int64_t listed) { return normalize_axis(listed, rank_of(x)) == axis; }) -
        axes.begin();
    parts.push_back(at < std::ssize(axes) ? slice(given, 0, at, at + 1)
                    : by_scales           ? as_vector(scalar_like(given, 1))
                                          : size_at(x, axis));
  }
  const Value all = concat(parts, 0);
  const std::string rounding = layer.text("nearest_mode", "round_prefer_floor");
  const std::string coordinates = layer.text("coordinate_transformation_mode", "half_pixel");
  const bool antialias = layer.flag("antialias") && mode == "linear";
  // "simple" rounds up where it shrinks.
  const bool shrinks =
      !all.constant() ||
      (by_scales
           ? std::ranges::any_of(to_doubles(all.constant()), [](double scale) { return scale < 1; })
           : !is_static(x.shape()) || !std::ranges::equal(to_ints(all.constant()), x.shape(), std::greater_equal()));
  INGOT_CHECK(mode != "nearest" || rounding != "simple" || !shrinks, unsupported,
              "nearest_mode 'simple' is supported only for enlarging");
  return add_op(Op::Resize, {x, by_scales ? all : Value(), by_scales ? Value() : all},
                {{attr::mode, mode == "nearest"                         ? mode
                              : mode.find("cubic") != std::string::npos ? "cubic"
                                                                        : "linear"},
                 {attr::coordinates, as_pillow ? "half_pixel" : coordinates},
                 {attr::rounding, rounding == "simple" ? "floor" : rounding},
                 {attr::cubic_a, layer.real("cube_coeff", -0.75)},
                 {attr::antialias, as_pillow || antialias},
                 {attr::exclude_outside, as_pillow || antialias}});
}

Value sample_grid(Layer& layer) {
  return grid_sample(layer.input(0), layer.input(1), layer.text("mode", "bilinear"),
                     layer.text("padding_mode", "zeros"), layer.flag("align_corners"));
}

}  // namespace

Converters network_layers() {
  return {
      {"Convolution", convolution<Op::Conv, false>},
      {"GroupConvolution", convolution<Op::Conv, true>},
      {"ConvolutionBackpropData", convolution<Op::ConvTranspose, false>},
      {"GroupConvolutionBackpropData", convolution<Op::ConvTranspose, true>},
      {"MaxPool", max_pool_layer},
      {"AvgPool", average_pool_layer},
      {"AdaptiveAvgPool", [](Layer& l) { return adaptive_pool(l.input(), l.constants(1), Reduction::mean); }},
      {"MatMul", product},
      {"Einsum", [](Layer& l) { return einsum(l.exact_text("equation"), l.inputs()); }},
      {"SoftMax", [](Layer& l) { return softmax(l.input(), l.integer("axis", 1)); }},
      {"Softmax", [](Layer& l) { return softmax(l.input(), l.integer("axis", 1)); }},
      {"LogSoftmax",
       [](Layer& l) {
         return add_op(Op::Softmax, {l.input()}, {{attr::axis, l.integer("axis", 1)}, {attr::log, 1}});
       }},
      {"MVN", mean_variance_norm},
      {"NormalizeL2", normalize_l2},
      {"GroupNormalization", group_norm_layer},
      {"BatchNormInference", batch_norm_layer},
      {"LRN", local_response},
      {"ScaledDotProductAttention", attention},
      {"LSTMSequence", recurrent_sequence<true>},
      {"GRUSequence", recurrent_sequence<false>},
      {"Interpolate", interpolate},
      {"GridSample", sample_grid},
  };
}

}  // namespace ingot::openvino
