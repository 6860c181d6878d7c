// The functions of ingot/ops.h.
#include <algorithm>
#include <array>

#include "graph/graph.h"
#include "ingot/ops.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// Adds `op` with `x` as its first input.
Value apply_op(Op op, const Value& x, std::initializer_list<Operand> others = {}, const Attributes& attributes = {}) {
  INGOT_CHECK(x, invalid_argument, "{}: the input is an empty value", definition(op).name);
  std::vector<Value> inputs = {x};
  for (const Operand& operand : others) inputs.push_back(operand.in(x.graph()));
  return add_op(op, inputs, attributes);
}

/// A list of the options, with `repeats` entries for each spatial axis of `x`.
Ints spread(const Ints& list, const Value& x, size_t repeats = 1) {
  const size_t axes = std::max<size_t>(x.shape().size(), 2) - 2;
  if (list.size() != 1 && list.size() != axes) return list;
  Ints result(axes * repeats);
  for (size_t i = 0; i < result.size(); ++i) result[i] = list[i % list.size()];
  return result;
}

Attributes conv_settings(const Value& x, const ConvOptions& options) {
  return {{attr::strides, spread(options.strides, x)},
          {attr::pads, spread(options.pads, x, 2)},
          {attr::dilations, spread(options.dilations, x)},
          {attr::groups, options.groups}};
}

Value add_pool(const char* mode, const Value& x, const Ints& kernel, const PoolOptions& options) {
  return apply_op(Op::Pool, x, {},
                  {{attr::mode, mode},
                   {attr::kernel, spread(kernel, x)},
                   {attr::strides, spread(options.strides.empty() ? kernel : options.strides, x)},
                   {attr::pads, spread(options.pads, x, 2)},
                   {attr::ceil_mode, int64_t{options.ceil_mode}},
                   {attr::count_padding, int64_t{options.count_padding}}});
}

/// A layer of several nodes checks its vectors first, so that a mistake leaves none of the nodes behind.
Value feature_vector(std::string_view role, const Value& x, const Operand& operand, int64_t features) {
  Value vector = operand.in(x.graph());
  INGOT_CHECK(!vector || (vector.dtype() == x.dtype() && fits(vector.shape(), {features})), invalid_argument,
              "{} must be {}, but is {}", role, to_string(TensorType{x.dtype(), Shape{features}}),
              to_string(type_of(vector)));
  return vector;
}

int64_t feature_count(std::string_view layer, const Value& x) {
  INGOT_CHECK(!x.shape().empty(), invalid_argument, "{}: '{}' is a scalar", layer, x.name());
  return x.shape().back();
}

/// How many axes of `x` come before the last `count`.
int64_t leading_axes(std::string_view layer, const Value& x, size_t count) {
  INGOT_CHECK(count <= x.shape().size(), invalid_argument, "{}: {} sizes are given, but '{}' has shape {}", layer,
              count, x.name(), to_string(x.shape()));
  return static_cast<int64_t>(x.shape().size() - count);
}

}  // namespace

Value conv(const Value& x, const Operand& weights, const Operand& bias, const ConvOptions& options) {
  return apply_op(Op::Conv, x, {weights, bias}, conv_settings(x, options));
}

Value conv_transpose(const Value& x, const Operand& weights, const Operand& bias, const ConvOptions& options) {
  return apply_op(Op::ConvTranspose, x, {weights, bias}, conv_settings(x, options));
}

Value max_pool(const Value& x, const Ints& kernel, const PoolOptions& options) {
  return add_pool("max", x, kernel, options);
}

Value average_pool(const Value& x, const Ints& kernel, const PoolOptions& options) {
  return add_pool("average", x, kernel, options);
}

Value global_average_pool(const Value& x) {
  return reduce(x, Reduction::mean, axis_range(2, rank_of(x.shape())), true);
}

Value matmul(const Value& a, const Operand& b) { return apply_op(Op::MatMul, a, {b}); }

