// Constants, shapes, and the operators that rearrange or pick elements.
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

Items lower_constant(Call& call) {
  Graph graph = call.graph();
  if (call.has("value_float")) return {graph.constant(Tensor::scalar(static_cast<float>(call.real("value_float"))))};
  if (call.has("value_int")) return {graph.constant(Tensor::scalar(call.integer("value_int")))};
  if (call.has("value_ints")) return {graph.constant(ints_tensor(call.integers("value_ints")))};
  if (call.has("value_floats")) {
    const std::vector<float> values = call.reals("value_floats");
    return {graph.constant(Tensor::of({std::ssize(values)}, values))};
  }
  INGOT_CHECK(!call.has("value_string") && !call.has("value_strings"), unsupported, "strings are unsupported");
  const TypedTensor value = call.tensor(call.has("sparse_value") ? "sparse_value" : "value");
  return {{graph.constant(value.tensor), value.type}};
}

Items lower_constant_of_shape(Call& call) {
  const TypedTensor value = call.has("value") ? call.tensor("value") : TypedTensor{Tensor::scalar(0.0F)};
  return {{expand_to(call.graph().constant(value.tensor.reshaped({})), {call.input()}), value.type}};
}

Value lower_shape(Call& call) {
  if (!call.has("start") && !call.has("end")) return add_op(Op::Shape, {call.input()});
  return sizes_in(call.input(), call.integer("start", 0), call.integer("end", kToEnd));
}

Value lower_range(Call& call) {
  call.ignore({"stash_type"});  // No element is computed from another.
  return add_op(Op::Range, call.inputs());
}

Value lower_flatten(Call& call) {
  const Value x = call.input();
  const int64_t axis = call.integer("axis", 1);
  if (x.has_shape() && axis != rank_of(x)) normalize_axis(axis, rank_of(x));
  if (axis == 1) return flatten(x);
  return reshape_to(x, {count_in(x, 0, axis), count_in(x, axis)});
}

Value lower_squeeze(Call& call) {
  const Value axes = call.list(1, "axes");
  return add_op(Op::Squeeze, {call.input(), call.opset() < 13 && !has_elements(axes) ? Value() : axes});
}

Value lower_slice(Call& call) {
  return add_op(Op::Slice,
                {call.input(), call.list(1, "starts"), call.list(2, "ends"), call.list(3, "axes"), call.optional(4)});
}

Items lower_split(Call& call) {
  const Value x = call.input();
  const int64_t axis = call.integer("axis", 0);
  const auto count = static_cast<int64_t>(call.output_count());
  INGOT_CHECK(call.integer("num_outputs", count) == count, invalid_model, "num_outputs is not the number of outputs");
  const Value sizes = call.list(1, "split");
  const Value whole = size_at(x, axis);
  const bool even = !has_elements(sizes);
  INGOT_CHECK(
      even || !sizes.constant() || !whole.constant() ||
          (sizes.constant().size() == count && scalar_value(add_op(Op::Reduce, {sizes})) == scalar_value(whole)),
      invalid_model, "the sizes of its {} parts do not add up to axis {} of {}", count, axis, to_string(x.shape()));
  const Value share = even ? (whole + index_like(x, count - 1)) / index_like(x, count) : Value();
  const Values parts =
      split_axis(x, axis, count, [&](int64_t i) { return even ? share : gather(sizes, ints_like(x, {i})); });
  return {parts.begin(), parts.end()};
}

Value lower_tile(Call& call) {
  const Value counts = call.input(1);
  Value x = call.input();
  if (has_static_shape(counts)) x = with_rank(x, convert<int>(static_cast<double>(element_count(counts.shape()))));
  for (int axis = rank_of(x) - 1; axis >= 0; --axis) {
    x = repeat(x, axis, gather(counts, ints_like(x, {axis})));
  }
  return x;
}

