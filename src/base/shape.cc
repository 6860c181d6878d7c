#include "base/shape.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ingot/library.h"

namespace ingot {
namespace {

[[noreturn, gnu::cold]] void refuse_product(int64_t a, int64_t b) {
  fail(ErrorCode::limit_exceeded, "the size {} x {} overflows", a, b);
}

}  // namespace

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const int64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += size == kFree ? "?" : std::to_string(size);
  }
  return text + "]";
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  INGOT_CHECK(!__builtin_add_overflow(a, b, &sum), limit_exceeded, "the size {} + {} overflows", a, b);
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) refuse_product(a, b);
  return product;
}

bool is_static(std::span<const int64_t> shape) { return std::find(shape.begin(), shape.end(), kFree) == shape.end(); }

int64_t element_count(std::span<const int64_t> shape) {
  if (!is_static(shape)) return kFree;
  int64_t count = 1;
  for (const int64_t size : shape) count = checked_multiply(count, size);
  return count;
}

int64_t element_count(const Shape& shape, int first, int last) {
  return element_count(std::span(shape).subspan(first, last - first));
}

void check_shape(const Shape& shape, DType dtype) {
  const Limits limit = limits();
  INGOT_CHECK(rank_of(shape) <= limit.rank, limit_exceeded, "a tensor has {} axes, and the limit is {}", shape.size(),
              limit.rank);
  // Empty axes count as 1, so that products over any of the others are safe too.
  auto bytes = static_cast<int64_t>(size_of(dtype));
  for (const int64_t size : shape) {
    INGOT_CHECK(size >= kFree, invalid_argument, "shape {} has a negative size", to_string(shape));
    INGOT_CHECK(!__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) && bytes <= limit.tensor_bytes,
                limit_exceeded, "a {} tensor of shape {} is past the limit of {} bytes", to_string(dtype),
                to_string(shape), limit.tensor_bytes);
  }
}

bool fits(const Shape& shape, const Shape& pattern) {
  return std::equal(shape.begin(), shape.end(), pattern.begin(), pattern.end(),
                    [](int64_t a, int64_t b) { return a == b || a == kFree || b == kFree; });
}

int normalize_axis(int64_t axis, int rank) {
  INGOT_CHECK(axis >= -rank && axis < rank, invalid_argument, "axis {} is out of range for {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (int axis = rank_of(shape) - 2; axis >= 0; --axis) strides[axis] = strides[axis + 1] * shape[axis + 1];
  return strides;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= result.size(); ++back) {
    const int64_t x = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t y = back <= b.size() ? b[b.size() - back] : 1;
    INGOT_CHECK(x == y || x == 1 || y == 1 || x == kFree || y == kFree, invalid_argument,
                "shapes {} and {} do not broadcast", to_string(a), to_string(b));
    result[result.size() - back] = x == 1 || (x == kFree && y != 1) ? y : x;
  }
  return result;
}

Shape broadcast_strides(const Shape& from, const Shape& to) {
  Shape strides(to.size(), 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= std::min(from.size(), to.size()); ++back) {
    const int64_t size = from[from.size() - back];
    if (size != 1) strides[to.size() - back] = stride;
    stride *= size;
  }
  return strides;
}

Shape axis_range(int64_t first, int64_t end) {
  Shape axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape permuted(const Shape& values, std::span<const int64_t> permutation) {
  Shape result(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) result[i] = values[permutation[i]];
  return result;
}

Shape inverse_permutation(std::span<const int64_t> permutation) {
  Shape inverse(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = static_cast<int64_t>(i);
  return inverse;
}

namespace {

template <class List>
List converted_elements(const Tensor& tensor) {
  using T = typename List::value_type;
  const Tensor converted = tensor.cast(dtype_of<T>());
  const auto values = converted.values<T>();
  return {values.begin(), values.end()};
}

}  // namespace

CountedVector<int64_t> to_counted_ints(const Tensor& tensor) {
  return converted_elements<CountedVector<int64_t>>(tensor);
}
CountedVector<double> to_doubles(const Tensor& tensor) { return converted_elements<CountedVector<double>>(tensor); }

std::vector<int64_t> to_ints(const Tensor& tensor) {
  constexpr int64_t kLongestList = 1 << 20;
  INGOT_CHECK(tensor.size() <= kLongestList, limit_exceeded, "a list of {} sizes or axes is past the limit of {}",
              tensor.size(), kLongestList);
  return converted_elements<std::vector<int64_t>>(tensor);
}

Tensor ints_tensor(const std::vector<int64_t>& values) { return Tensor::of({std::ssize(values)}, values); }

}  // namespace ingot
