// Reading and writing at indices. Negative ones count from the end, and any out of range is an error.
#include <algorithm>
#include <utility>

#include "ops/combine.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

int64_t checked_index(int64_t index, const Shape& x, int axis) {
  INGOT_CHECK(index >= -x[axis] && index < x[axis], invalid_argument, "index {} is out of range for axis {} of {}",
              index, axis, to_string(x));
  return index < 0 ? index + x[axis] : index;
}

int axis_attribute(const Attributes& attributes, const Shape& x) {
  return normalize_axis(attr::axis(attributes), rank_of(x));
}

DTypes indexed_dtypes(const OpQuery& query) {
  expect_indices(query, 1, "the indices");
  expect_dtype(query, 2, query.dtype(0), "the updates");
  return {query.dtype(0)};
}

Shapes gather_shapes(const OpQuery& query) {
  Shape shape = query.shape(0);
  const auto place = shape.erase(shape.begin() + axis_attribute(query.attributes, shape));
  shape.insert(place, query.shape(1).begin(), query.shape(1).end());
  return {shape};
}

void run_gather(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const int axis = axis_attribute(attributes, inputs[0].shape());
  CountedVector<int64_t> indices(inputs[1].size());
  load_lane(inputs[1], {0, inputs[1].size()}, indices.data());
  for (int64_t& index : indices) index = checked_index(index, inputs[0].shape(), axis);
  take_slices(inputs[0], axis, indices, outputs[0]);
}

/// The runs of a tensor's elements that indices pick, all of one length.
struct Picks {
  CountedVector<int64_t> offsets;
  int64_t length = 1;
};

Shape elements_shape(const OpQuery& query) {
  const Shape& x = query.shape(0);
  const Shape& indices = query.shape(1);
  const int along = axis_attribute(query.attributes, x);
  bool inside = indices.size() == x.size();
  for (int axis = 0; inside && axis < rank_of(x); ++axis) {
    inside = axis == along || x[axis] == kFree || indices[axis] <= x[axis];
  }
  INGOT_CHECK(inside, invalid_argument, "indices of shape {} do not fit the input {}", to_string(indices),
              to_string(x));
  return indices;
}

Picks pick_elements(const Attributes& attributes, const Shape& x, const Tensor& indices) {
  const int axis = axis_attribute(attributes, x);
  Shape strides = dense_strides(x);
  const int64_t stride = std::exchange(strides[axis], 0);
  Picks picks{to_counted_ints(indices)};
  Walk walk(indices.shape(), {strides});
  for (int64_t& offset : picks.offsets) {
    offset = walk.offset(0) + checked_index(offset, x, axis) * stride;
    walk.next();
  }
  return picks;
}

int64_t batch_axes_of(const Attributes& attributes) {
  return attributes.find(attr::batch_axes) ? attr::batch_axes(attributes) : 0;
}

std::optional<Shape> tuples_shape(const OpQuery& query) {
  const Shape& x = query.shape(0);
  Shape shape = query.shape(1);
  const int64_t batch = batch_axes_of(query.attributes);
  INGOT_CHECK(batch >= 0 && batch < rank_of(shape) && batch + std::max<int64_t>(shape.back(), 0) <= rank_of(x) &&
                  std::equal(shape.begin(), shape.begin() + batch, x.begin(), sizes_agree),
              invalid_argument, "indices of shape {} with {} batch axes do not fit the input {}", to_string(shape),
              batch, to_string(x));
  const int64_t depth = shape.back();
  if (depth == kFree) return std::nullopt;
  shape.pop_back();
  shape.insert(shape.end(), x.begin() + batch + depth, x.end());
  return shape;
}

Picks pick_tuples(const Attributes& attributes, const Shape& x, const Tensor& indices) {
  const auto batch = static_cast<int>(batch_axes_of(attributes));
  const auto depth = static_cast<int>(indices.shape().back());
  const int last = rank_of(indices.shape()) - 1;
  const int64_t per_batch = element_count(indices.shape(), batch, last);
  const CountedVector<int64_t> tuples = to_counted_ints(indices);
  Picks picks{CountedVector<int64_t>(element_count(indices.shape(), 0, last)),
              element_count(x, batch + depth, rank_of(x))};
  for (int64_t i = 0; i < std::ssize(picks.offsets); ++i) {
    int64_t run = i / per_batch;
    for (int k = 0; k < depth; ++k) run = run * x[batch + k] + checked_index(tuples[i * depth + k], x, batch + k);
    picks.offsets[i] = run * picks.length;
  }
  return picks;
}

using Picker = Picks (*)(const Attributes&, const Shape&, const Tensor&);

