// Operators that few networks use and that no others can stand in for: BitCast, Det and Unique.
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "graph/graph.h"
#include "ingot/ops.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

DTypes bit_cast_dtypes(const OpQuery& query) {
  const DType to = parse_dtype(attr::to(query.attributes));
  INGOT_CHECK(size_of(to) == size_of(query.dtype(0)) && to != DType::boolean, invalid_argument,
              "the bits of {} cannot be read as {}", to_string(query.dtype(0)), to_string(to));
  return {to};
}

Shapes determinant_shapes(const OpQuery& query) {
  const Shape& x = query.shape(0);
  INGOT_CHECK(x.size() >= 2 && sizes_agree(x.back(), x[x.size() - 2]), invalid_argument,
              "the matrices of {} are not square", to_string(x));
  return {Shape(x.begin(), x.end() - 2)};
}

/// By Gaussian elimination with partial pivoting.
double determinant(CountedVector<double>& matrix, int64_t n) {
  double product = 1;
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t row = k; row < n; ++row) {
      if (std::abs(matrix[row * n + k]) > std::abs(matrix[pivot * n + k])) pivot = row;
    }
    if (matrix[pivot * n + k] == 0) return 0;
    if (pivot != k) std::swap_ranges(&matrix[k * n], &matrix[k * n] + n, &matrix[pivot * n]);
    product *= pivot == k ? matrix[k * n + k] : -matrix[k * n + k];
    for (int64_t row = k + 1; row < n; ++row) {
      const double factor = matrix[row * n + k] / matrix[k * n + k];
      for (int64_t column = k; column < n; ++column) matrix[row * n + column] -= factor * matrix[k * n + column];
    }
  }
  return product;
}

void run_determinant(const Attributes& /*attributes*/, Inputs inputs, Outputs outputs) {
  const int64_t n = inputs[0].shape().back();
  CountedVector<double> matrix(n * n);
  for (int64_t i = 0; i < outputs[0].size(); ++i) {
    load_lane(inputs[0], {i * n * n, n * n}, matrix.data());
    const double result = determinant(matrix, n);
    store_lane(outputs[0], {i}, &result);
  }
}

Shapes unique_shapes(const OpQuery& query) {
  INGOT_CHECK(!query.shape(0).empty(), invalid_argument, "the input cannot be a scalar");
  return {Shape{kFree}, Shape{query.shape(0)[0]}, Shape{kFree}};
}

void run_unique(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Tensor& x = inputs[0];
  const int64_t rows = x.shape()[0];
  const int64_t length = element_count(x.shape(), 1, rank_of(x.shape()));
  CountedVector<uint64_t> keys;
  load_sort_keys(x, {0, x.size()}, false, ~uint64_t{0}, keys);
  const auto row_at = [&](int64_t row) { return std::span(keys).subspan(row * length, length); };
  // Only the distinct rows are sorted. They are found in a table with open addressing, which is at most half full.
  CountedVector<int64_t> table(std::bit_ceil(static_cast<uint64_t>(2 * rows)), -1);
  CountedVector<int64_t> firsts;
  outputs[1] = Tensor(DType::int64, {rows});
  const auto groups = outputs[1].values<int64_t>();
  for (int64_t row = 0; row < rows; ++row) {
    size_t place = XXH3_64bits(row_at(row).data(), row_at(row).size_bytes()) & (table.size() - 1);
    while (table[place] >= 0 && !std::ranges::equal(row_at(firsts[table[place]]), row_at(row)))
      place = (place + 1) & (table.size() - 1);
    if (table[place] < 0) {
      table[place] = std::ssize(firsts);
      firsts.push_back(row);
    }
    groups[row] = table[place];
  }
  if (attr::sorted(attributes) != 0) {
    std::ranges::sort(firsts,
                      [&](int64_t a, int64_t b) { return std::ranges::lexicographical_compare(row_at(a), row_at(b)); });
  }
  CountedVector<int64_t> ranks(firsts.size());
  for (int64_t rank = 0; const int64_t first : firsts) ranks[groups[first]] = rank++;
  outputs[0] = tensor_of({std::ssize(firsts)}, firsts);
  outputs[2] = Tensor(DType::int64, {std::ssize(firsts)});
  const auto counts = outputs[2].values<int64_t>();
  for (int64_t& group : groups) ++counts[group = ranks[group]];
}

/// Of a vector: equal elements are neighbours once it is sorted, and the first of them stands first.
std::vector<Value> decompose_unique(const Attributes& attributes, const std::vector<Value>& inputs,
                                    ConstantCache& /*cache*/) {
  const Value& x = inputs[0];
  const int64_t length = x.shape()[0];
  if (x.shape().size() != 1 || length < 2 || attr::sorted(attributes) == 0 || x.dtype() == DType::boolean) return {};
  const auto [values, order] = top_k(x, length, 0, false);
  const Value earlier = slice(values, 0, 0, length - 1);
  Value same = add_op(Op::Equal, {earlier, slice(values, 0, 1, length)});
  if (is_float(x.dtype())) same = add_op(Op::Or, {same, add_op(Op::IsNaN, {earlier})});  // those come last
  const Value is_first = concat({x.graph().constant(Tensor::scalar(true).reshaped({1})), add_op(Op::Not, {same})}, 0);
  const Value ranks = add_op(Op::CumSum, {cast(is_first, DType::int64), ints_like(x, {0})}) - 1;
  const Value groups = add_op(Op::ScatterND, {ranks, unsqueeze(order, {1}), ranks});
  const Value starts = reshape(add_op(Op::NonZero, {is_first}), {-1});
  const Value ends = concat({slice(starts, 0, 1, length), ints_like(x, {length})}, 0);
  return {gather(order, starts), groups, ends - starts};
}

}  // namespace

void add_rare_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::BitCast,
      .summary = "(x): the same bits, as another type of that size",
      .attributes = {{attr::to, "float32"}},
      .dtypes = bit_cast_dtypes,
      .shapes = same_shape,
      .reference = [](const Attributes&, Inputs inputs,
                      Outputs outputs) { copy_elements(inputs[0], 0, outputs[0], 0, inputs[0].size()); },
  });
  ops.push_back({
      .id = Op::Det,
      .summary = "(x): the determinant of each matrix",
      .dtypes = same_float_type,
      .shapes = determinant_shapes,
      .reference = run_determinant,
  });
  ops.push_back({
      .id = Op::Unique,
      .summary = "(x): where each distinct row first stands, which of them each row is, and their counts",
      .attributes = {{attr::sorted, 1}},
      .dtypes = [](const OpQuery&) { return DTypes(3, DType::int64); },
      .shapes = unique_shapes,
      .reference = run_unique,
      .decompose = decompose_unique,
      .dynamic = true,
  });
}

}  // namespace ingot