Value lower_pad(Call& call) {
  const Value x = call.input();
  Value pads = call.list(1, "pads");
  Value fill = call.has("value") ? scalar_like(x, call.real("value")) : call.optional(2);
  if (!has_elements(fill)) fill = {};
  if (const Value axes = call.optional(3)) {
    const Value none = call.graph().constant(Tensor(DType::int64, {2, rank_of(x)}));
    const Value places = stack({as_vector(axes), as_vector(axes)}, 0);
    pads = as_vector(add_op(Op::ScatterElements, {none, places, reshape(pads, {2, -1})}, {{attr::axis, 1}}));
  }
  return add_op(Op::Pad, {x, pads, fill}, {{attr::mode, call.text("mode", "constant")}});
}

Value lower_center_crop_pad(Call& call) {
  const Value x = call.input();
  const Value axes = ints_like(x, call.has("axes") ? call.integers("axes") : axes_from(x, 0));
  const Value growth =
      add_op(Op::ScatterElements, {shape_of(x), axes, as_type(call.input(1), DType::int64)}) - shape_of(x);
  return add_op(Op::Pad, {x, concat({growth / 2, growth - growth / 2}, 0)});
}

template <Value (*kMove)(const Value&, int64_t, bool)>
Value move_blocks(Call& call) {
  return kMove(call.input(), call.integer("blocksize"), call.choice("mode", {"DCR", "CRD"}) == "DCR");
}

/// For each element of the last two axes, how far it is above the main diagonal.
Value diagonal_offsets(const Value& x) {
  return indices_below(size_at(x, -1)) - unsqueeze(indices_below(size_at(x, -2)), {1});
}

Value lower_trilu(Call& call) {
  const Value x = call.input();
  const Value k = call.optional(1) ? as_scalar(call.input(1)) : index_like(x, 0);
  return keep_where(call.flag("upper", true) ? at_most(k, diagonal_offsets(x)) : at_most(diagonal_offsets(x), k), x);
}

Items lower_eye_like(Call& call) {
  const Value x = with_rank(call.input(), 2);
  return {convert_to(equal(diagonal_offsets(x), index_like(x, call.integer("k", 0))),
                     call.has("dtype") ? element_type(call.integer("dtype")) : call.input_type(0))};
}

Items lower_one_hot(Call& call) {
  const int64_t axis = call.integer("axis", -1);
  const Value depth = as_scalar(as_type(call.input(1), DType::int64));
  Value indices = unsqueeze(as_type(call.input(0), DType::int64), {axis});
  if (call.opset() >= 11) indices = where(with_scalar(Op::Less, indices, 0), indices + depth, indices);
  const Value classes = axis == -1 ? indices_below(depth) : along_axis(indices_below(depth), indices, axis);
  const Value values = call.input(2);
  return {{where(equal(indices, classes), entry_at(values, 0, 1), entry_at(values, 0, 0)), call.item(2).type}};
}

Value lower_compress(Call& call) {
  const Value kept = entry_at(add_op(Op::NonZero, {as_vector(call.input(1))}), 0, 0);
  return gather(call.has("axis") ? call.input() : as_vector(call.input()), kept, call.integer("axis", 0));
}

Value lower_reverse_sequence(Call& call) {
  const Value x = call.input();
  const int64_t time = call.integer("time_axis", 0);
  const Value steps = along_axis(indices_below(size_at(x, time)), x, time);
  const Value lengths = along_axis(call.input(1), x, call.integer("batch_axis", 1));
  const Value sources = where(less(steps, lengths), lengths - 1 - steps, steps);
  return add_op(Op::GatherElements, {x, expand_to(sources, {shape_of(x)})}, {{attr::axis, time}});
}

