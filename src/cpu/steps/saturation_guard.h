#pragma once

#include "cpu/kernels/saturation.h"
#include "cpu/steps/integer_filters.h"

namespace ingot::cpu {

/// Multiplies by weights that are too large for `bounded_quads`. Few inputs are large after a ReLU, so a block with few
/// large pairs still takes that kernel, and has its sums mended. Any other takes `masked_quads`.
class SaturationGuard {
 public:
  /// For blocks of up to `rows`.
  SaturationGuard(const Target& target, const IntegerFilters& filters, const FilterLayout& layout, int64_t rows,
                  ScratchLayout& scratch);

  /// Looks through the left factor of a whole block.
  void survey(const Frame& frame, int thread, const Gemm<int32_t>& block) const;
  /// Comes before a panel's calls of `multiply`, and may give `gemm` other weights.
  void begin_panel(const Frame& frame, int thread, const Panel& panel, Gemm<int32_t>& gemm) const;
  /// For the rows of the block from `row` on.
  void multiply(const Frame& frame, int thread, const Panel& panel, int64_t row, const Gemm<int32_t>& gemm) const;

 private:
  /// Null if the block has too many.
  LargePair*& end_of_pairs(const Frame& frame, int thread) const { return *frame.scratch<LargePair*>(thread, end_); }
  int64_t most_pairs(int64_t rows) const;

  IntegerFilters filters_;
  const SaturationKernels& kernels_;
  GemmKernel<int32_t> bounded_, masked_;
  bool surveys_;
  size_t end_, pairs_, split_;
};

}  // namespace ingot::cpu
