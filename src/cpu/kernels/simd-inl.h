// Vector types, and the loads, stores and comparisons that Highway lacks. Included once per target.
#if defined(INGOT_CPU_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_SIMD_INL
#undef INGOT_CPU_SIMD_INL
#else
#define INGOT_CPU_SIMD_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kF32;
inline constexpr hn::ScalableTag<int32_t> kI32;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Int32s = hn::Vec<hn::ScalableTag<int32_t>>;

inline constexpr int64_t kLanes = hn::MaxLanes(kF32);
inline constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 32 : 16;

HWY_INLINE Floats splat(float value) { return hn::Set(kF32, value); }

/// The first `count` lanes, and zeros. Touches no memory past them.
template <class D, class T = hn::TFromD<D>>
HWY_INLINE hn::Vec<D> load_first(D tag, const T* from, int64_t count) {
#if HWY_TARGET == HWY_AVX3
  return hn::MaskedLoad(hn::FirstN(tag, count), tag, from);
#else
#if HWY_TARGET == HWY_AVX2
  if constexpr (sizeof(T) == 4) return hn::MaskedLoad(hn::FirstN(tag, count), tag, from);
#endif
  T lanes[hn::MaxLanes(D())] = {};
  std::memcpy(lanes, from, count * sizeof(T));
  return hn::LoadU(tag, lanes);
#endif
}

template <class D, class T = hn::TFromD<D>>
HWY_INLINE void store_first(hn::Vec<D> value, D tag, T* to, int64_t count) {
#if HWY_TARGET == HWY_AVX3
  hn::BlendedStore(value, hn::FirstN(tag, count), tag, to);
#else
#if HWY_TARGET == HWY_AVX2
  // In pieces, since a masked store takes AMD's cores dozens of instructions.
  if constexpr (sizeof(T) == 4) {
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, value);
    if (count & 4) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, value);
    }
    if (count & 2) {
      hn::StoreU(hn::LowerHalf(rest), hn::Half<decltype(half)>(), to + (count & 4));
      rest = hn::Shuffle1032(rest);
    }
    if (count & 1) to[count - 1] = hn::GetLane(rest);
    return;
  }
#endif
  T lanes[hn::MaxLanes(D())];
  hn::StoreU(value, tag, lanes);
  std::memcpy(to, lanes, count * sizeof(T));
#endif
}

/// A vector of `T`, or its first `count` lanes if that is fewer.
template <class T>
HWY_INLINE auto load_lanes(const T* from, int64_t count = kLanes) {
  const hn::Rebind<T, hn::ScalableTag<float>> tag;
  return HWY_LIKELY(count >= kLanes) ? hn::LoadU(tag, from) : load_first(tag, from, count);
}

template <class V, class T>
HWY_INLINE void store_lanes(V value, T* to, int64_t count = kLanes) {
  const hn::Rebind<T, hn::ScalableTag<float>> tag;
  HWY_LIKELY(count >= kLanes) ? hn::StoreU(value, tag, to) : store_first(value, tag, to, count);
}

/// As `load_lanes`, converted from float, int32, int8 or uint8.
template <class T>
HWY_INLINE Floats load(const T* from, int64_t count = kLanes) {
  if constexpr (std::is_same_v<T, float>) {
    return load_lanes(from, count);
  } else if constexpr (sizeof(T) == 4) {
    return hn::ConvertTo(kF32, load_lanes(from, count));
  } else {
    return hn::ConvertTo(kF32, hn::PromoteTo(kI32, load_lanes(from, count)));
  }
}

