#include "cpu/kernels/saturation.h"

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/saturation.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

LargePair* find_large_pairs(const uint8_t* run, int64_t bytes, int64_t place, LargePair* end, const LargePair* limit) {
  constexpr int64_t kBytes = 4 * kLanes;
  const hn::ScalableTag<uint8_t> singles;
  const hn::ScalableTag<uint16_t> pairs;
  const hn::ScalableTag<int16_t> sums;
  for (int64_t start = 0; start < bytes; start += kBytes) {
    const auto both = hn::BitCast(pairs, bytes < kBytes ? load_first(singles, run, bytes)
                                                        : hn::LoadU(singles, run + std::min(start, bytes - kBytes)));
    const auto sum = hn::BitCast(sums, hn::And(both, hn::Set(pairs, 0xFF)) + hn::ShiftRight<8>(both));
    if (HWY_LIKELY(hn::AllFalse(sums, sum > hn::Set(sums, 256)))) continue;
    for (int64_t i = start; i < std::min(start + kBytes, bytes); i += 2) {
      if (run[i] + run[i + 1] <= 256) continue;
      if (end == limit) return nullptr;
      *end++ = {static_cast<int32_t>(place + i / 2), run[i], run[i + 1]};
    }
  }
  return end;
}

void mend_sums(const Gemm<int32_t>& gemm, int64_t width, std::span<const LargePair> pairs, int64_t place,
               int64_t row_pairs) {
  int32_t* sums = gemm.c;
  for (const LargePair& pair : pairs) {
    for (; pair.place >= place + row_pairs; place += row_pairs) sums += gemm.c_pitch;
    const int64_t index = pair.place - place;
    for (int64_t column = 0; column < gemm.columns; column += kLanes) {
      const Int32s weights = hn::ShiftLeftSame(load_lanes(gemm.b + index / 2 * width + column), index % 2 ? 0 : 16);
      const Int32s exact = hn::ShiftRight<24>(hn::ShiftLeft<8>(weights)) * hn::Set(kI32, pair.first) +
                           hn::ShiftRight<24>(weights) * hn::Set(kI32, pair.second);
      const Int32s lost = exact - hn::Min(hn::Max(exact, hn::Set(kI32, INT16_MIN)), hn::Set(kI32, INT16_MAX));
      store_lanes(load_lanes(sums + column, gemm.columns - column) + lost, sums + column, gemm.columns - column);
    }
  }
}

void split_signs(const int32_t* panel, int64_t rows, int64_t width, int32_t* split) {
  const hn::ScalableTag<int8_t> bytes;
  for (; rows > 0; --rows, panel += width, split += 2 * width) {
    for (int64_t column = 0; column < width; column += kLanes) {
      const auto weights = hn::BitCast(bytes, load_lanes(panel + column));
      const auto masks = hn::Xor(hn::VecFromMask(bytes, weights < hn::Zero(bytes)), hn::Set(bytes, INT8_MIN));
      store_lanes(hn::BitCast(kI32, hn::Abs(weights)), split + column);
      store_lanes(hn::BitCast(kI32, masks), split + width + column);
    }
  }
}

constexpr SaturationKernels kSaturationKernels = {find_large_pairs, mend_sums, split_signs};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

const SaturationKernels& saturation_kernels(Isa isa) { return INGOT_FOR_ISA(isa, kSaturationKernels); }

}  // namespace ingot::cpu
#endif
