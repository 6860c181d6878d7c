// Reduce, ArgMax and TopK.
#include "ops/reduce.h"

#include <algorithm>
#include <numeric>

#include "ops/combine.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

Reduction reduction_of(const Attributes& attributes) {
  return static_cast<Reduction>(choice(attributes, attr::kind, {"sum", "mean", "max", "min", "product"}));
}

Shape reduced_shape(const Shape& x, const std::vector<bool>& reduced, bool keep_axes) {
  Shape shape;
  for (size_t axis = 0; axis < x.size(); ++axis) {
    if (!reduced[axis] || keep_axes) shape.push_back(reduced[axis] ? 1 : x[axis]);
  }
  return shape;
}

DTypes reduce_dtypes(const OpQuery& query) {
  const Reduction kind = reduction_of(query.attributes);
  expect_indices(query, 1, "the axes");
  INGOT_CHECK(query.dtype(0) != DType::boolean || kind == Reduction::max || kind == Reduction::min, invalid_argument,
              "bool has only a maximum and a minimum");
  return {kind == Reduction::mean && is_8bit(query.dtype(0)) ? DType::float32 : query.dtype(0)};
}

Shapes reduce_shapes(const OpQuery& query) {
  const Shape& x = query.shape(0);
  const bool keep_axes = attr::keep_axes(query.attributes) != 0;
  if (query.has(1) && element_count(query.shape(1)) == 0) return {x};
  if (!query.has(1) || query.value(1)) {
    return {reduced_shape(x, reduced_axes(rank_of(x), known_input(query, 1)), keep_axes)};
  }
  return {keep_axes ? std::optional(Shape(x.size(), kFree)) : std::nullopt};
}

template <class Wide>
Wide neutral_element(Reduction kind, DType dtype) {
  if (kind != Reduction::max && kind != Reduction::min) return kind == Reduction::product ? 1 : 0;
  const double limit = (kind == Reduction::max ? -1 : 1) * std::numeric_limits<double>::infinity();
  if (dtype == DType::boolean) return limit > 0 ? 1 : 0;
  Wide value = 0;
  load_lane(Tensor::scalar(limit).cast(dtype), {}, &value);
  return value;
}

template <class Wide>
void reduce_as(Reduction kind, const Tensor& x, const std::vector<bool>& reduced, Tensor& y) {
  CountedVector<Wide> totals(y.size(), neutral_element<Wide>(kind, y.dtype()));
  Walk walk(x.shape(),
            {dense_strides(x.shape()), broadcast_strides(reduced_shape(x.shape(), reduced, true), x.shape())});
  const Walk::Axis row = walk.take_innermost();
  CountedVector<Wide> values(walk.done() ? 0 : row.size);
  for (; !walk.done(); walk.next()) {
    load_lane(x, {walk.offset(0), row.size}, values.data());
    for (int64_t i = 0; i < row.size; ++i) {
      Wide& total = totals[walk.offset(1) + i * row.strides[1]];
      total = combine(kind, total, values[i]);
    }
  }
  if (kind == Reduction::mean && (x.size() > 0 || is_float(y.dtype()))) {
    const int64_t count = x.size() / std::max<int64_t>(y.size(), 1);
    for (Wide& total : totals) total /= static_cast<Wide>(count);
  }
  store_lane(y, {0, y.size()}, totals.data());
}

void run_reduce(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const std::vector<bool> reduced = reduced_axes(rank_of(inputs[0].shape()), optional_input(inputs, 1));
  visit_wide_type(outputs[0].dtype(),
                  [&]<class Wide>(Wide) { reduce_as<Wide>(reduction_of(attributes), inputs[0], reduced, outputs[0]); });
}

Shapes arg_max_shapes(const OpQuery& query) {
  const Shape& x = query.shape(0);
  const int axis = normalize_axis(attr::axis(query.attributes), rank_of(x));
  INGOT_CHECK(x[axis] != 0, invalid_argument, "axis {} of {} is empty", axis, to_string(x));
  return {reduced_shape(x, axis_set({axis}, rank_of(x)), attr::keep_axes(query.attributes) != 0)};
}

