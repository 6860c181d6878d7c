// Arithmetic on shapes and sizes.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/memory.h"
#include "ingot/tensor.h"

namespace ingot {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// These throw on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);

inline int rank_of(const Shape& shape) { return static_cast<int>(shape.size()); }
/// Whether no size is free.
bool is_static(std::span<const int64_t> shape);
/// The product of the sizes, or `kFree` if one of them is. Throws on overflow.
int64_t element_count(std::span<const int64_t> shape);
/// The same for axes [first, last).
int64_t element_count(const Shape& shape, int first, int last);
/// Throws if a size is negative and not `kFree`, or if the tensor would be past the `Limits`.
void check_shape(const Shape& shape, DType dtype);
/// Whether `shape` has the rank of `pattern`, and its sizes wherever both are known.
bool fits(const Shape& shape, const Shape& pattern);

/// Turns a negative axis into its positive form. Throws if it is out of range.
int normalize_axis(int64_t axis, int rank);
/// Elements between neighbours on each axis of a dense, row-major tensor.
Shape dense_strides(const Shape& shape);
/// NumPy's rule, for shapes that may have free sizes. Throws if they do not broadcast.
Shape broadcast(const Shape& a, const Shape& b);
/// Strides that read a dense tensor of shape `from` as if it had shape `to`.
Shape broadcast_strides(const Shape& from, const Shape& to);
/// The axes from `first` up to `end`. From 0, that is the permutation that moves nothing.
Shape axis_range(int64_t first, int64_t end);
/// Entry i of the result is `values[permutation[i]]`.
Shape permuted(const Shape& values, std::span<const int64_t> permutation);
Shape inverse_permutation(std::span<const int64_t> permutation);

/// The elements of a tensor of any type, converted.
CountedVector<int64_t> to_counted_ints(const Tensor& tensor);
CountedVector<double> to_doubles(const Tensor& tensor);
/// The same for sizes, axes and the like, whose copies are not counted. Throws if the list is absurdly long.
std::vector<int64_t> to_ints(const Tensor& tensor);
/// As `Tensor::of`.
template <class T>
Tensor tensor_of(Shape shape, const CountedVector<T>& values) {
  return Tensor::copy_of(dtype_of<T>(), std::move(shape), std::as_bytes(std::span(values)));
}
/// An int64 vector.
Tensor ints_tensor(const std::vector<int64_t>& values);

}  // namespace ingot
