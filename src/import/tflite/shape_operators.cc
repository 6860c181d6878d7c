#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/shape.h"
#include "import/common/algebra.h"
#include "import/common/lowering.h"
#include "import/tflite/operator.h"
#include "ingot/ops.h"

namespace ingot::tflite {
namespace {

void reshaped(const Operator& op) {
  const Value x = op.passed_on();
  const bool has_sizes = op.has(1) && op.tensors.declared(op.number(1)).shape.size() == 1;
  Ints listed = op.options.integers(0);
  if (listed == Ints{0}) listed.clear();  // how old converters write a scalar's shape
  Value sizes = has_sizes ? op.sizes(1) : ints_like(x, listed);
  if (sizes.constant() && sizes.constant().size() > 0) {
    // Converters write the batch size into the target. Where the caller has changed it, the target follows.
    // But a file that itself leaves the first size free means what it says: the -1 takes up the change.
    Ints target = to_ints(sizes.constant());
    const Shape declared = op.tensors.declared(op.number(0)).shape;
    const bool follows = op.tensors.batch_is_replaced() || std::ranges::count(target, -1) == 0;
    if (follows && !declared.empty() && rank_of(x) > 0 && target[0] == declared[0]) target[0] = 0;
    sizes = ints_like(x, target);
  }
  op.give(add_op(Op::Reshape, {x, sizes}));
}

void padded(const Operator& op) {
  op.give(pad_by_rows(op.passed_on(), op.sizes(1), op.has(2) ? reshape(op.passed_on(2), {}) : Value()));
}

void mirror_padded(const Operator& op) {
  const bool repeats_edge = op.options.byte(0) != 0;
  const Value rows = op.sizes(1);
  INGOT_CHECK(
      !repeats_edge || std::ranges::all_of(constant_ints(rows, "the padding"), [](int64_t n) { return n <= 1; }),
      unsupported, "symmetric padding is supported up to 1");
  op.give(pad_by_rows(op.passed_on(), rows, {}, repeats_edge ? "edge" : "reflect"));
}

void sliced(const Operator& op) {
  const Value x = op.passed_on();
  const Ints starts = constant_ints(op.sizes(1), "the slice's begin");
  Ints stops = constant_ints(op.sizes(2), "the slice's size");
  INGOT_CHECK(starts.size() == stops.size(), invalid_model, "begin and size differ in length");
  for (size_t i = 0; i < stops.size(); ++i) {
    stops[i] = stops[i] == -1 ? std::numeric_limits<int64_t>::max() : checked_add(starts[i], stops[i]);
  }
  op.give(add_op(Op::Slice, {x, ints_like(x, starts), ints_like(x, stops)}));
}

void sliced_with_strides(const Operator& op) {
  enum : uint8_t { begin, end, ellipsis, new_axis, shrink, ends_are_lengths };
  const Table& masks = op.options;
  const Value stops = masks.byte(ends_are_lengths) ? op.sizes(1) + op.sizes(2) : op.sizes(2);
  op.give(strided_slice(op.passed_on(), op.sizes(1), stops, op.sizes(3),
                        {masks.integer(begin), masks.integer(end), masks.integer(ellipsis), masks.integer(new_axis),
                         masks.integer(shrink)}));
}

/// One part per output. Without `lengths` they are equal; a length of -1 takes what is left.
std::vector<Value> cut(const Operator& op, const Value& x, int64_t axis, Ints lengths = {}) {
  const int64_t size = x.shape()[normalize_axis(axis, rank_of(x))];
  INGOT_CHECK(size != kFree, unsupported, "cannot split an axis of free size");
  if (lengths.empty()) lengths.assign(op.outputs.size(), size / std::ssize(op.outputs));
  int64_t left = size;
  for (const int64_t length : lengths) left -= std::clamp<int64_t>(length, 0, size + 1);
  if (const auto open = std::ranges::find(lengths, -1); open != lengths.end()) *open = std::exchange(left, 0);
  INGOT_CHECK(left == 0 && std::ranges::min(lengths) >= 0, invalid_model, "cannot split {} into {}", size,
              to_string(lengths));
  std::vector<Value> parts;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    parts.push_back(slice(x, axis, start, start + length));
    start += length;
  }
  return parts;
}

void unpacked(const Operator& op) {
  const int64_t axis = op.options.integer(1);
  std::vector<Value> parts = cut(op, op.passed_on(), axis);
  for (Value& part : parts) part = squeeze(part, {axis});
  op.give(parts);
}

void gathered(const Operator& op) {
  INGOT_CHECK(op.options.integer(1) == 0, unsupported, "batch_dims is not supported");
  op.give(gather(op.passed_on(), op.tensors.stored(op.number(1)), op.options.integer(0)));
}

void tiled(const Operator& op) {
  Value x = op.passed_on();
  const Ints repeats = constant_ints(op.sizes(1), "the number of repeats");
  INGOT_CHECK(std::ssize(repeats) == rank_of(x), invalid_model, "needs a number of repeats for each axis");
  for (int axis = 0; axis < rank_of(x); ++axis) x = repeat(x, axis, ints_like(x, {repeats[axis]}));
  op.give(x);
}

template <bool kToSpace>
void move_blocks(const Operator& op) {
  const int64_t block = op.options.integer(0);
  const Value x = op.passed_on();
  INGOT_CHECK(block > 0 && rank_of(x) == 4, invalid_model, "needs a picture and a positive block size");
  const auto side = [&](int axis) {
    const Value size = sizes_of(x, axis, axis + 1);
    return kToSpace ? size : size / static_cast<double>(block);
  };
  const Value batch = sizes_of(x, 0, 1);
  const Value edge = ints_like(x, {block});
  const Value depth = ints_like(x, {kToSpace ? x.shape()[3] / (block * block) : x.shape()[3]});
  std::vector split = {batch, side(1), edge, side(2), edge, depth};
  if (kToSpace) std::swap(split[2], split[3]);
  const Value moved = transpose(add_op(Op::Reshape, {x, concat(split, 0)}), {0, 1, 3, 2, 4, 5});
  op.give(kToSpace ? merge_axes(merge_axes(moved, 3, 5), 1, 3) : merge_axes(moved, 3, 6));
}

/// The sides of a block, for the axes after the batch's.
Ints block_sides(const Operator& op, const Value& x) {
  Ints sides = constant_ints(op.sizes(1), "the block's shape");
  INGOT_CHECK(!sides.empty() && std::ssize(sides) == rank_of(x) - 2 && std::ranges::min(sides) > 0, invalid_model,
              "needs a positive side for each spatial axis");
  return sides;
}

/// Input 2 has a row for each spatial axis.
Value with_border(const Operator& op, const Value& x, double sign) {
  return pad_by_rows(x, pad(op.sizes(2) * sign, {1, 0}, {1, 0}));
}

void space_to_batch(const Operator& op) {
  Value x = with_border(op, op.passed_on(), 1);
  const Ints sides = block_sides(op, x);
  for (int axis = rank_of(sides); axis > 0; --axis)
    x = merge_axes(algebra::move_axis(reshape_axes(x, axis, axis + 1, {-1, sides[axis - 1]}), axis + 1, 0), 0, 2);
  op.give(x);
}

void batch_to_space(const Operator& op) {
  Value x = op.passed_on();
  const Ints sides = block_sides(op, x);
  for (int axis = 1; axis <= rank_of(sides); ++axis)
    x = merge_axes(algebra::move_axis(reshape_axes(x, 0, 1, {sides[axis - 1], -1}), 0, axis + 1), axis, axis + 2);
  op.give(with_border(op, x, -1));
}

template <int kLargest>
void extreme_index(const Operator& op) {
  op.give(add_op(Op::ArgMax, {op.input()}, {{attr::axis, op.axis(1)}, {attr::largest, kLargest}}));
}

}  // namespace

