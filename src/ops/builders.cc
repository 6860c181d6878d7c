// The functions of ingot/ops.h.
#include <algorithm>
#include <array>

#include "graph/graph.h"
#include "ingot/ops.h"
#include "ops/rules.h"

namespace ingot {
namespace {

/// Adds `op` with `x` as its first input.
Value apply_op(std::string_view op, const Value& x, std::initializer_list<Operand> others = {},
               const Attributes& attributes = {}) {
  INGOT_CHECK(x, invalid_argument, "{}: the input is an empty value", op);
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
  return {{"strides", spread(options.strides, x)},
          {"pads", spread(options.pads, x, 2)},
          {"dilations", spread(options.dilations, x)},
          {"groups", options.groups}};
}

Value add_pool(const char* mode, const Value& x, const Ints& kernel, const PoolOptions& options) {
  return apply_op("Pool", x, {},
                  {{"mode", mode},
                   {"kernel", spread(kernel, x)},
                   {"strides", spread(options.strides.empty() ? kernel : options.strides, x)},
                   {"pads", spread(options.pads, x, 2)},
                   {"ceil_mode", int64_t{options.ceil_mode}},
                   {"count_padding", int64_t{options.count_padding}}});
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
  return apply_op("Conv", x, {weights, bias}, conv_settings(x, options));
}

Value conv_transpose(const Value& x, const Operand& weights, const Operand& bias, const ConvOptions& options) {
  return apply_op("ConvTranspose", x, {weights, bias}, conv_settings(x, options));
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

Value matmul(const Value& a, const Operand& b) { return apply_op("MatMul", a, {b}); }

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
  return apply_op("BatchNorm", x, {scale, bias, mean, variance}, {{"epsilon", epsilon}});
}

Value layer_norm(const Value& x, const Operand& scale, const Operand& bias, double epsilon) {
  const int64_t features = feature_count("layer_norm", x);
  const Value factors = feature_vector("layer_norm: the scale", x, scale, features);
  const Value offsets = feature_vector("layer_norm: the bias", x, bias, features);
  Value y = apply_op("LayerNorm", x, {}, {{"epsilon", epsilon}});
  if (factors) y = y * factors;
  return offsets ? y + offsets : y;
}

Value softmax(const Value& x, int64_t axis) { return apply_op("Softmax", x, {}, {{"axis", axis}}); }
Value relu(const Value& x) { return apply_op("Relu", x); }
Value leaky_relu(const Value& x, double slope) { return apply_op("LeakyRelu", x, {}, {{"alpha", slope}}); }
Value clip(const Value& x, double min, double max) { return apply_op("Clip", x, {}, {{"min", min}, {"max", max}}); }
Value sigmoid(const Value& x) { return apply_op("Sigmoid", x); }
Value tanh(const Value& x) { return apply_op("Tanh", x); }
Value gelu(const Value& x) { return apply_op("Gelu", x); }
Value exp(const Value& x) { return apply_op("Exp", x); }
Value log(const Value& x) { return apply_op("Log", x); }
Value sqrt(const Value& x) { return apply_op("Sqrt", x); }
Value cast(const Value& x, DType dtype) { return apply_op("Cast", x, {}, {{"to", std::string(to_string(dtype))}}); }

Value operator+(const Value& a, const Operand& b) { return apply_op("Add", a, {b}); }
Value operator-(const Value& a, const Operand& b) { return apply_op("Sub", a, {b}); }
Value operator*(const Value& a, const Operand& b) { return apply_op("Mul", a, {b}); }
Value operator/(const Value& a, const Operand& b) { return apply_op("Div", a, {b}); }
Value operator+(const Value& a, double b) { return a + scalar_like(a, b); }
Value operator-(const Value& a, double b) { return a - scalar_like(a, b); }
Value operator*(const Value& a, double b) { return a * scalar_like(a, b); }
Value operator/(const Value& a, double b) { return a / scalar_like(a, b); }
Value operator+(double a, const Value& b) { return b + a; }
Value operator-(double a, const Value& b) { return scalar_like(b, a) - b; }
Value operator*(double a, const Value& b) { return b * a; }
Value operator/(double a, const Value& b) { return scalar_like(b, a) / b; }
Value operator-(const Value& x) { return apply_op("Neg", x); }
Value maximum(const Value& a, const Operand& b) { return apply_op("Max", a, {b}); }
Value minimum(const Value& a, const Operand& b) { return apply_op("Min", a, {b}); }

Value reduce(const Value& x, Reduction kind, const Ints& axes, bool keep_axes) {
  constexpr std::array kKinds = {"sum", "mean", "max", "min", "product"};
  return apply_op("Reduce", x, {ints_tensor(axes)},
                  {{"kind", kKinds.at(static_cast<size_t>(kind))}, {"keep_axes", int64_t{keep_axes}}});
}

TopK top_k(const Value& x, int64_t k, int64_t axis, bool largest) {
  const Value values = apply_op("TopK", x, {ints_tensor({k})}, {{"axis", axis}, {"largest", int64_t{largest}}});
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
  const Value target = is_static(whole) ? ints_like(x, whole)
                                        : concat({slice(apply_op("Shape", x), 0, 0, leading), ints_like(x, sizes)}, 0);
  // Nearest takes the sample that an output's coordinate falls in, as PyTorch and OpenCV do.
  return apply_op("Resize", x, {Operand(), target},
                  {{"mode", kModes.at(static_cast<size_t>(mode))},
                   {"coordinates", kCoordinates.at(static_cast<size_t>(coordinates))},
                   {"rounding", coordinates == Coordinates::asymmetric ? "floor" : "round_prefer_ceil"}});
}

Value pad(const Value& x, const Ints& before, const Ints& after, double value) {
  Ints pads;
  for (const Ints* side : {&before, &after}) {
    pads.insert(pads.end(), leading_axes("pad", x, side->size()), 0);
    pads.insert(pads.end(), side->begin(), side->end());
  }
  return apply_op("Pad", x, {ints_tensor(pads), scalar_like(x, value)});
}

Value slice(const Value& x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  return apply_op("Slice", x, {ints_tensor({start}), ints_tensor({stop}), ints_tensor({axis}), ints_tensor({step})});
}

Value concat(const std::vector<Value>& parts, int64_t axis) { return add_op("Concat", parts, {{"axis", axis}}); }
Value reshape(const Value& x, const Shape& shape) { return apply_op("Reshape", x, {ints_tensor(shape)}); }
Value flatten(const Value& x) { return reshape(x, {0, -1}); }
Value squeeze(const Value& x, const Ints& axes) { return apply_op("Squeeze", x, {ints_tensor(axes)}); }
Value unsqueeze(const Value& x, const Ints& axes) { return apply_op("Unsqueeze", x, {ints_tensor(axes)}); }

Value transpose(const Value& x, const Ints& permutation) {
  Ints order = permutation;
  for (int64_t& axis : order) axis += axis < 0 ? std::ssize(order) : 0;
  return apply_op("Transpose", x, {}, {{"permutation", order}});
}

Value gather(const Operand& table, const Value& indices, int64_t axis) {
  return apply_op("Gather", table.in(indices.graph()), {indices}, {{"axis", axis}});
}

Value quantize(const Value& x, const Operand& scale, const Operand& zero_point, int64_t axis) {
  return apply_op("Quantize", x, {scale, zero_point}, {{"axis", axis}});
}

Value dequantize(const Value& x, const Operand& scale, const Operand& zero_point, int64_t axis) {
  return apply_op("Dequantize", x, {scale, zero_point}, {{"axis", axis}});
}

}  // namespace ingot