Value linear(const Value& x, const Operand& weights, const Operand& bias) {
  const Value matrix = weights.in(x.graph());
  INGOT_CHECK(matrix && matrix.shape().size() == 2 && matrix.dtype() == x.dtype(), invalid_argument,
              "linear: the weights must be a {} matrix, [out, in]", to_string(x.dtype()));
  const int64_t features = feature_count("linear", x);
  INGOT_CHECK(sizes_agree(features, matrix.shape()[1]), invalid_argument,
              "linear: weights expect {} features, input '{}' has {}", matrix.shape()[1], x.name(), features);
  const Value offsets = feature_vector("linear: the bias", x, bias, matrix.shape()[0]);
  const Value product = matmul(x, transpose(matrix, {1, 0}));
  return offsets ? product + offsets : product;
}

Value batch_norm(const Value& x, const Operand& scale, const Operand& bias, const Operand& mean,
                 const Operand& variance, double epsilon) {
  return apply_op(Op::BatchNorm, x, {scale, bias, mean, variance}, {{attr::epsilon, epsilon}});
}

Value layer_norm(const Value& x, const Operand& scale, const Operand& bias, double epsilon) {
  const int64_t features = feature_count("layer_norm", x);
  const Value factors = feature_vector("layer_norm: the scale", x, scale, features);
  const Value offsets = feature_vector("layer_norm: the bias", x, bias, features);
  Value y = apply_op(Op::LayerNorm, x, {}, {{attr::epsilon, epsilon}});
  if (factors) y = y * factors;
  return offsets ? y + offsets : y;
}

Value softmax(const Value& x, int64_t axis) { return apply_op(Op::Softmax, x, {}, {{attr::axis, axis}}); }
Value relu(const Value& x) { return apply_op(Op::Relu, x); }
Value leaky_relu(const Value& x, double slope) { return apply_op(Op::LeakyRelu, x, {}, {{attr::alpha, slope}}); }
Value clip(const Value& x, double min, double max) {
  return apply_op(Op::Clip, x, {}, {{attr::min, min}, {attr::max, max}});
}
Value sigmoid(const Value& x) { return apply_op(Op::Sigmoid, x); }
Value tanh(const Value& x) { return apply_op(Op::Tanh, x); }
Value gelu(const Value& x) { return apply_op(Op::Gelu, x); }
Value exp(const Value& x) { return apply_op(Op::Exp, x); }
Value log(const Value& x) { return apply_op(Op::Log, x); }
Value sqrt(const Value& x) { return apply_op(Op::Sqrt, x); }
Value cast(const Value& x, DType dtype) {
  return apply_op(Op::Cast, x, {}, {{attr::to, std::string(to_string(dtype))}});
}

Value operator+(const Value& a, const Operand& b) { return apply_op(Op::Add, a, {b}); }
Value operator-(const Value& a, const Operand& b) { return apply_op(Op::Sub, a, {b}); }
Value operator*(const Value& a, const Operand& b) { return apply_op(Op::Mul, a, {b}); }
Value operator/(const Value& a, const Operand& b) { return apply_op(Op::Div, a, {b}); }
Value operator+(const Value& a, double b) { return a + scalar_like(a, b); }
Value operator-(const Value& a, double b) { return a - scalar_like(a, b); }
Value operator*(const Value& a, double b) { return a * scalar_like(a, b); }
Value operator/(const Value& a, double b) { return a / scalar_like(a, b); }
Value operator+(double a, const Value& b) { return b + a; }
Value operator-(double a, const Value& b) { return scalar_like(b, a) - b; }
Value operator*(double a, const Value& b) { return b * a; }
Value operator/(double a, const Value& b) { return scalar_like(b, a) / b; }
Value operator-(const Value& x) { return apply_op(Op::Neg, x); }
Value maximum(const Value& a, const Operand& b) { return apply_op(Op::Max, a, {b}); }
Value minimum(const Value& a, const Operand& b) { return apply_op(Op::Min, a, {b}); }

