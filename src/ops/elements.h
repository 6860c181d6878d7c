// How the references reach elements of any type. They compute in double, int64_t or uint64_t, and move data by element
// size, so no operator is instantiated once per type. Offsets, steps and strides count elements.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/memory.h"

namespace ingot {

/// Calls `visit` with a zero of the type that computes for `dtype`.
template <class Visit>
void visit_wide_type(DType dtype, Visit&& visit) {
  if (is_float(dtype)) return visit(double{});
  if (dtype == DType::uint64) return visit(uint64_t{});
  return visit(int64_t{});
}

/// `count` elements of a tensor, `step` apart.
struct Lane {
  int64_t offset = 0;
  int64_t count = 1;
  int64_t step = 1;
};

/// These convert as `Tensor::cast` does. `Wide` is one of the three computing types.
template <class Wide>
void load_lane(const Tensor& tensor, Lane lane, Wide* values);
template <class Wide>
void store_lane(Tensor& tensor, Lane lane, const Wide* values);

/// Keys that put the wanted elements of `lane` first, so that one search serves every type. NaN gets `nan_key`.
void load_sort_keys(const Tensor& x, Lane lane, bool largest_first, uint64_t nan_key, CountedVector<uint64_t>& keys);

/// The lines of a dense tensor along one axis, numbered in the order of the other axes.
class Lanes {
 public:
  Lanes(const Shape& shape, int64_t axis);
  int64_t count() const { return outer_ * inner_; }
  int64_t length() const { return length_; }
  Lane operator[](int64_t index) const { return {index / inner_ * length_ * inner_ + index % inner_, length_, inner_}; }

 private:
  int64_t outer_, length_, inner_;
};

/// Steps through a shape in row-major order, and follows the offsets of a few operands that have their own strides.
class Walk {
 public:
  static constexpr size_t kMostOperands = 4;
  struct Axis {
    int64_t size = 1;
    std::array<int64_t, kMostOperands> strides{};
  };

  /// Neighbouring axes that every operand crosses evenly are merged.
  Walk(const Shape& shape, const std::vector<Shape>& strides);

  /// Before the first step, these take an axis out of the walk for the caller to loop over.
  Axis take_innermost();
  Axis take_densest(size_t operand);

  bool done() const { return done_; }
  void next();
  int64_t offset(size_t operand) const { return offsets_[operand]; }

 private:
  std::vector<Axis> axes_;
  std::vector<int64_t> position_;
  std::array<int64_t, kMostOperands> offsets_{};
  bool done_ = false;
};

/// Where a block of elements lies in a tensor.
struct StridedView {
  int64_t offset = 0;
  Shape strides;
};

void copy_block(const Shape& shape, const Tensor& from, const StridedView& source, Tensor& to,
                const StridedView& target);
void copy_elements(const Tensor& from, int64_t source, Tensor& to, int64_t target, int64_t count);
/// Fills `to` with the elements of `from`, which has as many, converted to its type.
void convert_into(const Tensor& from, Tensor& to);
/// Fills `to` with the slices of `from` at `indices` along `axis`. The indices are in range.
void take_slices(const Tensor& from, int axis, std::span<const int64_t> indices, Tensor& to);

}  // namespace ingot
