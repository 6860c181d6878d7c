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

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

GemmKernel<float> float_gemm(Isa isa) { return INGOT_FOR_ISA(isa, kFloatGemm); }

}  // namespace ingot::cpu
#endif
