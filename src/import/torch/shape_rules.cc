// Operators that make, join, index and repeat tensors.
#include "import/torch/call.h"
#include "ingot/library.h"

namespace ingot::torch {
namespace {

/// Of the stated size, or else of the first argument's.
Value filled_with(Call& call, const Value& number) {
  if (!call.has("size")) return expand_to(number, {shape_of(call.self())});
  call.ignore({"self"});
  const Values sizes = call.sizes("size");
  return sizes.empty() ? number : expand_to(number, sizes);
}

template <int kNumber>
Value filled(Call& call) {
  return filled_with(call, call.graph().constant(Tensor::scalar(kNumber).cast(call.result_type())));
}

Value full(Call& call) { return filled_with(call, call.promoted(call.has("value") ? "value" : "fill_value")); }

Value range(Call& call) {
  const DType dtype = is_float(call.result_type()) ? DType::float64 : DType::int64;
  const Value end = call.operand("end", dtype);
  const auto number = [&](const char* name, double fallback) {
    return call.has(name) ? call.operand(name, dtype) : scalar_like(end, fallback);
  };
  return add_op(Op::Range, {number("start", 0), end, number("step", 1)});
}

Values promoted_parts(Call& call) {
  Values parts = call.tensors("tensors");
  for (Value& part : parts) part = as_type(part, call.result_type());
  return parts;
}

/// An empty vector may stand beside tensors of any shape.
Value joined(Call& call) {
  Values parts = promoted_parts(call);
  const auto is_empty = [](const Value& part) { return part.shape() == Shape{0}; };
  if (!std::ranges::all_of(parts, is_empty)) std::erase_if(parts, is_empty);
  return concat(parts, call.integer("dim", 0));
}

/// NumPy's advanced indexing: the axes that are indexed, in front, and the tuples of indices into them.
struct Indexing {
  Indexing(const Value& x, const Values& indices) {
    INGOT_CHECK(std::ssize(indices) <= rank_of(x), invalid_model, "there are too many indices");
    Value zeros;
    for (int axis = 0; axis < std::ssize(indices); ++axis) {
      if (!indices[axis]) continue;
      INGOT_CHECK(is_integer(indices[axis].dtype()) && indices[axis].dtype() != DType::uint8, unsupported,
                  "indexing by a mask is unsupported");
      order.push_back(axis);
      zeros = plus(as_type(indices[axis], DType::int64) * 0, zeros);
    }
    INGOT_CHECK(zeros, invalid_model, "there is no index");
    Values parts;
    for (const int64_t axis : order) parts.push_back(as_type(indices[axis], DType::int64) + zeros);
    tuples = stack(parts, -1);
    count = rank_of(order);
    place = order.back() - order[0] + 1 == count ? order[0] : 0;
    for (int axis = 0; axis < rank_of(x); ++axis) {
      if (axis >= std::ssize(indices) || !indices[axis]) order.push_back(axis);
    }
  }

  /// From what GatherND gives to PyTorch's result, which has the indices' axes where the indexed ones were.
  Ints result_order() const {
    const int64_t own = rank_of(tuples) - 1;
    Ints axes = axis_range(0, own + rank_of(order) - count);
    std::rotate(axes.begin(), axes.begin() + own, axes.begin() + own + place);
    return axes;
  }