Value reduce(const Value& x, Reduction kind, const Ints& axes, bool keep_axes) {
  constexpr std::array kKinds = {"sum", "mean", "max", "min", "product"};
  return apply_op(Op::Reduce, x, {ints_tensor(axes)},
                  {{attr::kind, kKinds.at(static_cast<size_t>(kind))}, {attr::keep_axes, int64_t{keep_axes}}});
}

TopK top_k(const Value& x, int64_t k, int64_t axis, bool largest) {
  const Value values =
      apply_op(Op::TopK, x, {ints_tensor({k})}, {{attr::axis, axis}, {attr::largest, int64_t{largest}}});
  return {values, values.producer().output(1)};
}

Value resize(const Value& x, const Ints& sizes, Interpolation mode, Coordinates coordinates) {
  constexpr std::array kModes = {"nearest", "linear", "cubic"};
  constexpr std::array kCoordinates = {"half_pixel", "asymmetric", "align_corners"};
  const int64_t leading = leading_axes("resize", x, sizes.size());
  INGOT_CHECK(std::all_of(sizes.begin(), sizes.end(), [](int64_t size) { return size > 0; }), invalid_argument,
              "resize: every size must be positive");
  Ints whole(x.shape().begin(), x.shape().begin() + leading);
  whole.insert(whole.end(), sizes.begin(), sizes.end());
  Value target = ints_like(x, is_static(whole) ? whole : sizes);
  if (!is_static(whole)) target = concat({slice(apply_op(Op::Shape, x), 0, 0, leading), target}, 0);
  // Nearest takes the sample that an output's coordinate falls in, as PyTorch and OpenCV do.
  return apply_op(Op::Resize, x, {Operand(), target},
                  {{attr::mode, kModes.at(static_cast<size_t>(mode))},
                   {attr::coordinates, kCoordinates.at(static_cast<size_t>(coordinates))},
                   {attr::rounding, coordinates == Coordinates::asymmetric ? "floor" : "round_prefer_ceil"}});
}

Value pad(const Value& x, const Ints& before, const Ints& after, double value) {
  Ints pads;
  for (const Ints* side : {&before, &after}) {
    pads.insert(pads.end(), leading_axes("pad", x, side->size()), 0);
    pads.insert(pads.end(), side->begin(), side->end());
  }
  return apply_op(Op::Pad, x, {ints_tensor(pads), scalar_like(x, value)});
}

Value slice(const Value& x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  return apply_op(Op::Slice, x, {ints_tensor({start}), ints_tensor({stop}), ints_tensor({axis}), ints_tensor({step})});
}

Value concat(const std::vector<Value>& parts, int64_t axis) { return add_op(Op::Concat, parts, {{attr::axis, axis}}); }
Value reshape(const Value& x, const Shape& shape) { return apply_op(Op::Reshape, x, {ints_tensor(shape)}); }
Value flatten(const Value& x) { return reshape(x, {0, -1}); }
Value squeeze(const Value& x, const Ints& axes) { return apply_op(Op::Squeeze, x, {ints_tensor(axes)}); }
Value unsqueeze(const Value& x, const Ints& axes) { return apply_op(Op::Unsqueeze, x, {ints_tensor(axes)}); }

Value transpose(const Value& x, const Ints& permutation) {
  Ints order = permutation;
  for (int64_t& axis : order) axis += axis < 0 ? std::ssize(order) : 0;
  return apply_op(Op::Transpose, x, {}, {{attr::permutation, order}});
}

Value gather(const Operand& table, const Value& indices, int64_t axis) {
  return apply_op(Op::Gather, table.in(indices.graph()), {indices}, {{attr::axis, axis}});
}

Value quantize(const Value& x, const Operand& scale, const Operand& zero_point, int64_t axis) {
  return apply_op(Op::Quantize, x, {scale, zero_point}, {{attr::axis, axis}});
}

Value dequantize(const Value& x, const Operand& scale, const Operand& zero_point, int64_t axis) {
  return apply_op(Op::Dequantize, x, {scale, zero_point}, {{attr::axis, axis}});
}

}  // namespace ingot
