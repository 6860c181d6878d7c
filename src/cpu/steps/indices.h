#pragma once

#include "base/error.h"
#include "cpu/steps/step.h"

namespace ingot::cpu {

/// A slot of int32 or int64 indices into one axis of a tensor.
class Indices {
 public:
  Indices(const StepContext& context, int slot, const Shape& indexed, int axis)
      : slot_(slot),
        wide_(context.slot(slot).dtype == DType::int64),
        axis_(axis),
        size_(indexed[axis]),
        shape_(indexed) {}

  /// Entry `position`, made positive. Throws if it is out of range.
  int64_t at(const Frame& frame, int64_t position) const {
    const int64_t index = wide_ ? frame.at<int64_t>(slot_)[position] : frame.at<int32_t>(slot_)[position];
    if (index < -size_ || index >= size_) [[unlikely]]
      reject(index);
    return index < 0 ? index + size_ : index;
  }

  /// Calls `visit(i, entry)` for `count` entries: from `first` on, every `step`th.
  template <class Visit>
  void for_each(const Frame& frame, int64_t first, int64_t step, int64_t count, Visit visit) const {
    const auto walk = [=, this, size = size_](const auto* entry) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i, entry += step) {
        int64_t index = *entry;
        if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(size)) {
          if (index < -size || index >= size) [[unlikely]]
            reject(index);
          index += size;
        }
        visit(i, index);
      }
    };
    wide_ ? walk(frame.at<int64_t>(slot_) + first) : walk(frame.at<int32_t>(slot_) + first);
  }

 private:
  [[noreturn, gnu::noinline]] void reject(int64_t index) const {
    fail(ErrorCode::invalid_argument, "index {} is out of range for axis {} of {}", index, axis_,
         ingot::to_string(shape_));
  }

  int slot_;
  bool wide_;
  int axis_;
  int64_t size_;
  Shape shape_;
};

}  // namespace ingot::cpu