template <Picker kPick>
void run_gather_picks(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Picks picks = kPick(attributes, inputs[0].shape(), inputs[1]);
  for (int64_t i = 0; i < std::ssize(picks.offsets); ++i) {
    copy_elements(inputs[0], picks.offsets[i], outputs[0], i * picks.length, picks.length);
  }
}

/// Nothing if an update replaces the element.
std::optional<Reduction> merge_of(const Attributes& attributes) {
  constexpr std::array<std::optional<Reduction>, 5> kMerges = {std::nullopt, Reduction::sum, Reduction::product,
                                                               Reduction::max, Reduction::min};
  return kMerges.at(choice(attributes, attr::reduction, {"none", "add", "mul", "max", "min"}));
}

Shapes scatter_shapes(const OpQuery& query, const std::optional<Shape>& updates) {
  merge_of(query.attributes);
  INGOT_CHECK(!updates || fits(query.shape(2), *updates), invalid_argument,
              "the updates have shape {}, but the indices need {}", to_string(query.shape(2)), to_string(*updates));
  return same_shape(query);
}

template <Picker kPick>
void run_scatter(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Picks picks = kPick(attributes, inputs[0].shape(), inputs[1]);
  const std::optional<Reduction> merge = merge_of(attributes);
  Tensor& y = outputs[0];
  convert_into(inputs[0], y);
  visit_wide_type(y.dtype(), [&]<class Wide>(Wide) {
    CountedVector<Wide> old(picks.length);
    CountedVector<Wide> updates(picks.length);
    for (int64_t i = 0; i < std::ssize(picks.offsets); ++i) {
      const Lane lane{picks.offsets[i], picks.length};
      load_lane(inputs[2], {i * picks.length, picks.length}, updates.data());
      if (merge) {
        load_lane(y, lane, old.data());
        for (int64_t k = 0; k < picks.length; ++k) updates[k] = combine(*merge, old[k], updates[k]);
      }
      store_lane(y, lane, updates.data());
    }
  });
}

/// `op` with what all of this family share.
OpDef indexed_op(int inputs, OpDef op) {
  op.min_inputs = op.max_inputs = inputs;
  op.dtypes = indexed_dtypes;
  op.moves_data = inputs == 2;
  return op;
}

template <work::Picks kPicks>
Work gather_work(const OpQuery& query) {
  return {work::Gather{
      kPicks, kPicks == work::Picks::tuples ? static_cast<int>(attr::batch_axes(query.attributes)) : axis_of(query)}};
}

template <work::Picks kPicks>
Work scatter_work(const OpQuery& query) {
  return {work::Scatter{kPicks, kPicks == work::Picks::tuples ? 0 : axis_of(query), merge_of(query.attributes)}};
}

}  // namespace

void add_gather_ops(std::vector<OpDef>& ops) {
  ops.push_back(indexed_op(2, {.id = Op::Gather,
                               .summary = "(x, indices): slices along an axis",
                               .attributes = {{attr::axis, 0}},
                               .shapes = gather_shapes,
                               .reference = run_gather,
                               .work = gather_work<work::Picks::slices>}));
  ops.push_back(indexed_op(2, {.id = Op::GatherElements,
                               .summary = "(x, indices): one element per index, along an axis",
                               .attributes = {{attr::axis, 0}},
                               .shapes = [](const OpQuery& query) { return Shapes{elements_shape(query)}; },
                               .reference = run_gather_picks<pick_elements>,
                               .work = gather_work<work::Picks::elements>}));
  ops.push_back(indexed_op(2, {.id = Op::GatherND,
                               .summary = "(x, indices): slices at tuples of indices",
                               .attributes = {{attr::batch_axes, 0}},
                               .shapes = [](const OpQuery& query) { return Shapes{tuples_shape(query)}; },
                               .reference = run_gather_picks<pick_tuples>,
                               .work = gather_work<work::Picks::tuples>}));
  ops.push_back(
      indexed_op(3, {.id = Op::ScatterElements,
                     .summary = "(x, indices, updates): the inverse of GatherElements; updates apply in order",
                     .attributes = {{attr::axis, 0}, {attr::reduction, "none"}},
                     .shapes = [](const OpQuery& query) { return scatter_shapes(query, elements_shape(query)); },
                     .reference = run_scatter<pick_elements>,
                     .work = scatter_work<work::Picks::elements>}));
  ops.push_back(
      indexed_op(3, {.id = Op::ScatterND,
                     .summary = "(x, indices, updates): the inverse of GatherND; updates apply in order",
                     .attributes = {{attr::reduction, "none"}},
                     .shapes = [](const OpQuery& query) { return scatter_shapes(query, tuples_shape(query)); },
                     .reference = run_scatter<pick_tuples>,
                     .work = scatter_work<work::Picks::tuples>}));
}

}  // namespace ingot