Converters shape_operators() {
  using Given = const Operator&;
  return {
      {"ARG_MAX", extreme_index<1>},
      {"ARG_MIN", extreme_index<0>},
      {"BATCH_TO_SPACE_ND", batch_to_space},
      {"BROADCAST_TO",
       [](Given op) {
         op.give(add_op(Op::Expand, {op.passed_on(), op.sizes(1)}));
       }},
      {"CONCATENATION", [](Given op) { op.give(op.activated(concat(op.all_inputs(), op.options.integer(0)), 1)); }},
      {"DEPTH_TO_SPACE", move_blocks<true>},
      {"EXPAND_DIMS", [](Given op) { op.give(unsqueeze(op.passed_on(), {op.axis(1)})); }},
      {"GATHER", gathered},
      {"GATHER_ND",
       [](Given op) {
         op.give(add_op(Op::GatherND, {op.passed_on(), op.sizes(1)}));
       }},
      {"MIRROR_PAD", mirror_padded},
      {"PACK", [](Given op) { op.give(stack(op.all_inputs(), op.options.integer(1))); }},
      {"PAD", padded},
      {"PADV2", padded},
      {"RESHAPE", reshaped},
      {"SHAPE", [](Given op) { op.give(add_op(Op::Shape, {op.tensors.stored(op.number(0))})); }},
      {"SLICE", sliced},
      {"SPACE_TO_BATCH_ND", space_to_batch},
      {"SPACE_TO_DEPTH", move_blocks<false>},
      {"SPLIT", [](Given op) { op.give(cut(op, op.passed_on(1), op.axis(0))); }},
      {"SPLIT_V",
       [](Given op) { op.give(cut(op, op.passed_on(), op.axis(2), constant_ints(op.sizes(1), "the lengths"))); }},
      {"SQUEEZE", [](Given op) { op.give(squeeze_axes(op.passed_on(), op.options.integers(0))); }},
      {"STRIDED_SLICE", sliced_with_strides},
      {"TILE", tiled},
      {"TOPK_V2",
       [](Given op) {
         const TopK best = top_k(op.passed_on(), op.axis(1));
         op.give({best.values, best.indices});
       }},
      {"TRANSPOSE",
       [](Given op) { op.give(transpose(op.passed_on(), constant_ints(op.sizes(1), "the permutation"))); }},
      {"UNPACK", unpacked},
  };
}

}  // namespace ingot::tflite
