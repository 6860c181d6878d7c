// Requantises a tile of sums while it is in AVX-512's registers. Included once per target.
#if defined(INGOT_CPU_CODES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_CODES_INL
#undef INGOT_CPU_CODES_INL
#else
#define INGOT_CPU_CODES_INL
#endif

#include <bit>

#include "cpu/kernels/gemm-inl.h"
#include "cpu/kernels/requantize-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

/// A vector's whole chain of operations is longer than the core looks ahead. So the tile goes through a few at a time,
/// and the empty statement keeps the compiler to that order.
template <int kRows>
HWY_INLINE void set_each(Floats (&values)[kRows][kPanelVectors], const auto& compute) {
  INGOT_UNROLL
  for (int at = 0; at < kRows * kPanelVectors; ++at) {
    auto value = compute(at / kPanelVectors, at % kPanelVectors).raw;
    asm volatile("" : "+v"(value));
    values[at / kPanelVectors][at % kPanelVectors] = Floats{value};
  }
}

template <int kRows>
HWY_INLINE void divide_each(Floats (&values)[kRows][kPanelVectors], const Reciprocal by) {
  set_each(values, [&](int i, int v) HWY_ATTR { return divide(values[i][v], by); });
}

/// To whole steps.
template <int kRows>
HWY_INLINE void round_each(Floats (&values)[kRows][kPanelVectors], const Clamp bounds, const Reciprocal by) {
  set_each(values, [&](int i, int v) HWY_ATTR { return clamp(values[i][v], splat(bounds.low), splat(bounds.high)); });
  divide_each(values, by);
  set_each(values, [&](int i, int v) HWY_ATTR { return hn::Round(values[i][v]); });
}

template <int kRows, class Byte>
HWY_INLINE void mix_each(Floats (&values)[kRows][kPanelVectors], const Mixture by, const Byte* codes, int64_t pitch) {
  set_each(values, [&](int i, int v) HWY_ATTR {
    if (i > 0 && v == 0) codes = stepped(codes + pitch);
    return mix(values[i][v], load(codes + v * kLanes), by);
  });
}

template <int kRows>
HWY_INLINE void add_residual(Floats (&values)[kRows][kPanelVectors], const Requantization& how, const uint8_t* codes,
                             int64_t pitch) {
  // These bits make a byte the float that is 2^23 more, and a signed one 128 more again.
  const int bits = 0x4B000000 | (how.signed_addend ? 128 : 0);
  const Floats zero = splat(std::bit_cast<float>(bits) + how.addend.zero_point);
  const Floats scale = splat(how.addend.scale);
  set_each(values, [&](int i, int v) HWY_ATTR {
    if (i > 0 && v == 0) codes = stepped(codes + pitch);
    const Int32s code = hn::PromoteTo(kI32, load_lanes(codes + v * kLanes));
    return values[i][v] + (hn::BitCast(kF32, hn::Xor(code, hn::Set(kI32, bits))) - zero) * scale;
  });
}

/// Signed codes are made as unsigned ones, whose first bit is then flipped.
template <int kRows>
HWY_INLINE void store_codes(Floats (&steps)[kRows][kPanelVectors], const Requantization& how, uint8_t* codes,
                            int64_t pitch) {
  const hn::ScalableTag<uint8_t> bytes;
  const int shift = how.signed_result ? 128 : 0;
  const int zero_point = static_cast<int>(how.result.zero_point) + shift;
  const auto store_rows = [&](bool shifts, const auto& adjust) HWY_ATTR __attribute__((always_inline)) {
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Int32s row[] = {nearest(steps[i][0]), nearest(steps[i][1]), nearest(steps[i][2]), nearest(steps[i][3])};
      if (i > 0) codes = stepped(codes + pitch);
      hn::StoreU(adjust(pack_four<uint8_t>(row, shifts, hn::Set(kI32, zero_point))), bytes, codes);
    }
  };
  if (shift == 0 && zero_point == 0 && how.highest - how.lowest == 255)
    return store_rows(false, [](auto packed) HWY_ATTR { return packed; });
  const auto lowest = hn::Set(bytes, static_cast<uint8_t>(how.lowest + shift));
  const auto highest = hn::Set(bytes, static_cast<uint8_t>(how.highest + shift));
  const auto flip = hn::Set(bytes, static_cast<uint8_t>(shift));
  store_rows(true, [&](auto packed) HWY_ATTR { return hn::Xor(hn::Min(hn::Max(packed, lowest), highest), flip); });
}

template <bool kAdds>
struct CodesProduct {
  using Word = int32_t;
  static HWY_INLINE Int32s multiply_add(Int32s a, Int32s b, Int32s sum) { return add_byte_dots(a, b, sum); }

  template <int kRows>
  static HWY_INLINE void fetch(const Gemm<int32_t>& gemm, int64_t row) {
    const auto& job = static_cast<const CodesGemm&>(gemm);
    const uint8_t* codes = job.codes + row * job.codes_pitch;
    const uint8_t* residual = kAdds ? job.residual + row * job.residual_pitch : codes;
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) {
      prefetch_to_write(codes, i * job.codes_pitch);
      if (kAdds && residual != codes) prefetch(residual, i * job.residual_pitch);
    }
  }

  template <int kRows>
  static HWY_INLINE void finish(const Gemm<int32_t>& gemm, int64_t row, Int32s (&sums)[kRows][kPanelVectors]) {
    const auto& job = static_cast<const CodesGemm&>(gemm);
    const Requantization& how = *job.how;
    Floats values[kRows][kPanelVectors];
    const float* scale = how.scale + job.column;
    const float* bias = how.bias + job.column;
    set_each(values, [&](int i, int v) HWY_ATTR { return hn::ConvertTo(kF32, sums[i][v]) * load(scale + v * kLanes); });
    set_each(values, [&](int i, int v) HWY_ATTR { return values[i][v] + load(bias + v * kLanes); });
    const Shortcuts& shortcuts = *job.shortcuts;
    const uint8_t* residual = kAdds ? job.residual + row * job.residual_pitch : nullptr;
    if (kAdds && how.rounding) round_each(values, how.rounding->clamp, shortcuts.rounding);
    if (kAdds && shortcuts.mixture) {
      how.signed_addend
          ? mix_each(values, *shortcuts.mixture, reinterpret_cast<const int8_t*>(residual), job.residual_pitch)
          : mix_each(values, *shortcuts.mixture, residual, job.residual_pitch);
    } else {
      if (kAdds && how.rounding) {
        const Floats step = splat(how.rounding->step);
        set_each(values, [&](int i, int v) HWY_ATTR { return values[i][v] * step; });
      }
      if (kAdds) add_residual(values, how, residual, job.residual_pitch);
      divide_each(values, shortcuts.result);
    }
    store_codes(values, how, job.codes + row * job.codes_pitch, job.codes_pitch);
  }
};

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
