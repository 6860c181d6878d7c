// Operations that several formats have, in canonical operators. All of them work with free sizes.
#pragma once

#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace ingot {

int rank_of(const Value& x);
/// The elements of a tensor that must be known while importing. `what` names it in the error.
Ints constant_ints(const Value& x, std::string_view what);
/// A Cast, unless `x` has that type.
Value as_type(const Value& x, DType dtype);
/// `op` of `x` and a number.
Value with_scalar(Op op, const Value& x, double number);
/// x * factor, with no node for a factor of 1.
Value scaled(const Value& x, double factor);
/// The sizes of axes [first, last) as an int64 vector.
Value sizes_of(const Value& x, int first, int last);
/// Replaces axes [first, last) by `sizes`, in which -1 is inferred and 0 keeps the size at that position.
Value reshape_axes(const Value& x, int first, int last, const Ints& sizes);
/// Merges axes [first, last) into one.
Value merge_axes(const Value& x, int first, int last);
/// A Transpose, unless `permutation` changes nothing.
Value permute(const Value& x, const Ints& permutation);
/// The permutation of `rank` axes that exchanges two of them.
Ints swapped_axes(int rank, int first, int second);
/// Drops `axes`; with none, every axis of size 1.
Value squeeze_axes(const Value& x, const Ints& axes);
/// Makes an axis `count` times as long, by repeating the whole or else each entry. `count` is an int64 vector of one.
Value repeat(const Value& x, int axis, const Value& count, bool each_entry = false);
/// Adds one value per channel to [batch, channels, ...], or applies another `op`.
Value per_channel(Op op, const Value& x, const Value& values, int axis = 1);
/// x * (bias + alpha * the sum of squares from `before` entries back to `after` entries on, along `axis`) ^ -beta.
Value normalize_locally(const Value& x, int axis, int64_t before, int64_t after, double bias, double alpha,
                        double beta);

Value softsign(const Value& x);
Value hard_swish(const Value& x);
inline constexpr double kSeluAlpha = 1.6732632423543772;
inline constexpr double kSeluGamma = 1.0507009873554805;
Value selu(const Value& x, double alpha = kSeluAlpha, double gamma = kSeluGamma);

/// Over `axes`, which are kept.
struct Moments {
  Moments(const Value& x, const Ints& axes);

  Value mean, centred, variance;
};

// TensorFlow's operations, which UFF and TFLite share.

struct SliceMasks {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t ellipsis = 0;
  int64_t new_axis = 0;
  int64_t shrink = 0;
};

Value strided_slice(const Value& x, const Value& begin, const Value& end, const Value& strides,
                    const SliceMasks& masks);
/// `rows` is [rank, 2]: the amounts before and after each axis.
Value pad_by_rows(const Value& x, const Value& rows, const Value& fill = {}, const std::string& mode = "constant");
/// Sizes are int64 in a graph but int32 in TensorFlow, so where the two types meet this widens the narrower.
std::vector<Value> widen_integers(std::vector<Value> values);
/// Joins tensors on a new axis.
Value stack(const std::vector<Value>& parts, int64_t axis);
/// The `pads` with which ConvTranspose undoes a convolution from `output` to `input` that has SAME or VALID padding.
Ints transposed_pads(const Shape& input, const Shape& output, const Shape& kernel, const Ints& strides, bool same);

}  // namespace ingot