  Ints order;
  Value tuples;
  int64_t count, place;
};

Value indexed(Call& call) {
  const Value x = call.self();
  const Values indices = call.tensors("indices");
  const Indexing by(x, indices);
  if (by.count == 1) return gather(x, indices[by.order[0]], by.order[0]);
  return permute(add_op(Op::GatherND, {permute(x, by.order), by.tuples}), by.result_order());
}

Value put_at_indices(Call& call) {
  const Indexing by(call.self(), call.tensors("indices"));
  const Value x = permute(call.self(), by.order);
  const Value shape = concat({sizes_in(by.tuples, 0, -1), sizes_in(x, by.count)}, 0);
  const Value values = expand_to(call.promoted("values"), {gather(shape, ints_like(x, by.result_order()))});
  const Value updated = add_op(Op::ScatterND, {x, by.tuples, permute(values, inverse_permutation(by.result_order()))},
                               {{attr::reduction, call.flag("accumulate") ? "add" : "none"}});
  return permute(updated, inverse_permutation(by.order));
}

Value put_in_slice(Call& call) {
  const Value x = call.self();
  const int64_t axis = call.integer("dim", 0);
  const Value entries = add_op(
      Op::Slice,
      {indices_below(size_at(x, axis)), call.size("start", 0), call.size("end", kToEnd), {}, call.size("step", 1)});
  return with_entries(x, axis, entries, call.promoted("src"));
}

Value put_in_entry(Call& call) {
  const int64_t axis = call.integer("dim");
  return with_entries(call.self(), axis, call.size("index"), unsqueeze(call.promoted("src"), {axis}));
}

template <bool kAdds>
Value scattered(Call& call) {
  const Value indices = call.tensor("index");
  const Value shape = shape_of(indices);
  const auto corner_of = [&](const Value& x) { return add_op(Op::Slice, {x, shape * 0, shape}); };
  const Value updates = call.has("value") ? expand_to(call.promoted("value"), {shape}) : corner_of(call.tensor("src"));
  return add_op(Op::ScatterElements, {call.self(), indices, updates},
                {{attr::axis, call.integer("dim")}, {attr::reduction, kAdds ? "add" : "none"}});
}

Value tiled(Call& call) {
  const Values counts = call.sizes(call.name_at(1));
  Value x = call.self();
  while (rank_of(x) < std::ssize(counts)) x = unsqueeze(x, {0});
  for (size_t i = 0; i < counts.size(); ++i) x = repeat(x, static_cast<int>(rank_of(x) - counts.size() + i), counts[i]);
  return x;
}

Value interleaved(Call& call) {
  call.ignore({"output_size"});
  INGOT_CHECK(!call.is_tensor("repeats") && call.has("self"), unsupported,
              "only one count for all entries is supported");
  const Value x = call.has("dim") ? call.self() : as_vector(call.self());
  return repeat(x, normalize_axis(call.integer("dim", 0), rank_of(x)), call.size("repeats"), true);
}

/// The amounts come in pairs, from the last axis back.
Value padded(Call& call, const std::string& usual_mode) {
  const Value x = call.self();
  const Values amounts = call.sizes(call.name_at(1));
  INGOT_CHECK(amounts.size() % 2 == 0 && std::ssize(amounts) <= int64_t{2} * rank_of(x), invalid_model,
              "needs a pair of amounts for each axis");
  Values pads(size_t{2} * rank_of(x), ints_like(x, {0}));
  for (size_t i = 0; i < amounts.size(); ++i) pads[(i % 2 + 1) * rank_of(x) - 1 - i / 2] = amounts[i];
  const std::string mode = call.text("mode", usual_mode.c_str());
  const Value fill = call.has("value") ? call.promoted("value") : Value();
  return add_op(Op::Pad, {x, concat(pads, 0), mode == "constant" ? fill : Value()},
                {{attr::mode, mode == "replicate"  ? "edge"
                              : mode == "circular" ? "wrap"
                                                   : mode}});
}

Value roll(Call& call) {
  const Ints shifts = call.integers("shifts");
  const Ints axes = call.integers("dims");
  Value x = call.self();
  if (axes.empty() && shifts.size() == 1) return reshape_to(rolled(as_vector(x), 0, shifts[0]), {shape_of(x)});
  INGOT_CHECK(shifts.size() == axes.size(), invalid_model, "needs a shift for each axis");
  for (size_t i = 0; i < axes.size(); ++i) x = rolled(x, axes[i], shifts[i]);
  return x;
}

Value flipped(Call& call) {
  Value x = call.self();
  for (const int64_t axis : call.integers("dims")) x = reversed(x, axis);
  return x;
}

template <bool kUpper>
Value triangle(Call& call) {
  const Value x = call.self();
  const Value column = indices_below(size_at(x, -1));
  const Value diagonal = unsqueeze(indices_below(size_at(x, -2)), {1}) + call.size("diagonal", 0);
  return keep_where(kUpper ? at_most(diagonal, column) : at_most(column, diagonal), x);
}

Values best_entries(Call& call) {
  call.ignore({"sorted"});
  return add_node(call.graph(), Op::TopK, {call.self(), call.size("k")},
                  {{attr::axis, call.integer("dim", -1)}, {attr::largest, call.flag("largest", true)}});
}

Values sorted(Call& call) {
  call.ignore({"stable"});
  const int64_t axis = call.integer("dim", -1);
  return add_node(call.graph(), Op::TopK, {call.self(), size_at(call.self(), axis)},
                  {{attr::axis, axis}, {attr::largest, call.flag("descending")}});
}

Values grids(Call& call) {
  Values parts = call.tensors("tensors");
  const bool swaps = call.text("indexing", "ij") == "xy" && parts.size() > 1;
  INGOT_CHECK(std::ssize(parts) <= limits().rank && std::ranges::all_of(parts, [](const Value& x) { return bool(x); }),
              invalid_model, "needs a vector for each axis");
  if (swaps) std::swap(parts[0], parts[1]);
  Values sizes;
  for (const Value& part : parts) sizes.push_back(count_in(part, 0));
  for (size_t i = 0; i < parts.size(); ++i) {
    Ints shape(parts.size(), 1);
    shape[i] = -1;
    parts[i] = expand_to(reshape(parts[i], shape), sizes);
  }
  if (swaps) std::swap(parts[0], parts[1]);
  return parts;
}

}  // namespace

Rules shape_rules() {
  return {
      {"sym_size", [](Call& c) { return size_at(c.self(), c.integer("dim")); }},
      {"sym_numel", [](Call& c) { return count_in(c.self(), 0); }},
      {"clone", [](Call& c) { return c.self(); }},
      {"_to_copy", [](Call& c) { return c.self(); }},
      {"lift_fresh_copy", [](Call& c) { return c.self(); }},
      {"copy", [](Call& c) { return expand_to(c.promoted("src"), {shape_of(c.self())}); }},
      {"scalar_tensor", [](Call& c) { return c.promoted("s"); }},
      {"zeros", filled<0>},
      {"zeros_like", filled<0>},
      {"new_zeros", filled<0>},
      {"zero", filled<0>},
      {"empty", filled<0>},
      {"empty_like", filled<0>},
      {"new_empty", filled<0>},
      {"ones", filled<1>},
      {"ones_like", filled<1>},
      {"new_ones", filled<1>},
      {"full", full},
      {"full_like", full},
      {"new_full", full},
      {"fill", full},
      {"arange", range},
      {"cat", joined},
      {"concat", joined},
      {"stack", [](Call& c) { return stack(promoted_parts(c), c.integer("dim", 0)); }},
      {"index", indexed},
      {"_unsafe_index", indexed},
      {"index_select", [](Call& c) { return gather(c.self(), as_vector(c.tensor("index")), c.integer("dim")); }},
      {"gather",
       [](Call& c) {
         c.ignore({"sparse_grad"});
         return add_op(Op::GatherElements, {c.self(), c.tensor("index")}, {{attr::axis, c.integer("dim")}});
       }},
      {"index_put", put_at_indices},
      {"slice_scatter", put_in_slice},
      {"select_scatter", put_in_entry},
      {"scatter", scattered<false>},
      {"scatter_add", scattered<true>},
      {"repeat", tiled},
      {"tile", tiled},
      {"repeat_interleave", interleaved},
      {"pad", [](Call& c) { return padded(c, "constant"); }},
      {"constant_pad_nd", [](Call& c) { return padded(c, "constant"); }},
      {"reflection_pad1d", [](Call& c) { return padded(c, "reflect"); }},
      {"reflection_pad2d", [](Call& c) { return padded(c, "reflect"); }},
      {"replication_pad1d", [](Call& c) { return padded(c, "edge"); }},
      {"replication_pad2d", [](Call& c) { return padded(c, "edge"); }},
      {"meshgrid", grids},
      {"roll", roll},
      {"flip", flipped},
      {"triu", triangle<true>},
      {"tril", triangle<false>},
      {"topk", best_entries},
      {"sort", sorted},
      {"argsort", [](Call& c) { return sorted(c)[1]; }},
      {"pixel_shuffle", [](Call& c) { return depth_to_space(c.self(), c.integer("upscale_factor"), false); }},
      {"pixel_unshuffle", [](Call& c) { return space_to_depth(c.self(), c.integer("downscale_factor"), false); }},
  };
}

}  // namespace ingot::torch
