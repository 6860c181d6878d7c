// Operators that few networks use and that no others can stand in for: BitCast, Det and Unique.
#include <algorithm>
#include <numeric>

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
  const auto before = [&](int64_t a, int64_t b) {
    return std::ranges::lexicographical_compare(std::span(keys).subspan(a * length, length),
                                                std::span(keys).subspan(b * length, length));
  };
  CountedVector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int64_t a, int64_t b) { return before(a, b) || (a < b && !before(b, a)); });
  CountedVector<std::span<const int64_t>> groups;  // of equal rows, each in rising order
  for (auto first = order.begin(), last = first; first != order.end(); first = last) {
    last = std::find_if(first, order.end(), [&](int64_t row) { return before(*first, row); });
    groups.emplace_back(first, last);
  }
  if (attr::sorted(attributes) == 0) std::ranges::sort(groups, {}, [](auto group) { return group[0]; });
  outputs[0] = Tensor(DType::int64, {std::ssize(groups)});
  outputs[1] = Tensor(DType::int64, {rows});
  outputs[2] = Tensor(DType::int64, {std::ssize(groups)});
  for (int64_t i = 0; i < std::ssize(groups); ++i) {
    outputs[0].values<int64_t>()[i] = groups[i][0];
    for (const int64_t row : groups[i]) outputs[1].values<int64_t>()[row] = i;
    outputs[2].values<int64_t>()[i] = std::ssize(groups[i]);
  }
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
      .dynamic = true,
  });
}

}  // namespace ingot
