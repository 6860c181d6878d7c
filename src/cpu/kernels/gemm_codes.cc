// A product of bytes that requantises its sums while they are in registers.
#include "cpu/kernels/integer.h"
#include "cpu/kernels/matrix_units.h"
#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/gemm_codes.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/codes-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

void multiply_to_codes(const CodesGemm& job) {
  (job.residual ? GemmPanel<CodesProduct<true>, kPanelVectors>::run
                : GemmPanel<CodesProduct<false>, kPanelVectors>::run)(job);
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ingot::cpu {

CodesKernel codes_gemm([[maybe_unused]] Isa isa) {
#if HWY_ARCH_X86
  if (integer_gemm(isa, integer_factors(isa)).strip_rows > 0) return multiply_to_codes_in_tiles;
  if (has_vnni(isa) && isa >= Isa::avx512) return N_AVX3::multiply_to_codes;
#endif
  return nullptr;
}

}  // namespace ingot::cpu
#endif
