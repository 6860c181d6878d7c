// Operators that make tensors out of sizes and positions: Shape, Range, NonZero and Partition.
#include <algorithm>
#include <numeric>

#include "graph/graph.h"
#include "ingot/ops.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

int64_t range_length(const Tensor& start, const Tensor& stop, const Tensor& step) {
  INGOT_CHECK(to_doubles(step)[0] != 0, invalid_argument, "the step cannot be 0");
  if (is_float(start.dtype())) {
    double steps = (to_doubles(stop)[0] - to_doubles(start)[0]) / to_doubles(step)[0];
    // At the precision of the arguments, 0.3 is three steps of 0.1 and no more.
    if (start.dtype() != DType::float64) steps = static_cast<float>(steps);
    return std::max<int64_t>(convert<int64_t>(std::ceil(steps)), 0);
  }
  int64_t low = to_ints(start)[0];
  int64_t high = to_ints(stop)[0];
  const int64_t stride = to_ints(step)[0];
  if (stride < 0) std::swap(low, high);
  if (high <= low) return 0;
  const uint64_t magnitude = stride < 0 ? -static_cast<uint64_t>(stride) : stride;
  const uint64_t length = (static_cast<uint64_t>(high) - low - 1) / magnitude + 1;
  return static_cast<int64_t>(std::min<uint64_t>(length, std::numeric_limits<int64_t>::max()));
}

Shapes range_shapes(const OpQuery& query) {
  for (size_t i = 0; i < 3; ++i) expect_one_element(query, i, "each of start, stop and step");
  const bool known = query.value(0) && query.value(1) && query.value(2);
  return {Shape{known ? range_length(*query.value(0), *query.value(1), *query.value(2)) : kFree}};
}

template <class Wide>
void fill_range(Inputs inputs, Tensor& y) {
  Wide start = 0;
  Wide step = 0;
  load_lane(inputs[0], {}, &start);
  load_lane(inputs[2], {}, &step);
  for (int64_t i = 0; i < y.size(); ++i) {
    const Wide value = start + static_cast<Wide>(i) * step;
    store_lane(y, {i}, &value);
  }
}

void run_non_zero(const Attributes& /*attributes*/, Inputs inputs, Outputs outputs) {
  const Tensor mask = inputs[0].cast(DType::boolean);
  const auto flags = mask.values<bool>();
  const Shape& shape = mask.shape();
  const int64_t count = std::count(flags.begin(), flags.end(), true);
  outputs[0] = Tensor(DType::int64, {std::ssize(shape), count});
  const auto indices = outputs[0].values<int64_t>();
  if (shape.empty()) return;
  Shape place(shape.size());
  for (int64_t row = 0, found = 0; found < count; row += shape.back()) {
    const int64_t first = found;
    int64_t* columns = indices.data() + (shape.size() - 1) * count;
    for (int64_t i = 0; i < shape.back() && found < count; ++i) {
      columns[found] = i;
      found += flags[row + i] ? 1 : 0;
    }
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis)
      std::fill_n(&indices[axis * count + first], found - first, place[axis]);
    for (size_t axis = shape.size() - 1; axis-- > 0 && ++place[axis] == shape[axis];) place[axis] = 0;
  }
}

/// The host then reads only the count.
std::vector<Value> decompose_non_zero(const Attributes& /*attributes*/, const std::vector<Value>& inputs,
                                      ConstantCache& /*cache*/) {
  const Value& x = inputs[0];
  const Shape& shape = x.shape();
  const int64_t rank = std::ssize(shape);
  if (element_count(shape) == 0) return {x.graph().constant(Tensor(DType::int64, {rank, 0}))};
  const Value flags = x.dtype() == DType::boolean ? x : cast(x, DType::boolean);
  const Node parted = add_op(Op::Partition, {reshape(flags, {-1})}).producer();
  const Value found = add_op(Op::Slice, {parted.output(0), ints_like(x, {0}), parted.output(1)});
  const Value places = unsqueeze(found, {0});
  if (rank == 1) return {cast(places, DType::int64)};
  const auto column = [&](const Shape& numbers) {
    return x.graph().constant(Tensor::of({rank, 1}, numbers).cast(DType::int32));
  };
  return {cast(add_op(Op::Mod, {places / column(dense_strides(shape)), column(shape)}), DType::int64)};
}

void run_partition(const Attributes& /*attributes*/, Inputs inputs, Outputs outputs) {
  const auto flags = inputs[0].values<bool>();
  const auto places = outputs[0].values<int32_t>();
  std::iota(places.begin(), places.end(), 0);
  outputs[1].values<int64_t>()[0] =
      std::stable_partition(places.begin(), places.end(), [&](int32_t place) { return flags[place]; }) - places.begin();
}

DTypes partition_dtypes(const OpQuery& query) {
  expect_dtype(query, 0, DType::boolean, "the flags");
  return {DType::int32, DType::int64};
}

Shapes partition_shapes(const OpQuery& query) {
  const Shape& shape = query.shape(0);
  INGOT_CHECK(shape.size() == 1 && shape[0] != 0 && shape[0] <= INT32_MAX, invalid_argument,
              "the flags {} must be a vector of 1 to 2^31 - 1", to_string(shape));
  return {shape, Shape{1}};
}

DTypes int64_result(const OpQuery& /*query*/) { return {DType::int64}; }

}  // namespace

void add_shape_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::Shape,
      .summary = "(x): its sizes, as an int64 vector",
      .dtypes = int64_result,
      .shapes = [](const OpQuery& query) { return Shapes{Shape{std::ssize(query.shape(0))}}; },
      .reference = [](const Attributes&, Inputs inputs,
                      Outputs outputs) { convert_into(ints_tensor(inputs[0].shape()), outputs[0]); },
  });
  ops.push_back({
      .id = Op::Range,
      .summary = "(start, stop, step): evenly spaced numbers",
      .min_inputs = 3,
      .max_inputs = 3,
      .parameters = {0, 1, 2},
      .dtypes = [](const OpQuery& query) { return DTypes{common_dtype(query)}; },
      .shapes = range_shapes,
      .reference =
          [](const Attributes&, Inputs inputs, Outputs outputs) {
            (is_float(outputs[0].dtype()) ? fill_range<double> : fill_range<uint64_t>)(inputs, outputs[0]);
          },
  });
  ops.push_back({
      .id = Op::NonZero,
      .summary = "(x): the indices of the elements that are not zero, as int64 [rank, count]",
      .dtypes = int64_result,
      .shapes =
          [](const OpQuery& query) {
            return Shapes{Shape{std::ssize(query.shape(0)), kFree}};
          },
      .reference = run_non_zero,
      .decompose = decompose_non_zero,
      .dynamic = true,
  });
  ops.push_back({
      .id = Op::Partition,
      .summary = "(flags): the int32 places of the true ones and then of the rest, and how many are true",
      .dtypes = partition_dtypes,
      .shapes = partition_shapes,
      .reference = run_partition,
      .work = [](const OpQuery&) { return Work{work::Partition()}; },
  });
}

}  // namespace ingot