Value scatter(Call& call, Op op, Attributes attributes) {
  const std::string reduction = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction != "mean") return add_op(op, call.inputs(), attributes.set(attr::reduction, reduction));
  const DType dtype = call.input().dtype();
  const auto sum = [&](const auto& term) {
    return add_op(op, {term(call.input(0)), call.input(1), term(call.input(2))},
                  attributes.set(attr::reduction, "add"));
  };
  const Value total = sum([&](const Value& x) { return is_float(dtype) ? x : as_type(x, DType::int64); });
  const Value count = sum([&](const Value& x) { return expand_to(scalar_like(total, 1), {shape_of(x)}); });
  return is_float(dtype) ? total / count : as_type((total - add_op(Op::Mod, {total, count})) / count, dtype);
}

Value lower_scatter_elements(Call& call) {
  return scatter(call, Op::ScatterElements, {{attr::axis, call.integer("axis", 0)}});
}

Value lower_tensor_scatter(Call& call) {
  const Value cache = call.input(0);
  const Value update = call.input(1);
  const int64_t axis = call.integer("axis", -2);
  Value places = along_axis(indices_below(size_at(update, axis)), update, axis);
  if (call.optional(2)) places = places + along_axis(call.input(2), update, 0);
  if (call.choice("mode", {"linear", "circular"}) == "circular")
    places = add_op(Op::Mod, {places, size_at(cache, axis)});
  return add_op(Op::ScatterElements, {cache, expand_to(places, {shape_of(update)}), update}, {{attr::axis, axis}});
}

}  // namespace

Rules shape_rules() {
  return {
      {"Constant", lower_constant},
      {"ConstantOfShape", lower_constant_of_shape},
      {"Shape", lower_shape},
      {"Size", [](Call& c) { return as_scalar(count_in(c.input(), 0)); }},
      {"Range", lower_range},
      {"Reshape",
       [](Call& c) {
         return add_op(Op::Reshape, {c.input(), c.list(1, "shape")}, {{attr::allow_zero, c.integer("allowzero", 0)}});
       }},
      {"Flatten", lower_flatten},
      {"Squeeze", lower_squeeze},
      {"Unsqueeze",
       [](Call& c) {
         return add_op(Op::Unsqueeze, {c.input(), c.list(1, "axes")});
       }},
      {"Transpose", [](Call& c) { return transpose(c.input(), c.integers("perm")); }},
      {"Expand", [](Call& c) { return expand_to(c.input(0), {c.input(1)}); }},
      {"Concat", [](Call& c) { return concat(c.inputs(), c.integer("axis", 1)); }},
      {"Slice", lower_slice},
      {"Split", lower_split},
      {"Tile", lower_tile},
      {"Pad", lower_pad},
      {"CenterCropPad", lower_center_crop_pad},
      {"DepthToSpace", move_blocks<depth_to_space>},
      {"SpaceToDepth", move_blocks<space_to_depth>},
      {"Trilu", lower_trilu},
      {"EyeLike", lower_eye_like},
      {"OneHot", lower_one_hot},
      {"NonZero", [](Call& c) { return add_op(Op::NonZero, {c.input()}); }},
      {"Compress", lower_compress},
      {"ReverseSequence", lower_reverse_sequence},
      {"Gather", [](Call& c) { return gather(c.input(0), c.input(1), c.integer("axis", 0)); }},
      {"GatherElements",
       [](Call& c) {
         return add_op(Op::GatherElements, c.inputs(), {{attr::axis, c.integer("axis", 0)}});
       }},
      {"GatherND",
       [](Call& c) {
         return add_op(Op::GatherND, c.inputs(), {{attr::batch_axes, c.integer("batch_dims", 0)}});
       }},
      {"Scatter", lower_scatter_elements},
      {"ScatterElements", lower_scatter_elements},
      {"ScatterND", [](Call& c) { return scatter(c, Op::ScatterND, {}); }},
      {"TensorScatter", lower_tensor_scatter},
      {"ai.onnx.ml.ArrayFeatureExtractor",
       [](Call& c) {
         return gather(rank_of(c.input()) == 1 ? unsqueeze(c.input(), {0}) : c.input(), as_vector(c.input(1)), -1);
       }},
  };
}

}  // namespace ingot::onnx
