// Questions that rewrites ask about a value and what computes it.
#pragma once

#include <optional>
#include <string_view>

#include "graph/graph.h"

namespace ingot {

/// The node that computes `value` if it is an `op`; else no node. `value` may be empty.
Node made_by(const Value& value, Op op);

/// The number in a constant of one element.
std::optional<double> scalar_value(const Value& value);
/// Whether `value` is a constant whose every element is `number`.
bool is_filled_with(const Value& value, double number);
/// Whether a tensor's bytes repeat after each `period` elements.
bool repeats_every(const Tensor& tensor, int64_t period);
/// Whether broadcasting `x` against a tensor of shape `other` is sure to leave the shape of `x` as it is.
bool absorbs(const Value& x, const Shape& other);

/// The operands of a binary node of which one is a constant that does not widen the other.
struct WithConstant {
  Value x;
  Value constant;
  bool constant_first = false;
};
std::optional<WithConstant> split_constant(const Node& node);

/// A Transpose's permutation, written out. The rank of its input must be known.
Ints permutation_of(const Node& transpose);
/// [channels, 1, ...], which broadcasts along axis 1 of a tensor of rank `rank`.
Shape channel_shape(int64_t channels, int rank);

}  // namespace ingot
