#include "cpu/steps/saturation_guard.h"

#include <algorithm>

namespace ingot::cpu {

SaturationGuard::SaturationGuard(const Target& target, const IntegerFilters& filters, const FilterLayout& layout,
                                 int64_t rows, ScratchLayout& scratch)
    : filters_(filters),
      kernels_(saturation_kernels(target.isa)),
      bounded_(integer_gemm(target.isa, IntegerFactors::bounded_quads)),
      masked_(integer_gemm(target.isa, IntegerFactors::masked_quads)),
      // Inputs about a zero point near 128 are large half of the time.
      surveys_(layout.groups == 1 && filters.input_zero < 96 && 2 * rows * filters.words <= INT32_MAX),
      end_(scratch.add<LargePair*>(1)),
      pairs_(scratch.add<LargePair>(surveys_ ? most_pairs(rows) : 0)),
      split_(scratch.add<int32_t>(2 * filters.words * layout.panels[0].width)) {}

/// By a count of instructions, not a timing, mending a pair costs about what the masks add to 64 words.
int64_t SaturationGuard::most_pairs(int64_t rows) const { return rows * filters_.words / 64; }

void SaturationGuard::survey(const Frame& frame, int thread, const Gemm<int32_t>& block) const {
  LargePair* end = surveys_ ? frame.scratch<LargePair>(thread, pairs_) : nullptr;
  const LargePair* limit = end ? end + most_pairs(block.rows) : nullptr;
  const bool is_one_run = !block.table && block.a_pitch == block.depth;
  const int64_t runs = is_one_run ? 1 : block.rows * block.segments;
  const int64_t words = is_one_run ? block.rows * block.depth : block.depth;
  for (int64_t i = 0; end && i < runs; ++i) {
    const void* run = block.table ? block.table[i] : static_cast<const int32_t*>(block.a) + i * block.a_pitch;
    end = kernels_.find(static_cast<const uint8_t*>(run), 4 * words, 2 * i * words, end, limit);
  }
  end_of_pairs(frame, thread) = end;
}

void SaturationGuard::begin_panel(const Frame& frame, int thread, const Panel& panel, Gemm<int32_t>& gemm) const {
  if (end_of_pairs(frame, thread)) return;
  auto* split = frame.scratch<int32_t>(thread, split_);
  kernels_.split_signs(gemm.b, filters_.words, panel.width, split);
  gemm.b = split;
  gemm.bias = filters_.masked_offsets + panel.column;
}

void SaturationGuard::multiply(const Frame& frame, int thread, const Panel& panel, int64_t row,
                               const Gemm<int32_t>& gemm) const {
  const LargePair* end = end_of_pairs(frame, thread);
  if (!end) return masked_.run(gemm);
  bounded_.run(gemm);
  const int64_t row_pairs = 2 * filters_.words;
  const auto start_of = [&](int64_t first) {
    return std::ranges::lower_bound(frame.scratch<const LargePair>(thread, pairs_), end, first * row_pairs, {},
                                    &LargePair::place);
  };
  kernels_.mend(gemm, panel.width, {start_of(row), start_of(row + gemm.rows)}, row * row_pairs, row_pairs);
}

}  // namespace ingot::cpu
