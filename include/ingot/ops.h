// Functions that add operators to the graph that their inputs belong to. Pictures are [batch, channels, height, width].
// Negative axes count from the last. `Graph::add` reaches the operators that have no function here.
#pragma once

#include <vector>

#include "ingot/graph.h"

namespace ingot {

/// Either a tensor of the graph, or weights that become a constant in it.
class Operand {
 public:
  Operand() = default;
  Operand(Value value) : value_(std::move(value)) {}      // NOLINT(google-explicit-constructor)
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}  // NOLINT(google-explicit-constructor)
  /// No value if the operand is empty.
  Value in(Graph graph) const { return tensor_ ? graph.constant(tensor_) : value_; }

 private:
  Value value_;
  Tensor tensor_;
};

// In these options a list has one entry per spatial axis, or a single one for all. `pads` may also list every leading
// pad and then every trailing one: {top, left, bottom, right}.

struct ConvOptions {
  Ints strides = {1};
  Ints pads = {0};
  Ints dilations = {1};
  int64_t groups = 1;
};

struct PoolOptions {
  Ints strides = {};  ///< Empty means the kernel's size.
  Ints pads = {0};
  bool ceil_mode = false;
  bool count_padding = false;  ///< Whether an average's divisor counts padding.
};

/// `weights` is [out, in / groups, kernel...] and `bias` is [out].
INGOT_API Value conv(const Value& x, const Operand& weights, const Operand& bias = {}, const ConvOptions& options = {});
/// `weights` is [in, out / groups, kernel...].
INGOT_API Value conv_transpose(const Value& x, const Operand& weights, const Operand& bias = {},
                               const ConvOptions& options = {});
INGOT_API Value max_pool(const Value& x, const Ints& kernel, const PoolOptions& options = {});
INGOT_API Value average_pool(const Value& x, const Ints& kernel, const PoolOptions& options = {});
INGOT_API Value global_average_pool(const Value& x);

/// NumPy's matrix product.
INGOT_API Value matmul(const Value& a, const Operand& b);
/// A dense layer on the last axis. `weights` is [out, in] and `bias` is [out].
INGOT_API Value linear(const Value& x, const Operand& weights, const Operand& bias = {});

INGOT_API Value batch_norm(const Value& x, const Operand& scale, const Operand& bias, const Operand& mean,
                           const Operand& variance, double epsilon = 1e-5);
/// Normalises over the last axis.
INGOT_API Value layer_norm(const Value& x, const Operand& scale = {}, const Operand& bias = {}, double epsilon = 1e-5);
INGOT_API Value softmax(const Value& x, int64_t axis = -1);

INGOT_API Value relu(const Value& x);
INGOT_API Value leaky_relu(const Value& x, double slope);
INGOT_API Value clip(const Value& x, double min, double max);
INGOT_API Value sigmoid(const Value& x);
INGOT_API Value tanh(const Value& x);
INGOT_API Value gelu(const Value& x);
INGOT_API Value exp(const Value& x);
INGOT_API Value log(const Value& x);
INGOT_API Value sqrt(const Value& x);
INGOT_API Value cast(const Value& x, DType dtype);

// Arithmetic broadcasts as in NumPy. A number takes the type of the tensor beside it.
INGOT_API Value operator+(const Value& a, const Operand& b);
INGOT_API Value operator-(const Value& a, const Operand& b);
INGOT_API Value operator*(const Value& a, const Operand& b);
INGOT_API Value operator/(const Value& a, const Operand& b);
INGOT_API Value operator+(const Value& a, double b);
INGOT_API Value operator-(const Value& a, double b);
INGOT_API Value operator*(const Value& a, double b);
INGOT_API Value operator/(const Value& a, double b);
INGOT_API Value operator+(double a, const Value& b);
INGOT_API Value operator-(double a, const Value& b);
INGOT_API Value operator*(double a, const Value& b);
INGOT_API Value operator/(double a, const Value& b);
INGOT_API Value operator-(const Value& x);
INGOT_API Value maximum(const Value& a, const Operand& b);
INGOT_API Value minimum(const Value& a, const Operand& b);

enum class Reduction { sum, mean, max, min, product };
INGOT_API Value reduce(const Value& x, Reduction kind, const Ints& axes, bool keep_axes = false);

struct TopK {
  Value values;
  Value indices;  ///< int64. Among equal values the lower index comes first.
};
INGOT_API TopK top_k(const Value& x, int64_t k, int64_t axis = -1, bool largest = true);

enum class Interpolation { nearest, linear, cubic };
/// Where output sample i of n lies among the m inputs.
enum class Coordinates {
  half_pixel,     ///< (i + 0.5) * m / n - 0.5, as in PyTorch and OpenCV.
  asymmetric,     ///< i * m / n, TensorRT's default.
  align_corners,  ///< i * (m - 1) / (n - 1).
};
/// Resizes the last axes to `sizes`.
INGOT_API Value resize(const Value& x, const Ints& sizes, Interpolation mode = Interpolation::linear,
                       Coordinates coordinates = Coordinates::half_pixel);

/// Pads the last axes with a constant.
INGOT_API Value pad(const Value& x, const Ints& before, const Ints& after, double value = 0);
/// Python's `start:stop:step` on one axis.
INGOT_API Value slice(const Value& x, int64_t axis, int64_t start, int64_t stop, int64_t step = 1);
INGOT_API Value concat(const std::vector<Value>& parts, int64_t axis);
/// One size may be -1, to be inferred, and 0 keeps the input's size on that axis.
INGOT_API Value reshape(const Value& x, const Shape& shape);
/// Keeps the first axis and merges the rest.
INGOT_API Value flatten(const Value& x);
INGOT_API Value squeeze(const Value& x, const Ints& axes);
INGOT_API Value unsqueeze(const Value& x, const Ints& axes);
/// Output axis i is input axis `permutation[i]`.
INGOT_API Value transpose(const Value& x, const Ints& permutation);
INGOT_API Value gather(const Operand& table, const Value& indices, int64_t axis = 0);

/// To the 8-bit type of `zero_point`: round(x / scale) + zero_point, ties to even, saturated.
/// `scale` and `zero_point` are scalars, or vectors along `axis`.
INGOT_API Value quantize(const Value& x, const Operand& scale, const Operand& zero_point, int64_t axis = 0);
/// To float32: (x - zero_point) * scale.
INGOT_API Value dequantize(const Value& x, const Operand& scale, const Operand& zero_point = {}, int64_t axis = 0);

}  // namespace ingot
