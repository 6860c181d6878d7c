#include "cpu/kernels/bf16.h"

#include <cmath>

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/bf16.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/gemm-inl.h"
#include "cpu/kernels/math-inl.h"

// Highway has no target for these instructions.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON
HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

struct Bf16Product {
  using Word = float;
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
    auto result = sum.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vdpbf16ps %2, %1, %0" : "+v"(result) : "v"(a.raw), "v"(b.raw));
#else
    asm(".arch armv8.2-a+crypto+bf16\n\tbfdot %0.4s, %1.8h, %2.8h" : "+w"(result) : "w"(a.raw), "w"(b.raw));
#endif
    return Floats{result};
  }
};

/// The lanes of `first` and then those of `second`, rounded to nearest.
HWY_INLINE Floats narrowed(Floats first, Floats second) {
  auto result = first.raw;
#if HWY_TARGET == HWY_AVX3
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(result) : "v"(first.raw), "v"(second.raw));
#else
  asm(".arch armv8.2-a+crypto+bf16\n\tbfcvtn %0.4h, %1.4s\n\tbfcvtn2 %0.8h, %2.4s"
      : "=&w"(result)
      : "w"(first.raw), "w"(second.raw));
#endif
  return Floats{result};
}

/// For any `count`, with `filler` from there on.
HWY_INLINE Floats load_or(const float* from, int64_t count, Floats filler) {
  return count <= 0 ? filler : first_or(load(from, count), count, filler);
}

void narrow(const Narrowing& given) {
  const Narrowing job = given;
  const hn::ScalableTag<uint16_t> halves;
  for (int64_t row = 0; row < job.rows; ++row) {
    auto* to = reinterpret_cast<uint16_t*>(job.output + row * job.output_pitch);
    for (int64_t segment = 0; segment < job.segments; ++segment, to += job.length) {
      const float* from = job.offset + (job.table ? static_cast<const float*>(job.table[row * job.segments + segment])
                                                  : job.input + row * job.input_pitch);
      int64_t i = 0;
      for (; i + 2 * kLanes <= job.length; i += 2 * kLanes)
        hn::StoreU(hn::BitCast(halves, narrowed(load(from + i), load(from + i + kLanes))), halves, to + i);
      if (i == job.length) continue;
      const Floats second = load_or(from + i + kLanes, job.length - i - kLanes, splat(0));
      hn::StoreU(hn::BitCast(halves, narrowed(load(from + i, job.length - i), second)), halves, to + i);
    }
  }
}

void pack(const float* from, int64_t pitch, int64_t depth, int64_t columns, float* panel) {
  const hn::ScalableTag<uint16_t> halves;
  const hn::Half<hn::ScalableTag<uint16_t>> half;
  const hn::ScalableTag<uint32_t> words;
  for (int64_t k = 0; k < depth; k += 2, from += 2 * pitch) {
    for (int64_t i = 0; i < columns; i += kLanes, panel += kLanes) {
      const Floats odd = k + 1 < depth ? load(from + pitch + i, columns - i) : splat(0);
      const auto both = hn::BitCast(halves, narrowed(load(from + i, columns - i), odd));
      const auto low = hn::PromoteTo(words, hn::LowerHalf(half, both));
      store(hn::BitCast(kF32, low | hn::ShiftLeft<16>(hn::PromoteTo(words, hn::UpperHalf(half, both)))), panel);
    }
  }
}

/// Within 1.2e-4 of exp(x), for x up to 0.
HWY_INLINE Floats rough_exp(Floats x) {
  const Floats magic = splat(12582912.0F + 127);
  const Floats power = at_least(x * splat(std::numbers::log2e_v<float>), splat(-127));
  const Floats biased = power + magic;
  const Floats series = polynomial(power - (biased - magic), 1.0F, 0.69328293F, 0.24221096F, 0.05500893F);
  // The factor is 0 at -127.
  return series * hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kI32, biased)));
}

float exponentiate(float* row, int64_t length) {
  const Floats hidden = splat(-INFINITY);
  const int64_t whole = length - length % (2 * kLanes);
  const Floats last[2] = {load_or(row + whole, length - whole, hidden),
                          load_or(row + whole + kLanes, length - whole - kLanes, hidden)};
  // A NaN that this loses still spoils the sum.
  Floats peaks[2] = {last[0], last[1]};
  for (int64_t i = 0; i < whole; i += 2 * kLanes) {
    peaks[0] = hn::Max(peaks[0], load(row + i));
    peaks[1] = hn::Max(peaks[1], load(row + i + kLanes));
  }
  const Floats peak = hn::MaxOfLanes(kF32, hn::Max(peaks[0], peaks[1]));
  Floats total = splat(0);
  const auto raise = [&](Floats first, Floats second, int64_t i) HWY_ATTR {
    // Summing the rounded weights lets the division undo the error that they share.
    const Floats weights = narrowed(rough_exp(first - peak), rough_exp(second - peak));
    total = Bf16Product::multiply_add(weights, narrowed(splat(1), splat(1)), total);
    store(weights, row + i / 2);
  };
  for (int64_t i = 0; i < whole; i += 2 * kLanes) raise(load(row + i), load(row + i + kLanes), i);
  if (whole < length) raise(last[0], last[1], whole);
  return hn::GetLane(hn::SumOfLanes(kF32, total));
}

constexpr Bf16Kernels kBf16Kernels = {kGemmKernel<Bf16Product>, narrow, pack, exponentiate};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ingot::cpu {

const Bf16Kernels& bf16_kernels() {
#if HWY_ARCH_X86
  return N_AVX3::kBf16Kernels;
#else
  return N_NEON::kBf16Kernels;
#endif
}

}  // namespace ingot::cpu
#endif
