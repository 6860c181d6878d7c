// Layers that move and select elements.
#include "base/error.h"
#include "import/openvino/layer.h"

namespace ingot::openvino {
namespace {

/// An axis that is named but is not of size 1 stays.
Value squeezed(Layer& layer) {
  layer.ignore({"allow_axis_skip"});
  const Value x = layer.input();
  Ints axes = layer.optional(1) ? layer.constants(1) : Ints();
  if (axes.empty()) return squeeze_axes(x, {});
  if (x.has_shape())
    std::erase_if(axes,
                  [&](int64_t axis) { return rank_of(x) == 0 || x.shape()[normalize_axis(axis, rank_of(x))] > 1; });
  return axes.empty() ? x : squeeze(x, axes);
}

Values split_evenly(Layer& layer) {
  const int64_t count = layer.integer("num_splits");
  INGOT_CHECK(count > 0 && count == static_cast<int64_t>(layer.output_count()), invalid_model,
              "num_splits is not the number of outputs");
  const Value size = size_at(layer.input(), layer.axis(1)) / static_cast<double>(count);
  return split_axis(layer.input(), layer.axis(1), count, [&](int64_t) { return Value(size); });
}

/// A length of -1 takes what is left.
Values split_unevenly(Layer& layer) {
  const Value lengths = layer.sizes(2);
  const Value left = size_at(layer.input(), layer.axis(1)) - reduce(lengths, Reduction::sum, {0}, true) - 1;
  return split_axis(layer.input(), layer.axis(1), static_cast<int64_t>(layer.output_count()), [&](int64_t i) {
    const Value length = slice(lengths, 0, i, i + 1);
    return length.constant() ? (scalar_value(length) == -1.0 ? left : length)
                             : where(with_scalar(Op::Equal, length, -1), left, length);
  });
}

Value sliced_with_masks(Layer& layer) {
  const auto mask = [&](const char* name) {
    int64_t bits = 0;
    const Ints flags = layer.integers(name);
    for (size_t i = 0; i < std::min<size_t>(flags.size(), 32); ++i) bits |= int64_t{flags[i] != 0} << i;
    return bits;
  };
  const SliceMasks masks{mask("begin_mask"), mask("end_mask"), mask("ellipsis_mask"), mask("new_axis_mask"),
                         mask("shrink_axis_mask")};
  const Value begin = layer.sizes(1);
  const Value end = layer.sizes(2);
  const Value strides = layer.optional(3) ? layer.sizes(3) : expand_to(scalar_like(begin, 1), {shape_of(begin)});
  if ((begin.constant() && end.constant()) || masks.ellipsis || masks.new_axis || masks.shrink)
    return strided_slice(layer.input(), begin, end, strides, masks);
  Values starts;
  Values stops;
  for (const int64_t step : constant_ints(strides, "the strides")) {
    const int64_t i = std::min<int64_t>(std::ssize(starts), 62);
    const int64_t far_end = step > 0 ? kToEnd : -kToEnd;
    starts.push_back(masks.begin >> i & 1 ? ints_like(begin, {-far_end}) : slice(begin, 0, i, i + 1));
    stops.push_back(masks.end >> i & 1 ? ints_like(begin, {far_end}) : slice(end, 0, i, i + 1));
  }
  return add_op(Op::Slice, {layer.input(), concat(starts, 0), concat(stops, 0), {}, strides});
}

Value sliced(Layer& layer) {
  return add_op(Op::Slice, {layer.input(), layer.sizes(1), layer.sizes(2), layer.optional(4) ? layer.sizes(4) : Value(),
                            layer.sizes(3)});
}

Value gathered(Layer& layer) {
  const int64_t batch_axes = layer.integer("batch_dims");
  if (batch_axes == 0) return gather(layer.input(0), layer.input(1), layer.axis(2));
  INGOT_CHECK(batch_axes == layer.axis(2), unsupported, "batch_dims is supported only if the axis follows them");
  return add_op(Op::GatherND, {layer.input(0), unsqueeze(layer.input(1), {-1})}, {{attr::batch_axes, batch_axes}});
}

Value gathered_at_tuples(Layer& layer) {
  const int64_t batch_axes = layer.integer("batch_dims");
  INGOT_CHECK(layer.opset() >= 8 || batch_axes < 2, unsupported, "batch_dims above 1 needs opset 8");
  return add_op(Op::GatherND, {layer.input(0), layer.input(1)}, {{attr::batch_axes, batch_axes}});
}

Value scattered_elements(Layer& layer) {
  layer.expect("reduction", {"none", "sum", "min", "max"});
  const std::string kind = layer.text("reduction", "none");
  INGOT_CHECK(layer.flag("use_init_val", true) || kind == "none", unsupported, "use_init_val must be true");
  return add_op(Op::ScatterElements, {layer.input(0), layer.input(1), layer.input(2)},
                {{attr::axis, layer.axis(3)}, {attr::reduction, kind == "sum" ? "add" : kind}});
}

Value broadcast_layer(Layer& layer) {
  if (layer.text("mode", "numpy") != "explicit") return expand_to(layer.input(), {layer.sizes(1)});
  const Ints mapped = layer.constants(2);
  Ints added = axis_range(0, constant_ints(shape_of(layer.sizes(1)), "the number of axes")[0]);
  std::erase_if(added, [&](int64_t axis) { return std::ranges::count(mapped, axis) > 0; });
  return expand_to(added.empty() ? layer.input() : unsqueeze(layer.input(), added), {layer.sizes(1)});
}

Value tiled(Layer& layer) {
  const Value counts = layer.sizes(1);
  const int64_t count = constant_ints(shape_of(counts), "the number of repeats")[0];
  Value x = layer.input();
  while (rank_of(x) < count) x = unsqueeze(x, {0});
  for (int64_t i = 0; i < count; ++i)
    x = repeat(x, static_cast<int>(rank_of(x) - count + i), slice(counts, 0, i, i + 1));
  return x;
}

Value padded(Layer& layer) {
  layer.expect("pad_mode", {"constant", "edge", "reflect"});
  const std::string mode = layer.text("pad_mode", "constant");
  const Value fill = mode == "constant" && layer.optional(3) ? as_scalar(layer.input(3)) : Value();
  return add_op(Op::Pad, {layer.input(), concat({layer.sizes(1), layer.sizes(2)}, 0), fill}, {{attr::mode, mode}});
}

Value roll(Layer& layer) {
  const Ints shifts = layer.constants(1);
  const Ints axes = layer.constants(2);
  INGOT_CHECK(shifts.size() == 1 || shifts.size() == axes.size(), invalid_model, "needs a shift for each axis");
  Value x = layer.input();
  for (size_t i = 0; i < axes.size(); ++i) x = rolled(x, axes[i], shifts[i % shifts.size()]);
  return x;
}

Value range(Layer& layer) {
  const std::string stated = layer.text("output_type");
  const DType dtype = stated.empty() ? layer.input().dtype() : working_type(stored_type(stated));
  return add_op(Op::Range,
                {as_type(layer.input(0), dtype), as_type(layer.input(1), dtype), as_type(layer.input(2), dtype)});
}

Values best_entries(Layer& layer) {
  layer.ignore({"index_element_type", "stable"});
  layer.expect("sort", {"value", "none"});
  const int64_t axis = layer.integer("axis");
  const Value count = minimum(layer.sizes(1), size_at(layer.input(), axis));
  return add_node(count.graph(), Op::TopK, {layer.input(), count},
                  {{attr::axis, axis}, {attr::largest, layer.text("mode") == "max"}});
}

Value shuffle_channels(Layer& layer) {
  const Value x = layer.input();
  const int axis = normalize_axis(layer.integer("axis", 1), rank_of(x));
  return merge_axes(move_axis(reshape_axes(x, axis, axis + 1, {layer.integer("group", 1), -1}), axis, axis + 1), axis,
                    axis + 2);
}

Value one_hot(Layer& layer) {
  layer.expect("negative_indices_mode", {"ignore_negative"});
  const Value hits = equal(unsqueeze(as_type(layer.input(), DType::int64), {-1}), indices_below(layer.sizes(1)));
  return move_axis(where(hits, layer.input(2), layer.input(3)), -1, layer.integer("axis"));
}

}  // namespace

Converters shape_layers() {
  return {
      {"Reshape",
       [](Layer& l) {
         return add_op(Op::Reshape, {l.input(), l.sizes(1)}, {{attr::allow_zero, !l.flag("special_zero")}});
       }},
      {"Squeeze", squeezed},
      {"Unsqueeze", [](Layer& l) { return unsqueeze(l.input(), l.constants(1)); }},
      {"Transpose", [](Layer& l) { return transpose(l.input(), l.constants(1)); }},
      {"Concat", [](Layer& l) { return concat(l.inputs(), l.integer("axis")); }},
      {"Split", split_evenly},
      {"VariadicSplit", split_unevenly},
      {"StridedSlice", sliced_with_masks},
      {"Slice", sliced},
      {"Gather", gathered},
      {"GatherElements",
       [](Layer& l) {
         return add_op(Op::GatherElements, {l.input(0), l.input(1)}, {{attr::axis, l.integer("axis")}});
       }},
      {"GatherND", gathered_at_tuples},
      {"ScatterUpdate",
       [](Layer& l) {
         return with_entries(l.input(0), l.axis(3), l.sizes(1),
                             rank_of(l.input(1)) == 0 ? unsqueeze(l.input(2), {l.axis(3)}) : l.input(2));
       }},
      {"ScatterNDUpdate",
       [](Layer& l) {
         l.expect("reduction", {"none"});
         return add_op(Op::ScatterND, {l.input(0), l.input(1), l.input(2)});
       }},
      {"ScatterElementsUpdate", scattered_elements},
      {"Broadcast", broadcast_layer},
      {"Tile", tiled},
      {"Pad", padded},
      {"Roll", roll},
      {"Range", range},
      {"ShapeOf",
       [](Layer& l) {
         l.ignore({"output_type"});
         return shape_of(l.input());
       }},
      {"NonZero",
       [](Layer& l) {
         l.ignore({"output_type"});
         return add_op(Op::NonZero, {l.input()});
       }},
      {"TopK", best_entries},
      {"OneHot", one_hot},
      {"ShuffleChannels", shuffle_channels},
      {"DepthToSpace",
       [](Layer& l) {
         return depth_to_space(l.input(), l.integer("block_size", 1), l.text("mode") == "blocks_first");
       }},
      {"SpaceToDepth",
       [](Layer& l) {
         return space_to_depth(l.input(), l.integer("block_size", 1), l.text("mode") == "blocks_first");
       }},
  };
}

}  // namespace ingot::openvino
