#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "import/common/layers.h"
#include "import/common/lowering.h"
#include "import/tflite/operator.h"
#include "ingot/ops.h"

namespace ingot::tflite {
namespace {

Ints to_planar() { return {0, 3, 1, 2}; }
Ints from_planar() { return {0, 2, 3, 1}; }

/// The options of every operator with a window start with these.
struct WindowOption {
  enum : uint8_t { padding, stride_width, stride_height };
};

bool pads_to_same(const Operator& op) { return op.options.byte(WindowOption::padding) == 0; }

/// Options list the width before the height.
Ints height_and_width(const Operator& op, int width_field, int32_t fallback = 0) {
  return {op.options.integer(width_field + 1, fallback), op.options.integer(width_field, fallback)};
}

Attributes window_of(const Operator& op) {
  return {{attr::strides, height_and_width(op, WindowOption::stride_width)},
          {attr::auto_pad, pads_to_same(op) ? "same_upper" : "explicit"}};
}

/// Input 1. Beside a float input, 8-bit weights are signed and symmetric, though TensorFlow 1 declared them as uint8.
Value weights_of(const Operator& op, const Ints& permutation) {
  const bool is_hybrid = is_float(op.tensors.declared(op.number(0)).dtype);
  return is_hybrid ? op.tensors.symmetric(op.number(1), permutation) : op.input(1, permutation);
}

/// An integer bias is added to the sums as it is, so its scale is theirs, whatever the file declares.
Value bias_of(const Operator& op, size_t position, size_t data_position = 0) {
  if (!op.has(position)) return {};
  const Declared data = op.tensors.declared(op.number(data_position));
  std::vector<float> scales = op.tensors.declared(op.number(1)).scales;
  const Value bias = op.tensors.stored(op.number(position));
  if (bias.dtype() != DType::int32 || data.scales.size() != 1 || scales.empty()) return op.input(position);
  for (float& scale : scales) scale *= data.scales[0];
  return dequantize(bias, Tensor::of(scales.size() == 1 ? Shape{} : Shape{std::ssize(scales)}, scales), Tensor(), 0);
}

/// Weights are [out, height, width, in / groups], or if depthwise [1, height, width, out].
template <bool kDepthwise>
void convolution(const Operator& op) {
  constexpr int kActivation = kDepthwise ? 4 : 3;
  constexpr int kDilationWidth = kActivation + 1;
  const Value x = op.input(0, to_planar());
  const Value weights = weights_of(op, kDepthwise ? Ints{3, 0, 1, 2} : to_planar());
  INGOT_CHECK(x.shape()[1] > 0 && weights.shape()[1] > 0, invalid_model, "the number of channels must be known");
  Attributes attributes = window_of(op);
  attributes.set(attr::dilations, height_and_width(op, kDilationWidth, 1));
  attributes.set(attr::groups, std::max<int64_t>(x.shape()[1] / weights.shape()[1], 1));
  op.give(op.activated(add_op(Op::Conv, {x, weights, bias_of(op, 2)}, attributes), kActivation), from_planar());
}

/// Weights are [depth, height, width, in, out].
void convolution_3d(const Operator& op) {
  enum : uint8_t { stride_depth = 1, activation = 4, dilation_depth };
  const auto three = [&](int field, int32_t fallback) {
    return Ints{op.options.integer(field, fallback), op.options.integer(field + 2, fallback),
                op.options.integer(field + 1, fallback)};
  };
  const Attributes attributes =
      window_of(op).set(attr::strides, three(stride_depth, 0)).set(attr::dilations, three(dilation_depth, 1));
  const Value y =
      add_op(Op::Conv, {op.input(0, {0, 4, 1, 2, 3}), op.input(1, {4, 3, 0, 1, 2}), bias_of(op, 2)}, attributes);
  op.give(op.activated(y, activation), {0, 2, 3, 4, 1});
}

/// Recurrent cannot bound the memory, so this is a loop.
Value clipped_lstm(const Value& x, const algebra::RecurrentLayer& layer, float bound) {
  const Value shares = linear(x, algebra::folded(squeeze(layer.input_weights, {0})), squeeze(layer.bias, {0}));
  const Value weights = algebra::folded(transpose(algebra::folded(squeeze(layer.hidden_weights, {0})), {1, 0}));
  const int64_t width = weights.shape()[0];
  const Value zeros = algebra::expand_to(scalar_like(x, 0), {algebra::size_at(x, 1), ints_like(x, {width})});
  return add_loop(algebra::size_at(x, 0), {}, {zeros, zeros}, {shares, weights}, [&](const Pass& pass) {
    const Value sums = matmul(pass.carried[0], pass.captured[1]) + gather(pass.captured[0], pass.iteration);
    const auto gate = [&](int64_t i) { return slice(sums, 1, i * width, (i + 1) * width); };
    const Value memory = clip(sigmoid(gate(1)) * pass.carried[1] + sigmoid(gate(0)) * tanh(gate(2)), -bound, bound);
    const Value hidden = sigmoid(gate(3)) * tanh(memory);
    return PassResults{{hidden, memory}, {hidden}};
  })[2];
}

/// Keras's LSTM. Each run starts from a state of zeros, as the layer does in Keras.
void sequence_lstm(const Operator& op) {
  enum : uint8_t { activation, cell_clip, projection_clip, time_major };
  enum : uint8_t {
    input_weights = 1,
    hidden_weights = 5,
    peepholes = 9,
    biases = 12,
    projection = 16,
    norms = 20,
    tanh_code = 4
  };
  INGOT_CHECK(op.has(input_weights) && !op.has(peepholes + 1) && !op.has(projection) && !op.has(norms + 1) &&
                  op.options.byte(activation) == tanh_code,
              unsupported,
              "only the plain LSTM is supported: no coupled gates, peepholes, projection, norms or other activation");
  INGOT_CHECK(is_float(op.tensors.declared(op.number(0)).dtype), unsupported, "an LSTM on integers is not supported");
  const auto gates = [&](size_t first) {
    std::vector<Value> parts;
    for (size_t i = first; i < first + 4; ++i) parts.push_back(algebra::folded(op.input(i)));
    return algebra::folded(unsqueeze(algebra::folded(concat(parts, 0)), {0}));
  };
  const Ints order = op.options.byte(time_major) ? Ints{0, 1, 2} : Ints{1, 0, 2};
  const Value x = op.input(0, order);
  const algebra::RecurrentLayer layer{gates(input_weights), gates(hidden_weights), gates(biases)};
  // The memory grows by at most 1 a step, so a bound beyond their number never acts.
  const auto bound = op.options.scalar<float>(cell_clip);
  if (bound <= 0 || (x.shape()[0] != kFree && static_cast<float>(x.shape()[0]) <= bound))
    return op.give(squeeze(layer.add(x, {{attr::permutation, Ints{0, 3, 1, 2}}})[0], {2}), order);
  op.give(clipped_lstm(x, layer, bound), order);
}

void transposed_convolution(const Operator& op) {
  constexpr int kActivation = 3;
  const Value x = op.input(2, to_planar());
  const Value weights = op.input(1, {3, 0, 1, 2});
  const Shape output = constant_ints(slice(op.sizes(0), 0, 1, 3), "the output's height and width");
  const Ints strides = height_and_width(op, WindowOption::stride_width);
  const Ints pads = transposed_pads({x.shape()[2], x.shape()[3]}, output, {weights.shape()[2], weights.shape()[3]},
                                    strides, pads_to_same(op));
  const Value y =
      add_op(Op::ConvTranspose, {x, weights, bias_of(op, 3, 2)}, {{attr::strides, strides}, {attr::pads, pads}});
  op.give(op.activated(y, kActivation), from_planar());
}

/// MediaPipe's own transposed convolution. Its options are three int32: padding (1 is SAME), then the strides.
void mediapipe_transposed_convolution(const Operator& op) {
  std::array<int32_t, 3> options{};
  INGOT_CHECK(op.custom_options.size() >= sizeof options, invalid_model, "its options are missing");
  std::memcpy(options.data(), op.custom_options.data(), sizeof options);
  const Ints strides = {options[2], options[1]};
  const Value weights = op.input(1, {3, 0, 1, 2});
  const Shape kernel = {weights.shape()[2], weights.shape()[3]};
  // SAME multiplies the size by the stride, and takes the same pads at any size.
  const Ints pads = options[0] == 1 ? transposed_pads({1, 1}, strides, kernel, strides, true) : Ints{0};
  op.give(conv_transpose(op.input(0, to_planar()), weights, op.input(2), {.strides = strides, .pads = pads}),
          from_planar());
}

void pooling(const Operator& op, const char* mode) {
  enum : uint8_t { filter_width = 3, activation = 5 };
  const Attributes attributes =
      window_of(op).set(attr::kernel, height_and_width(op, filter_width)).set(attr::mode, mode);
  op.give(op.activated(add_op(Op::Pool, {op.passed_on(0, to_planar())}, attributes), activation), from_planar());
}

void fully_connected(const Operator& op) {
  enum : uint8_t { activation, weights_format, keep_axes };
  INGOT_CHECK(op.options.byte(weights_format) == 0, unsupported, "shuffled weights are not supported");
  const Value weights = weights_of(op, {1, 0});
  Value x = op.input();
  const Shape rows = {kFree, weights.shape()[0]};
  if (!op.options.byte(keep_axes) && !fits(x.shape(), rows)) {
    // Reshaping the stored tensor leaves its Dequantize beside the product.
    x = op.tensors.dequantized(op.number(0), reshape(op.tensors.stored(op.number(0)), rows));
  }
  const Value product = matmul(x, weights);
  op.give(op.activated(op.has(2) ? product + bias_of(op, 2) : product, activation));
}

void batch_matmul(const Operator& op) {
  const auto factor = [&](int position) {
    if (!op.options.byte(position)) return op.input(position);
    const int rank = rank_of(op.tensors.stored(op.number(position)));
    INGOT_CHECK(rank >= 2, invalid_model, "input {} is not a matrix", position);
    return op.input(position, swapped_axes(rank, rank - 2, rank - 1));
  };
  op.give(matmul(factor(0), factor(1)));
}

void scaled_softmax(const Operator& op) {
  const auto beta = op.options.scalar<float>(0);
  op.give(softmax(beta == 1 ? op.input() : op.input() * beta));
}

void l2_normalization(const Operator& op) {
  constexpr double kLeastNorm = 1e-6;
  const Value x = op.input();
  op.give(op.activated(x / with_scalar(Op::Max, sqrt(reduce(x * x, Reduction::sum, {-1}, true)), kLeastNorm), 0));
}

void local_response(const Operator& op) {
  enum : uint8_t { radius, bias, alpha, beta };
  const Table& options = op.options;
  op.give(normalize_locally(op.input(), -1, options.integer(radius), options.integer(radius),
                            options.scalar<float>(bias), options.scalar<float>(alpha), options.scalar<float>(beta)));
}

template <Reduction kKind>
void reduction(const Operator& op) {
  const Value x = op.input();
  Ints axes;
  for (const int64_t axis : constant_ints(op.sizes(1), "the list of axes")) {
    const int positive = normalize_axis(axis, rank_of(x));
    if (std::ranges::count(axes, positive) == 0) axes.push_back(positive);
  }
  op.give(axes.empty() ? x : reduce(x, kKind, axes, op.options.byte(0)));
}

}  // namespace

Converters network_operators() {
  return {
      {"AVERAGE_POOL_2D", [](const Operator& op) { pooling(op, "average"); }},
      {"BATCH_MATMUL", batch_matmul},
      {"CONV_2D", convolution<false>},
      {"CONV_3D", convolution_3d},
      {"Convolution2DTransposeBias", mediapipe_transposed_convolution},
      {"DEPTHWISE_CONV_2D", convolution<true>},
      {"FULLY_CONNECTED", fully_connected},
      {"L2_NORMALIZATION", l2_normalization},
      {"LOCAL_RESPONSE_NORMALIZATION", local_response},
      {"LOG_SOFTMAX",
       [](const Operator& op) {
         op.give(add_op(Op::Softmax, {op.input()}, {{attr::log, 1}}));
       }},
      {"MAX_POOL_2D", [](const Operator& op) { pooling(op, "max"); }},
      {"MEAN", reduction<Reduction::mean>},
      {"REDUCE_MAX", reduction<Reduction::max>},
      {"REDUCE_MIN", reduction<Reduction::min>},
      {"REDUCE_PROD", reduction<Reduction::product>},
      {"SOFTMAX", scaled_softmax},
      {"SUM", reduction<Reduction::sum>},
      {"TRANSPOSE_CONV", transposed_convolution},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_lstm},
  };
}

}  // namespace ingot::tflite
