// Integer products on Arm's I8MM, whose instruction multiplies two rows of 8 bytes by two columns.
#include "cpu/kernels/matrix_units.h"
#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/i8mm.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/gemm-inl.h"

#if HWY_TARGET == HWY_NEON
HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

template <int kVectors>
struct OctetPanel {
  static constexpr int kMostRows = 6;

  /// Each of `squares` holds the sums of two rows by two columns. An odd row is paired with itself.
  template <int kRows>
  static void tile(const Gemm<int32_t>& gemm, int64_t row, Lookahead& next_a, Lookahead& next_b) {
    constexpr int kPairs = (kRows + 1) / 2;
    int32x4_t squares[kPairs][2 * kVectors];
    INGOT_UNROLL
    for (int c = 0; c < 2 * kVectors; ++c) {
      const int32x2_t bias = gemm.bias ? vld1_s32(gemm.bias + 2 * c) : vdup_n_s32(0);
      INGOT_UNROLL
      for (int i = 0; i < kPairs; ++i) squares[i][c] = vcombine_s32(bias, bias);
    }
    const int32_t* b = gemm.b;
    for (int64_t segment = 0; segment < gemm.segments; ++segment) {
      const int8_t* a[kRows];
      INGOT_UNROLL
      for (int i = 0; i < kRows; ++i) {
        a[i] = gemm.table
                   ? static_cast<const int8_t*>(gemm.table[(row + i) * gemm.a_pitch + segment]) + gemm.a_offset * 4
                   : static_cast<const int8_t*>(gemm.a) + (row + i) * gemm.a_pitch * 4;
      }
      for (int64_t byte = 0; byte < gemm.depth * 4; byte += 8, b += 2 * kVectors * kLanes) {
        next_a.advance();
        next_b.advance();
        int8x16_t rows[kPairs];
        INGOT_UNROLL
        for (int i = 0; i < kPairs; ++i)
          rows[i] = vcombine_s8(vld1_s8(a[2 * i] + byte), vld1_s8(a[std::min(2 * i + 1, kRows - 1)] + byte));
        INGOT_UNROLL
        for (int c = 0; c < 2 * kVectors; ++c) {
          const int32x4_t columns = vld1q_s32(b + c * kLanes);
          INGOT_UNROLL
          for (int i = 0; i < kPairs; ++i) {
            asm volatile(".arch armv8.2-a+crypto+i8mm\n\tsmmla %0.4s, %1.16b, %2.16b"
                         : "+w"(squares[i][c])
                         : "w"(rows[i]), "w"(columns));
          }
        }
      }
    }
    Int32s sums[kRows][kVectors];
    INGOT_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const Int32s left(squares[i / kVectors / 2][i % kVectors * 2]);
      const Int32s right(squares[i / kVectors / 2][i % kVectors * 2 + 1]);
      sums[i / kVectors][i % kVectors] =
          i / kVectors % 2 ? hn::ConcatUpperUpper(kI32, right, left) : hn::ConcatLowerLower(kI32, right, left);
    }
    finish_tile(gemm, row, sums);
  }

  static void run(const Gemm<int32_t>& gemm) {
    if constexpr (kVectors > 1) {
      if (gemm.columns <= (kVectors - 1) * kLanes) return OctetPanel<kVectors - 1>::run(gemm);
    }
    static constexpr std::array kTiles = {tile<1>, tile<2>, tile<3>, tile<4>, tile<5>, tile<kMostRows>};
    const int64_t turns = (gemm.rows + kMostRows - 1) / kMostRows * gemm.segments * gemm.depth / 2;
    Lookahead next_a(gemm.next_a, gemm.b, turns);
    Lookahead next_b(gemm.next_b, gemm.b, turns);
    for (int64_t row = 0; row < gemm.rows; row += kMostRows)
      kTiles[std::min<int64_t>(gemm.rows - row, kMostRows) - 1](gemm, row, next_a, next_b);
  }
};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace ingot::cpu {

void multiply_octets(const Gemm<int32_t>& gemm) { N_NEON::OctetPanel<N_NEON::kPanelVectors>::run(gemm); }

}  // namespace ingot::cpu
#endif