void run_arg_max(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Lanes lanes(inputs[0].shape(), attr::axis(attributes));
  const bool largest = attr::largest(attributes) != 0;
  const bool last = attr::last(attributes) != 0;
  CountedVector<uint64_t> keys;
  for (int64_t i = 0; i < lanes.count(); ++i) {
    load_sort_keys(inputs[0], lanes[i], largest, 0, keys);
    outputs[0].values<int64_t>()[i] = last ? keys.rend() - std::min_element(keys.rbegin(), keys.rend()) - 1
                                           : std::min_element(keys.begin(), keys.end()) - keys.begin();
  }
}

Shapes top_k_shapes(const OpQuery& query) {
  Shape shape = query.shape(0);
  const int axis = normalize_axis(attr::axis(query.attributes), rank_of(shape));
  expect_one_element(query, 1, "k");
  const int64_t k = query.value(1) ? to_ints(*query.value(1))[0] : kFree;
  INGOT_CHECK(!query.value(1) || (k >= 0 && (shape[axis] == kFree || k <= shape[axis])), invalid_argument,
              "cannot take the top {} along axis {} of {}", k, axis, to_string(shape));
  shape[axis] = k;
  return {shape, shape};
}

void run_top_k(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  if (outputs[0].size() == 0) return;
  const Lanes lanes(inputs[0].shape(), attr::axis(attributes));
  const Lanes tops(outputs[0].shape(), attr::axis(attributes));
  const bool largest = attr::largest(attributes) != 0;
  CountedVector<uint64_t> keys;
  CountedVector<int64_t> order(lanes.length());
  for (int64_t i = 0; i < lanes.count(); ++i) {
    const Lane from = lanes[i];
    const Lane to = tops[i];
    load_sort_keys(inputs[0], from, largest, largest ? 0 : ~uint64_t{0}, keys);
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + to.count, order.end(),
                      [&](int64_t a, int64_t b) { return std::pair(keys[a], a) < std::pair(keys[b], b); });
    store_lane(outputs[1], to, order.data());
    for (int64_t k = 0; k < to.count; ++k) {
      copy_elements(inputs[0], from.offset + order[k] * from.step, outputs[0], to.offset + k * to.step, 1);
    }
  }
}

Work reduce_work(const OpQuery& query) {
  return {work::Reduce{reduction_of(query.attributes), reduced_axes(rank_of(query.shape(0)), known_input(query, 1))}};
}

Work arg_max_work(const OpQuery& query) {
  return {work::Select{.axis = axis_of(query),
                       .largest = attr::largest(query.attributes) != 0,
                       .last = attr::last(query.attributes) != 0}};
}

Work top_k_work(const OpQuery& query) {
  return {work::Select{.axis = axis_of(query), .largest = attr::largest(query.attributes) != 0, .gives_values = true}};
}

}  // namespace

std::vector<bool> reduced_axes(int rank, const Tensor& axes) {
  return axes ? axis_set(to_ints(axes), rank) : std::vector<bool>(rank, true);
}

void add_reduction_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::Reduce,
      .summary = "(x, axes?): sum, mean, max, min or product; the mean of an 8-bit tensor is float32",
      .max_inputs = 2,
      .attributes = {{attr::kind, "sum"}, {attr::keep_axes, 0}},
      .parameters = {1},
      .dtypes = reduce_dtypes,
      .shapes = reduce_shapes,
      .reference = run_reduce,
      .work = reduce_work,
  });
  ops.push_back({
      .id = Op::ArgMax,
      .summary = "(x): the index of the first or last largest or smallest element; a NaN always wins",
      .attributes = {{attr::axis, 0}, {attr::keep_axes, 0}, {attr::largest, 1}, {attr::last, 0}},
      .dtypes = [](const OpQuery&) { return DTypes{DType::int64}; },
      .shapes = arg_max_shapes,
      .reference = run_arg_max,
      .work = arg_max_work,
  });
  ops.push_back({
      .id = Op::TopK,
      .summary = "(x, k): sorted values and their indices; the lower index wins a tie, and NaN is the largest",
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {{attr::axis, -1}, {attr::largest, 1}},
      .parameters = {1},
      .dtypes =
          [](const OpQuery& query) {
            expect_indices(query, 1, "k");
            return DTypes{query.dtype(0), DType::int64};
          },
      .shapes = top_k_shapes,
      .reference = run_top_k,
      .work = top_k_work,
  });
}

}  // namespace ingot
