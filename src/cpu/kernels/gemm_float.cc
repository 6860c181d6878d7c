#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/gemm_float.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

struct FloatProduct {
  using Word = float;
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return hn::MulAdd(a, b, sum); }
};
constexpr GemmKernel<float> kFloatGemm = kGemmKernel<FloatProduct>;

template <int kRows, int kColumns>
HWY_INLINE void multiply_thin_tile(const Gemm<float>& gemm, int64_t row) {
  Floats sums[kRows * kColumns];
  INGOT_UNROLL
  for (int i = 0; i < kRows * kColumns; ++i) sums[i] = splat(0);
  for (int64_t segment = 0; segment < gemm.segments; ++segment) {
    const float* a[kRows];
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int64_t at = (row + i) * gemm.a_pitch;
      a[i] = gemm.table ? static_cast<const float*>(gemm.table[at + segment]) + gemm.a_offset
                        : static_cast<const float*>(gemm.a) + at;
    }
    for (int64_t k = 0; k < gemm.depth; k += kLanes) {
      INGOT_UNROLL
      for (int j = 0; j < kColumns; ++j) {
        const Floats b = load(gemm.b + (j * gemm.segments + segment) * gemm.depth + k, gemm.depth - k);
        INGOT_UNROLL
        for (int i = 0; i < kRows; ++i)
          sums[i * kColumns + j] = hn::MulAdd(load(a[i] + k, gemm.depth - k), b, sums[i * kColumns + j]);
      }
    }
  }
  INGOT_UNROLL
  for (int at = 0; at < kRows * kColumns; ++at) {
    const int64_t i = row + at / kColumns;
    const int j = at % kColumns;
    const float sum = hn::GetLane(hn::SumOfLanes(kF32, sums[at])) + (gemm.bias ? gemm.bias[j] : 0) +
                      (gemm.addend ? gemm.addend[i * gemm.addend_pitch + j] : 0);
    gemm.c[i * gemm.c_pitch + j] = std::clamp(sum, gemm.clamp.low, gemm.clamp.high);
  }
}

constexpr int kThinColumns = kLanes / 4;

template <int kColumns = kThinColumns>
void multiply_thin(const Gemm<float>& gemm) {
  if constexpr (kColumns > 1) {
    if (gemm.columns < kColumns) return multiply_thin<kColumns - 1>(gemm);
  }
  int64_t row = 0;
  for (; row + 4 <= gemm.rows; row += 4) multiply_thin_tile<4, kColumns>(gemm, row);
  for (; row < gemm.rows; ++row) multiply_thin_tile<1, kColumns>(gemm, row);
}

constexpr GemmKernel<float> kThinGemm = {multiply_thin<>, kLanes, kThinColumns, 4};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

GemmKernel<float> float_gemm(Isa isa) { return INGOT_FOR_ISA(isa, kFloatGemm); }
GemmKernel<float> thin_gemm(Isa isa) { return INGOT_FOR_ISA(isa, kThinGemm); }

}  // namespace ingot::cpu
#endif
