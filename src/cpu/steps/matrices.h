// The factors of a product of two activations.
#pragma once

#include <algorithm>

#include "cpu/steps/step.h"

namespace ingot::cpu {

/// A matrix for each entry of a batch, which the other axes of a slot broadcast to.
struct Matrices {
  Matrices() = default;
  /// `stored` is the slot's shape.
  Matrices(int slot, const Shape& stored, const Shape& batch)
      : Matrices(slot, work::Part{stored, dense_strides(stored), 0}, batch) {}
  Matrices(int slot, const work::Part& part, const Shape& batch)
      : slot(slot), first(part.offset), sizes(batch), strides(part.strides) {
    Shape shape = part.shape;
    strides.insert(strides.begin(), batch.size() + 2 - shape.size(), 0);
    shape.insert(shape.begin(), batch.size() + 2 - shape.size(), 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] = shape[axis] == 1 ? 0 : strides[axis];
    rows = shape[batch.size()];
    columns = shape.back();
    pitch = strides[batch.size()];
  }

  template <class T = float>
  T* at(const Frame& frame, int64_t entry, int64_t row = 0) const {
    int64_t offset = first + row * pitch;
    for (size_t axis = sizes.size(); axis-- > 0; entry /= sizes[axis]) offset += entry % sizes[axis] * strides[axis];
    return frame.at<T>(slot) + offset;
  }

  /// Rows that lie far apart are not fetched ahead by themselves.
  void prefetch(const Frame& frame, int64_t entry, int64_t row, int64_t count) const {
    const float* start = at(frame, entry);
    for (const int64_t end = std::min(row + count, rows); row < end; ++row) {
      for (int64_t column = 0; column < columns; column += 16) __builtin_prefetch(start + row * pitch + column, 0, 2);
    }
  }

  int slot = -1;
  int64_t first = 0, rows = 0, columns = 0, pitch = 0;
  Shape sizes, strides;
};

/// Into how many parts to cut `rows`, so that there are tasks for all threads and each part fits the cache.
inline int64_t row_parts(const Target& target, int64_t other_tasks, int64_t rows, int64_t row_bytes) {
  const int64_t for_threads =
      target.threads == 1 ? 1 : std::min(ceil_div(4 * target.threads, other_tasks), ceil_div(rows, 24));
  return std::max(for_threads, ceil_div(rows, std::clamp<int64_t>(target.caches.l2 / 4 / row_bytes, 24, 768)));
}

}  // namespace ingot::cpu
