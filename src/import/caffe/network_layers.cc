#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "import/caffe/layer.h"
#include "import/common/lowering.h"
#include "ingot/ops.h"

namespace ingot::caffe {
namespace {

int spatial_axes(const Value& x) {
  INGOT_CHECK(rank_of(x) >= 3, invalid_model, "the input must be [batch, channels, ...], not {}", to_string(x.shape()));
  return rank_of(x) - 2;
}

/// One number per spatial axis, from the list `name` or from the pair `stem`_h and `stem`_w.
Ints spatial(const Message& settings, const std::string& name, const std::string& stem, int64_t fallback, int axes) {
  Ints values = settings.integers(name);
  if (values.empty()) values = {fallback};
  if (settings.has(stem + "_h") || settings.has(stem + "_w")) {
    values = {settings.integer(stem + "_h", values.front()), settings.integer(stem + "_w", values.back())};
  }
  if (values.size() == 1) values.resize(axes, values[0]);
  INGOT_CHECK(std::ssize(values) == axes, invalid_model, "{} has {} entries for {} spatial axes", name, values.size(),
              axes);
  return values;
}

int64_t positive(const Message& settings, std::string_view name, int64_t fallback) {
  const int64_t value = settings.integer(name, fallback);
  INGOT_CHECK(value > 0, invalid_model, "needs a positive {}", name);
  return value;
}

Ints kernel_size(const Message& settings, int axes) {
  Ints kernel = spatial(settings, "kernel_size", "kernel", 0, axes);
  INGOT_CHECK(*std::min_element(kernel.begin(), kernel.end()) > 0, invalid_model, "needs a positive kernel_size");
  return kernel;
}

/// Caffe applies the same weights to each bottom.
template <bool kTransposed>
std::vector<Value> convolution(const Layer& layer) {
  const Message& settings = layer.message.block("convolution_param");
  INGOT_CHECK(layer.axis(settings.integer("axis", 1)) == 1, unsupported, "channels must be on axis 1");
  const int axes = spatial_axes(layer.bottom());
  const int64_t inputs = layer.bottom().shape()[1];
  const int64_t outputs = positive(settings, "num_output", 0);
  const bool depthwise = layer.message.text("type").find("Depthwise") != std::string::npos;
  const ConvOptions options{.strides = spatial(settings, "stride", "stride", 1, axes),
                            .pads = spatial(settings, "pad", "pad", 0, axes),
                            .dilations = spatial(settings, "dilation", "dilation", 1, axes),
                            .groups = positive(settings, "group", depthwise ? outputs : 1)};
  INGOT_CHECK(outputs % options.groups == 0 && (inputs == kFree || inputs % options.groups == 0), invalid_model,
              "group {} must divide the {} input and {} output channels", options.groups, inputs, outputs);

  Shape shape = kTransposed ? Shape{inputs, outputs / options.groups}
                            : Shape{outputs, inputs == kFree ? kFree : inputs / options.groups};
  for (const int64_t size : kernel_size(settings, axes)) shape.push_back(size);
  const Value weights = layer.weights(0, shape);
  const Value bias = settings.flag("bias_term", true) ? layer.weights(1, {outputs}) : Value();
  std::vector<Value> tops;
  tops.reserve(layer.bottoms.size());
  for (const Value& x : layer.bottoms) tops.push_back((kTransposed ? conv_transpose : conv)(x, weights, bias, options));
  return tops;
}

Value pooling(const Layer& layer) {
  const Message& settings = layer.message.block("pooling_param");
  const Value& x = layer.bottom();
  const int axes = spatial_axes(x);
  const bool is_max = settings.choice("pool", {"MAX", "AVE"}, 0) == 0;
  // Three forks have three ways to ask for rounding down.
  const bool floor_mode = settings.choice("round_mode", {"CEIL", "FLOOR"}, 0) == 1;
  const bool ceil_mode = settings.flag("ceil_mode", !settings.flag("torch_pooling", floor_mode));
  const PoolOptions options{.strides = spatial(settings, "stride", "stride", 1, axes),
                            .pads = spatial(settings, "pad", "pad", 0, axes),
                            .ceil_mode = ceil_mode,
                            .count_padding = !is_max};
  if (settings.flag("global_pooling", false)) {
    return reduce(x, is_max ? Reduction::max : Reduction::mean, axis_range(2, rank_of(x)), true);
  }
  return (is_max ? max_pool : average_pool)(x, kernel_size(settings, axes), options);
}

Value inner_product(const Layer& layer) {
  const Message& settings = layer.message.block("inner_product_param");
  const int64_t outputs = positive(settings, "num_output", 0);
  const int axis = layer.axis(settings.integer("axis", 1));
  const Value x = merge_axes(layer.bottom(), axis, rank_of(layer.bottom()));
  const int64_t inputs = x.shape().back();
  const Value product = settings.flag("transpose", false) ? matmul(x, layer.weights(0, {inputs, outputs}))
                                                          : linear(x, layer.weights(0, {outputs, inputs}));
  return settings.flag("bias_term", true) ? product + layer.weights(1, {outputs}) : product;
}

Value caffe_batch_norm(const Layer& layer) {
  const Message& settings = layer.message.block("batch_norm_param");
  const Value& x = layer.bottom();
  const Shape channels = {x.shape()[layer.axis(1)]};
  const double epsilon = settings.real("eps", 1e-5);
  // NVIDIA's fork can hold the Scale layer's two blobs as well.
  const bool has_scale = settings.flag("scale_bias", layer.blobs.size() == 5);

  if (!settings.flag("use_global_stats", true)) {
    Ints axes = axis_range(2, rank_of(x));
    axes.insert(axes.begin(), 0);
    const Moments batch(x, axes);
    Value y = batch.centred / sqrt(batch.variance + epsilon);
    if (!has_scale) return y;
    return per_channel(Op::Add, per_channel(Op::Mul, y, layer.weights(3, channels)), layer.weights(4, channels));
  }
  Tensor mean = layer.blob(0, channels);
  Tensor variance = layer.blob(1, mean.shape());
  const float samples = layer.blob(2, {1}).values<float>()[0];
  for (Tensor* sums : {&mean, &variance}) {
    for (float& sum : sums->values<float>()) sum = samples == 0 ? 0 : sum / samples;
  }
  const auto affine = [&](size_t position, float fallback) {
    return has_scale ? layer.blob(position, mean.shape())
                     : Tensor::of(mean.shape(), std::vector(mean.size(), fallback));
  };
  return batch_norm(x, affine(3, 1), affine(4, 0), mean, variance, epsilon);
}

/// The operand of Scale or Bias, which is the second bottom or else the first blob.
Value scale_operand(const Layer& layer, const Message& settings) {
  const int64_t count = settings.integer("num_axes", 1);
  const int64_t stated_axis = settings.integer("axis", 1);
  if (layer.bottoms.size() > 1) return layer.bottom(1);
  if (count == 0) return layer.weights(0, {});
  const Shape& shape = layer.bottom().shape();
  const int axis = layer.axis(stated_axis);
  INGOT_CHECK(count >= -1 && axis + count <= rank_of(shape), invalid_model, "num_axes {} is out of range", count);
  return layer.weights(0, {shape.begin() + axis, count == -1 ? shape.end() : shape.begin() + axis + count});
}

/// `operand` with the trailing axes that line its first one up with the layer's `axis`.
Value lined_up(const Layer& layer, const Message& settings, const Value& operand) {
  const int rank = rank_of(operand);
  if (rank == 0) return operand;
  const int missing = rank_of(layer.bottom()) - layer.axis(settings.integer("axis", 1)) - rank;
  INGOT_CHECK(missing >= 0, invalid_model, "{} does not fit into {} from that axis", to_string(operand.shape()),
              to_string(layer.bottom().shape()));
  return missing == 0 ? operand : reshape_axes(operand, rank, rank, Ints(missing, 1));
}

Value scale(const Layer& layer) {
  const Message& settings = layer.message.block("scale_param");
  const Value factors = scale_operand(layer, settings);
  Value product = layer.bottom() * lined_up(layer, settings, factors);
  if (!settings.flag("bias_term", false)) return product;
  return product + lined_up(layer, settings, layer.weights(layer.bottoms.size() > 1 ? 0 : 1, factors.shape()));
}

Value bias(const Layer& layer) {
  const Message& settings = layer.message.block("bias_param");
  return layer.bottom() + lined_up(layer, settings, scale_operand(layer, settings));
}

Value prelu(const Layer& layer) {
  const Value& x = layer.bottom();
  const bool shared = layer.message.block("prelu_param").flag("channel_shared", false);
  return per_channel(Op::PRelu, x, layer.weights(0, {shared ? 1 : x.shape()[layer.axis(1)]}));
}

Value lrn(const Layer& layer) {
  const Message& settings = layer.message.block("lrn_param");
  const Value& x = layer.bottom();
  const int64_t size = positive(settings, "local_size", 5);
  INGOT_CHECK(size % 2 == 1, invalid_model, "local_size must be odd");
  const double alpha = settings.real("alpha", 1);
  const double beta = settings.real("beta", 0.75);
  const double k = settings.real("k", 1);
  if (settings.choice("norm_region", {"ACROSS_CHANNELS", "WITHIN_CHANNEL"}, 0) == 0) {
    return normalize_locally(x, 1, size / 2, size / 2, k, alpha / static_cast<double>(size), beta);
  }
  const Value mean = average_pool(x * alpha * x, Ints(spatial_axes(x), size),
                                  {.strides = {1}, .pads = {size / 2}, .count_padding = true});
  return x * with_scalar(Op::Pow, mean + 1, -beta);
}

Value normalize(const Layer& layer) {
  const Message& settings = layer.message.block("norm_param");
  const Value& x = layer.bottom();
  const Ints axes = settings.flag("across_spatial", true) ? axis_range(layer.axis(1), rank_of(x)) : Ints{1};
  const Value unit = x / sqrt(reduce(x * x, Reduction::sum, axes, true) + settings.real("eps", 1e-10));
  return per_channel(Op::Mul, unit, layer.weights(0, {settings.flag("channel_shared", true) ? 1 : x.shape()[1]}));
}

Value mvn(const Layer& layer) {
  const Message& settings = layer.message.block("mvn_param");
  const Value& x = layer.bottom();
  const Ints axes = axis_range(layer.axis(settings.flag("across_channels", false) ? 1 : 2), rank_of(x));
  const double epsilon = settings.real("eps", 1e-9);
  const Moments moments(x, axes);
  return settings.flag("normalize_variance", true) ? moments.centred / (sqrt(moments.variance) + epsilon)
                                                   : moments.centred;
}

Value caffe_softmax(const Layer& layer) {
  return softmax(layer.bottom(), layer.message.block("softmax_param").integer("axis", 1));
}

Value reduction(const Layer& layer) {
  enum Operation : uint8_t { sum = 1, absolute_sum, square_sum, mean };
  const Message& settings = layer.message.block("reduction_param");
  const int operation = settings.choice("operation", {"SUM", "SUM", "ASUM", "SUMSQ", "MEAN"}, sum);
  Value x = layer.bottom();
  if (operation == absolute_sum) x = add_op(Op::Abs, {x});
  if (operation == square_sum) x = x * x;
  const Ints axes = axis_range(layer.axis(settings.integer("axis", 0)), rank_of(x));
  return reduce(x, operation == mean ? Reduction::mean : Reduction::sum, axes) * settings.real("coeff", 1);
}

}  // namespace

Converters network_layers() {
  return {
      {"BatchNorm", one_top<caffe_batch_norm>},
      {"Bias", one_top<bias>},
      {"Convolution", convolution<false>},
      {"ConvolutionDepthwise", convolution<false>},
      {"Deconvolution", convolution<true>},
      {"DepthwiseConvolution", convolution<false>},
      {"InnerProduct", one_top<inner_product>},
      {"LRN", one_top<lrn>},
      {"MVN", one_top<mvn>},
      {"Normalize", one_top<normalize>},
      {"PReLU", one_top<prelu>},
      {"Pooling", one_top<pooling>},
      {"Reduction", one_top<reduction>},
      {"Scale", one_top<scale>},
      {"Softmax", one_top<caffe_softmax>},
  };
}

}  // namespace ingot::caffe
