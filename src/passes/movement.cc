// Rules for operators that only move elements.
#include <algorithm>
#include <limits>

#include "base/shape.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace ingot {
namespace {

bool is_reshaping(const Node& node) {
  return node && (op_of(node) == Op::Reshape || op_of(node) == Op::Squeeze || op_of(node) == Op::Unsqueeze);
}

/// Whether the element count settles the whole shape.
bool follows_from_count(const Value& value) {
  return value.has_shape() && std::ranges::count(value.shape(), kFree) <= 1 &&
         std::ranges::count(value.shape(), 0) == 0;
}

bool slices_everything(const Node& node) {
  const std::vector<Value> inputs = node.inputs();
  const Value& x = inputs[0];
  if (!x.has_shape() || (node.input(4) && !is_filled_with(node.input(4), 1))) return false;
  if (!std::all_of(inputs.begin() + 1, inputs.end(), [](const Value& input) { return !input || input.constant(); })) {
    return false;
  }
  if (!is_filled_with(inputs[1], 0)) return false;
  const Ints ends = to_ints(inputs[2].constant());
  const Ints axes = node.input(3) ? to_ints(inputs[3].constant()) : Ints();
  for (int64_t i = 0; i < std::ssize(ends); ++i) {
    const int64_t size = x.shape()[normalize_axis(axes.empty() ? i : axes[i], rank_of(x.shape()))];
    if (ends[i] < (size == kFree ? std::numeric_limits<int64_t>::max() : size)) return false;
  }
  return true;
}

bool moves_nothing(const Node& node) {
  const Op op = op_of(node);
  if (op == Op::Identity) return true;
  if (op == Op::Concat) return node.inputs().size() == 1;
  if (op == Op::Pad) return is_filled_with(node.input(1), 0);
  if (op == Op::Slice) return slices_everything(node);
  if (op == Op::Transpose) return node.input(0).has_shape() && std::ranges::is_sorted(permutation_of(node));
  if (op == Op::Expand) return node.input(1).constant() && absorbs(node.input(0), to_ints(node.input(1).constant()));
  return is_reshaping(node) && follows_from_count(node.output()) && type_of(node.input(0)) == type_of(node.output());
}

/// The axis of `x` whose size `part` of a Reshape's target holds, or -1.
int64_t size_read_from(const Value& part, const Value& x) {
  const Node wrapped = is_reshaping(part.producer()) ? part.producer() : Node();
  const Node pick = made_by(wrapped ? wrapped.input(0) : part, Op::Gather);
  const Node sizes = pick ? made_by(pick.input(0), Op::Shape) : Node();
  const std::optional<double> axis = sizes && sizes.input(0) == x ? scalar_value(pick.input(1)) : std::nullopt;
  return axis && *axis >= 0 ? static_cast<int64_t>(*axis) : -1;
}

}  // namespace

Value reshape_by_own_sizes(const Node& node) {
  const Node parts = op_of(node) == Op::Reshape ? made_by(node.input(1), Op::Concat) : Node();
  if (!parts) return {};
  Ints target;
  for (const Value& part : parts.inputs()) {
    if (part.constant() && part.constant().size() <= 1) {
      for (const int64_t size : to_ints(part.constant())) {
        if (size == 0) return {};
        target.push_back(size);
      }
    } else if (size_read_from(part, node.input(0)) == std::ssize(target)) {
      target.push_back(0);
    } else {
      return {};
    }
  }
  return add_op(Op::Reshape, {node.input(0), ints_like(node.input(0), target)});
}

Value drop_idle_movement(const Node& node) { return moves_nothing(node) ? node.input(0) : Value(); }

Value merge_transposes(const Node& node) {
  const Node inner = op_of(node) == Op::Transpose ? made_by(node.input(0), Op::Transpose) : Node();
  if (!inner || !inner.input(0).has_shape()) return {};
  return add_op(Op::Transpose, {inner.input(0)},
                {{attr::permutation, permuted(permutation_of(inner), permutation_of(node))}});
}

Value merge_reshapes(const Node& node) {
  if (!is_reshaping(node) || !is_reshaping(node.input(0).producer())) return {};
  const Value x = node.input(0).producer().input(0);
  if (!follows_from_count(x) || !follows_from_count(node.output())) return {};
  static_assert(kFree == -1, "Reshape works out the size that is given as -1");
  return add_op(Op::Reshape, {x, ints_like(x, node.output().shape())});
}

Value fold_pad_into_conv(const Node& node) {
  if (op_of(node) != Op::Conv || !node.input(0).has_shape()) return {};
  if (attr::auto_pad(node) != "explicit" || attr::channels_last(node)) return {};
  // Models that keep channels last pad before they transpose.
  const Node transpose = made_by(node.input(0), Op::Transpose);
  const Node pad = made_by((transpose ? transpose : node).input(0), Op::Pad);
  if (!pad || attr::mode(pad) != "constant" || !pad.input(1).constant()) return {};
  if (pad.input(2) && !is_filled_with(pad.input(2), 0)) return {};

  const int rank = rank_of(node.input(0).shape());
  const int spatial = rank - 2;
  const Ints extra = to_ints(pad.input(1).constant());
  Ints pads = attr::pads(node);
  pads.resize(2 * static_cast<size_t>(spatial));
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t source = transpose ? permutation_of(transpose)[axis] : axis;
    for (const int side : {0, 1}) {
      const int64_t amount = extra[side * rank + source];
      if (amount < 0 || (axis < 2 && amount != 0)) return {};
      if (axis >= 2) pads[side * spatial + axis - 2] = checked_add(pads[side * spatial + axis - 2], amount);
    }
  }
  std::vector<Value> inputs = node.inputs();
  inputs[0] = transpose ? add_op(Op::Transpose, {pad.input(0)}, transpose.attributes()) : pad.input(0);
  return add_op(Op::Conv, inputs, Attributes(node.attributes()).set(attr::pads, pads));
}

}  // namespace ingot
