// Whole layers that several formats have, in canonical operators.
#pragma once

#include "import/common/algebra.h"
#include "ops/loop_builder.h"

namespace ingot::algebra {

/// `x` as a constant if it is made of constants, however large, so that it is packed once for all plans.
Value folded(const Value& x);
/// Exporters make a zero state of the batch's size in many steps.
bool is_all_zeros(Value x);
Value einsum(std::string equation, const Values& operands);
/// `mode` is "nearest", "linear" or "cubic", perhaps after "bi".
Value grid_sample(const Value& pictures, const Value& grid, const std::string& mode, const std::string& padding,
                  bool aligned);
/// With `blocks_first`, a block's pixels are the outer part of the channel's number.
Value depth_to_space(const Value& pictures, int64_t side, bool blocks_first);
Value space_to_depth(const Value& pictures, int64_t side, bool blocks_first);
/// Moves entries towards the end of an axis, and round.
Value rolled(const Value& x, int64_t axis, int64_t shift);
/// `x` with `updates` in place of the entries of an axis that the vector `indices` lists.
Value with_entries(const Value& x, int64_t axis, const Value& indices, const Value& updates);
/// Pools the last axes to `sizes`, by the rule of PyTorch and OpenVINO.
Value adaptive_pool(const Value& x, const Ints& sizes, Reduction kind);
/// Without the scale and the bias.
Value group_norm(const Value& x, int64_t groups, double epsilon);
Value rms_norm(const Value& x, const Ints& axes, double epsilon);
/// Rounds down, for integers too.
Value floor_divide(const Value& a, const Value& b);
Value any_or_all(const Value& x, bool all, const Ints& axes, bool keep_axes);

/// [batch, steps, heads * width] as [batch, steps, heads, width].
Value split_heads(const Value& x, int64_t heads);
Value merge_heads(const Value& x);
/// Repeats each head of `x` until it has as many as `like`.
Value share_heads(const Value& x, const Value& like, int axis);
Value default_scale(const Value& queries);
/// Which of [queries, keys] lie on or below the diagonal, with the first query at key `offset`.
Value causal_mask(const Value& queries, const Value& keys, const Value& offset = {});
/// The last two axes are steps and width. A bool `mask` says what is seen, and any other is added to the scores. A
/// query that sees nothing gives zeros. `mask` and `scale` may be left out.
Value scaled_attention(const Value& queries, const Value& keys, const Value& values, const Value& mask,
                       const Value& scale);

/// The operands of Recurrent as most formats hold them. All but the weights may be left out.
struct RecurrentLayer {
  /// Recurrent's results for `x`, which is [steps, batch, inputs].
  Values add(const Value& x, const Attributes& attributes) const;

  Value input_weights;   ///< [directions, gates * width, inputs]
  Value hidden_weights;  ///< [directions, gates * width, width]
  Value bias;            ///< [directions, gates * width]
  Value hidden = {}, memory = {}, reset_bias = {}, peepholes = {}, lengths = {};
};

}  // namespace ingot::algebra
