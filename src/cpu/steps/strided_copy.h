#pragma once

#include "cpu/kernels/rows.h"
#include "cpu/steps/step.h"

namespace ingot::cpu {

/// Copies a block of elements between two slots, each with strides of its own.
class StridedCopy {
 public:
  struct Side {
    int slot;
    int64_t offset;  ///< In elements, as are the strides.
    Shape strides;
  };
  StridedCopy(const StepContext& context, const Shape& shape, const Side& from, const Side& to);

  /// Slot -1 as the source stands for zeros.
  void run(const Frame& frame) const;

 private:
  struct Loop {
    int64_t size = 1, from = 0, to = 0;
  };
  void copy_plane(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const;

  Side from_, to_;
  int64_t element_bytes_;
  const RowKernels* kernels_;
  /// The loop that is densest in the output, the densest of the others in the input, and the rest.
  Loop columns_, rows_;
  Loop inner_;  ///< A few planes whose rows lie between each other, and so go to one thread.
  std::vector<Loop> outer_;
  int64_t planes_ = 1;
};

}  // namespace ingot::cpu
