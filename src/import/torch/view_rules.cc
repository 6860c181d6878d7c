// Operators whose results may share the memory of their first argument.
#include "import/torch/call.h"

namespace ingot::torch {
namespace {

Value itself(Call& call) { return call.self(); }

Value converted(Call& call) {
  call.ignore({"copy", "other"});
  return call.self();
}

Value dropout(Call& call) {
  INGOT_CHECK(call.real("p") == 0 || !call.flag("train"), unsupported,
              "it is in training mode; call eval() on the model");
  call.ignore({"train"});
  return call.self();
}

Value reshaped(Call& call) {
  const Values sizes = call.sizes(call.name_at(1));
  return sizes.empty() ? reshape(call.self(), {}) : reshape_to(call.self(), sizes);
}

Value flattened(Call& call) {
  const Value x = rank_of(call.self()) == 0 ? as_vector(call.self()) : call.self();
  const int first = normalize_axis(call.integer("start_dim", 0), rank_of(x));
  const int end = normalize_axis(call.integer("end_dim", -1), rank_of(x)) + 1;
  return reshape_to(x, {sizes_in(x, 0, first), count_in(x, first, end), sizes_in(x, end)});
}

Value unflattened(Call& call) {
  const Value x = call.self();
  const int axis = normalize_axis(call.integer("dim"), rank_of(x));
  return reshape_to(x, {sizes_in(x, 0, axis), concat(call.sizes("sizes"), 0), sizes_in(x, axis + 1)});
}

/// An axis that is not of size 1 stays. PyTorch never takes a free size to be 1.
Value squeezed(Call& call) {
  const Value x = call.self();
  Ints axes = call.has("dim") ? call.integers("dim") : axes_from(x, 0);
  std::erase_if(axes, [&](int64_t axis) { return rank_of(x) == 0 || !call.is_declared_one(call.first(), axis); });
  return axes.empty() ? x : squeeze(x, axes);
}

Value exchanged(const Value& x, int64_t a, int64_t b) {
  return rank_of(x) < 2
             ? x
             : permute(x, swapped_axes(rank_of(x), normalize_axis(a, rank_of(x)), normalize_axis(b, rank_of(x))));
}

Value permuted_axes(Call& call) {
  Ints order = call.integers("dims");
  for (int64_t& axis : order) axis = normalize_axis(axis, rank_of(call.self()));
  return order.empty() ? call.self() : transpose(call.self(), order);
}

Value expanded(Call& call) {
  call.ignore({"implicit"});
  Values sizes = call.sizes("size");
  for (Value& size : sizes) size = scalar_value(size) == -1.0 ? ints_like(size, {1}) : size;
  return sizes.empty() ? call.self() : expand_to(call.self(), sizes);
}

Value sliced(Call& call) {
  const Value x = call.self();
  return add_op(Op::Slice,
                {x, call.size("start", 0), call.size("end", kToEnd), call.size("dim", 0), call.size("step", 1)});
}

Value narrowed(Call& call) {
  const Value x = call.self();
  const int64_t axis = call.integer("dim");
  const Value given = call.size("start");
  const Value start = scalar_value(given).value_or(0) < 0 ? given + size_at(x, axis) : given;
  return slice_between(x, axis, start, start + call.size("length"));
}

Values split_by(Call& call, const std::function<Value(int64_t)>& size) {
  return split_axis(call.self(), call.integer("dim", 0), std::ssize(call.results()), size);
}

Values split(Call& call) {
  const Values sizes = call.is_list(call.name_at(1)) ? call.sizes(call.name_at(1))
                                                     : Values(call.results().size(), call.size("split_size"));
  INGOT_CHECK(sizes.size() == call.results().size(), invalid_model, "needs a size for each result");
  return split_by(call, [&](int64_t i) { return sizes[i]; });
}

Values chunk(Call& call) {
  const Value count = call.size("chunks");
  const Value size = (size_at(call.self(), call.integer("dim", 0)) + count - 1) / count;
  return split_by(call, [&](int64_t) { return Value(size); });
}

Values unbind(Call& call) {
  Values parts = split_by(call, [&](int64_t) { return ints_like(call.self(), {1}); });
  for (Value& part : parts) part = squeeze(part, {call.integer("dim", 0)});
  return parts;
}

/// The windows of an axis take its place, and the entries of each window form a last axis.
Value windows(Call& call) {
  const Value x = call.self();
  const int axis = normalize_axis(call.integer("dimension"), rank_of(x));
  return move_axis(gather(x, window_indices(size_at(x, axis), call.integer("size"), call.integer("step"), 1), axis),
                   axis + 1, -1);
}

}  // namespace

bool may_copy(const Rule& rule) {
  static const std::set<std::string_view> ops = {"contiguous", "to", "type_as", "reshape", "reshape_as", "flatten"};
  return ops.contains(rule.op);
}

Rules view_rules() {
  return {
      {"alias", itself},
      {"detach", itself},
      {"contiguous", itself},
      {"to", converted},
      {"type_as", converted},
      {"dropout", dropout},
      {"feature_dropout", dropout},
      {"view", reshaped},
      {"_unsafe_view", reshaped},
      {"reshape", reshaped},
      {"view_as", [](Call& c) { return reshape_to(c.self(), {shape_of(c.tensor("other"))}); }},
      {"reshape_as", [](Call& c) { return reshape_to(c.self(), {shape_of(c.tensor("other"))}); }},
      {"flatten", flattened},
      {"unflatten", unflattened},
      {"squeeze", squeezed},
      {"unsqueeze", [](Call& c) { return unsqueeze(c.self(), {c.integer("dim")}); }},
      {"permute", permuted_axes},
      {"transpose", [](Call& c) { return exchanged(c.self(), c.integer("dim0"), c.integer("dim1")); }},
      {"swapaxes", [](Call& c) { return exchanged(c.self(), c.integer("axis0"), c.integer("axis1")); }},
      {"t", [](Call& c) { return exchanged(c.self(), 0, 1); }},
      {"mT", [](Call& c) { return exchanged(c.self(), -1, -2); }},
      {"numpy_T", [](Call& c) { return transpose(c.self(), {}); }},
      {"movedim", [](Call& c) { return move_axis(c.self(), c.integer("source"), c.integer("destination")); }},
      {"expand", expanded},
      {"broadcast_to", expanded},
      {"expand_as", [](Call& c) { return expand_to(c.self(), {shape_of(c.tensor("other"))}); }},
      {"slice", sliced},
      {"narrow", narrowed},
      {"select", [](Call& c) { return gather(c.self(), as_scalar(c.size("index")), c.integer("dim")); }},
      {"split", split},
      {"split_with_sizes", split},
      {"chunk", chunk},
      {"unbind", unbind},
      {"unfold", windows},
  };
}

}  // namespace ingot::torch
