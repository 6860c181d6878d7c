#include "import/common/algebra.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"

namespace ingot::algebra {
namespace {

Value joined(const std::vector<Value>& sizes) { return sizes.size() == 1 ? sizes[0] : concat(sizes, 0); }

}  // namespace

Value index_like(const Value& beside, int64_t value) { return beside.graph().constant(Tensor::scalar(value)); }

bool has_elements(const Value& x) { return x && !(x.has_shape() && element_count(x.shape()) == 0); }

Value as_vector(const Value& x) { return x.has_shape() && rank_of(x) == 1 ? x : reshape(x, {-1}); }
Value as_scalar(const Value& x) { return x.has_shape() && rank_of(x) == 0 ? x : reshape(x, {}); }

Value with_rank(const Value& x, int rank) {
  if (!x.has_shape()) return reshape_to(x, {reshape(shape_of(x), {rank})});
  INGOT_CHECK(rank_of(x) == rank, invalid_model, "'{}' must have {} axes, but has shape {}", x.name(), rank,
              to_string(x.shape()));
  return x;
}

Value shape_of(const Value& x) { return has_static_shape(x) ? ints_like(x, x.shape()) : add_op(Op::Shape, {x}); }

Value sizes_in(const Value& x, int64_t first, int64_t last) {
  if (!x.has_shape()) return slice(shape_of(x), 0, first, last);
  const int64_t rank = rank_of(x);
  const auto place = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  return sizes_of(x, place(first), std::max(place(first), place(last)));
}

Value size_at(const Value& x, int64_t axis) {
  if (!x.has_shape()) return gather(shape_of(x), ints_like(x, {axis}));
  const int place = normalize_axis(axis, rank_of(x));
  return sizes_of(x, place, place + 1);
}

Value count_in(const Value& x, int64_t first, int64_t last) {
  const Value sizes = sizes_in(x, first, last);
  if (sizes.constant()) return ints_like(x, {element_count(to_ints(sizes.constant()))});
  return reduce(sizes, Reduction::product, {0}, true);
}

Value reshape_to(const Value& x, const std::vector<Value>& sizes) {
  return add_op(Op::Reshape, {x, joined(sizes)}, {{attr::allow_zero, 1}});
}

Value expand_to(const Value& x, const std::vector<Value>& sizes) { return add_op(Op::Expand, {x, joined(sizes)}); }

Value indices_below(const Value& size) {
  return add_op(Op::Range, {index_like(size, 0), as_type(size, DType::int64), index_like(size, 1)});
}

Value slice_between(const Value& x, int64_t axis, const Value& start, const Value& stop) {
  return add_op(Op::Slice, {x, start, stop, ints_like(x, {axis})});
}

Value entry_at(const Value& x, int64_t axis, int64_t index) { return gather(x, index_like(x, index), axis); }
Value reversed(const Value& x, int64_t axis) { return slice(x, axis, -1, -kToEnd, -1); }

std::vector<Value> split_axis(const Value& x, int64_t axis, int64_t count, const std::function<Value(int64_t)>& size) {
  std::vector<Value> parts;
  Value start = ints_like(x, {0});
  for (int64_t i = 0; i < count; ++i) {
    const Value stop = start + as_type(size(i), DType::int64);
    parts.push_back(slice_between(x, axis, start, stop));
    start = stop;
  }
  return parts;
}

Value move_axis(const Value& x, int64_t from, int64_t to) {
  const int source = normalize_axis(from, rank_of(x));
  Ints order = axes_from(x, 0);
  order.erase(order.begin() + source);
  order.insert(order.begin() + normalize_axis(to, rank_of(x)), source);
  return permute(x, order);
}

Value along_axis(const Value& vector, const Value& x, int64_t axis) {
  const Ints trailing = axis_range(1, rank_of(x) - normalize_axis(axis, rank_of(x)));
  return trailing.empty() ? as_vector(vector) : unsqueeze(as_vector(vector), trailing);
}

Ints axes_from(const Value& x, int64_t first) { return axis_range(first, rank_of(x)); }

Value equal(const Value& a, const Value& b) { return add_op(Op::Equal, {a, b}); }
Value less(const Value& a, const Value& b) { return add_op(Op::Less, {a, b}); }
Value at_most(const Value& a, const Value& b) { return add_op(Op::LessOrEqual, {a, b}); }
Value both(const Value& a, const Value& b) { return add_op(Op::And, {a, b}); }
Value where(const Value& condition, const Value& a, const Value& b) { return add_op(Op::Where, {condition, a, b}); }

Value keep_where(const Value& condition, const Value& x, double number) {
  return where(condition, x, scalar_like(x, number));
}

Value magnitude(const Value& x) { return add_op(Op::Abs, {x}); }
Value above_or_zero(const Value& x, double threshold) { return keep_where(less(scalar_like(x, threshold), x), x); }

Value plus(const Value& x, const Value& addend) { return addend ? x + addend : x; }

}  // namespace ingot::algebra