/// Rounds to the nearest integer, ties to even. The value must fit.
HWY_INLINE Int32s nearest(Floats value) {
#if HWY_TARGET == HWY_AVX3
  return Int32s{_mm512_cvtps_epi32(value.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Int32s{_mm256_cvtps_epi32(value.raw)};
#else
  return hn::NearestInt(value);
#endif
}

/// The values must fit `T`, which is 8 bits wide.
template <class T>
HWY_INLINE void store_bytes(Int32s value, T* to, int64_t count = kLanes) {
#if HWY_TARGET == HWY_AVX3
  store_lanes(hn::Vec128<T>{_mm512_cvtepi32_epi8(value.raw)}, to, count);
#else
  store_lanes(hn::DemoteTo(hn::Rebind<T, hn::ScalableTag<float>>(), value), to, count);
#endif
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// Four vectors of steps as one of bytes. Packing saturates. It works within each 128 bits, and the permutation puts
/// the results back in order.
template <class Result>
HWY_INLINE hn::Vec<hn::ScalableTag<Result>> pack_four(const Int32s (&steps)[4], bool shifts, Int32s zero_point) {
#if HWY_TARGET == HWY_AVX3
  __m512i a = _mm512_packs_epi32(steps[0].raw, steps[1].raw);
  __m512i b = _mm512_packs_epi32(steps[2].raw, steps[3].raw);
  if (shifts) {
    const __m512i zero = _mm512_packs_epi32(zero_point.raw, zero_point.raw);
    a = _mm512_adds_epi16(a, zero);
    b = _mm512_adds_epi16(b, zero);
  }
  const __m512i packed = std::is_signed_v<Result> ? _mm512_packs_epi16(a, b) : _mm512_packus_epi16(a, b);
  return {_mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), packed)};
#else
  __m256i a = _mm256_packs_epi32(steps[0].raw, steps[1].raw);
  __m256i b = _mm256_packs_epi32(steps[2].raw, steps[3].raw);
  if (shifts) {
    const __m256i zero = _mm256_packs_epi32(zero_point.raw, zero_point.raw);
    a = _mm256_adds_epi16(a, zero);
    b = _mm256_adds_epi16(b, zero);
  }
  const __m256i packed = std::is_signed_v<Result> ? _mm256_packs_epi16(a, b) : _mm256_packus_epi16(a, b);
  return {_mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
#endif
}
#endif

/// For an integer `T` the values must be ones that it holds.
template <class T>
HWY_INLINE void store(Floats value, T* to, int64_t count = kLanes) {
  if constexpr (std::is_same_v<T, float>) {
    store_lanes(value, to, count);
  } else if constexpr (sizeof(T) == 4) {
    store_lanes(nearest(value), to, count);
  } else {
    store_bytes(nearest(value), to, count);
  }
}

// These pass on a NaN in `value`. x86 returns the second argument if either is NaN.
#if HWY_TARGET == HWY_NEON
HWY_INLINE Floats at_least(Floats value, Floats low) { return Floats(vmaxq_f32(low.raw, value.raw)); }
HWY_INLINE Floats at_most(Floats value, Floats high) { return Floats(vminq_f32(high.raw, value.raw)); }
#else
HWY_INLINE Floats at_least(Floats value, Floats low) { return hn::Max(low, value); }
HWY_INLINE Floats at_most(Floats value, Floats high) { return hn::Min(high, value); }
#endif
HWY_INLINE Floats clamp(Floats value, Floats low, Floats high) { return at_most(at_least(value, low), high); }

// These pass on a NaN in either.
HWY_INLINE Floats larger(Floats a, Floats b) { return hn::IfThenElse(hn::Eq(a, a), at_least(b, a), a); }
HWY_INLINE Floats smaller(Floats a, Floats b) { return hn::IfThenElse(hn::Eq(a, a), at_most(b, a), a); }

/// `value`, with `filler` in the lanes from `count` on.
HWY_INLINE Floats first_or(Floats value, int64_t count, Floats filler) {
  return count >= kLanes ? value : hn::IfThenElse(hn::FirstN(kF32, count), value, filler);
}

/// The same from memory, for any `count`.
HWY_INLINE Floats load_or(const float* from, int64_t count, Floats filler) {
  return count <= 0 ? filler : first_or(load(from, count), count, filler);
}

#if HWY_TARGET != HWY_SSSE3
/// Adds the dot product of each lane's four bytes: unsigned by signed on x86, and both signed on Arm. Highway has no
/// target for these instructions, so the caller must know that the CPU has them.
HWY_INLINE Int32s add_byte_dots(Int32s a, Int32s b, Int32s sum) {
  auto result = sum.raw;
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(result) : "v"(a.raw), "v"(b.raw));
#elif HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(result) : "x"(a.raw), "x"(b.raw));
#else
  asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(result) : "w"(a.raw), "w"(b.raw));
#endif
  return Int32s{result};
}
#endif

// A prefetch never faults, so these take addresses as numbers, which may lie outside any object.
HWY_INLINE void prefetch_to_l2(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}
HWY_INLINE void prefetch(const void* base, int64_t bytes = 0) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes), 0, 3);
}
/// Also takes the line from other cores, which a store would otherwise wait for.
HWY_INLINE void prefetch_to_write(const void* base, int64_t bytes = 0) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* line = reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(base) + bytes);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm volatile("prefetchw %0" : : "m"(*line));  // The compiler's own needs a feature that Highway's targets leave out.
#else
  __builtin_prefetch(line, 1, 3);
#endif
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
