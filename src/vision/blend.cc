#include "vision/blend.h"

#define HWY_DISABLED_TARGETS (~(HWY_SCALAR | HWY_EMU128 | HWY_AVX2 | HWY_NEON))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "vision/blend.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ingot::HWY_NAMESPACE {
namespace {

/// `kCount` bytes of one row of the result, whose sums stay in registers.
template <int kCount>
HWY_INLINE void blend_run(const uint8_t* from, const int32_t* indices, const int32_t* weights, int64_t taps,
                          uint8_t* to, int64_t length) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<int32_t, kCount> words;
  const hn::Rebind<uint8_t, decltype(words)> bytes;
  constexpr int kLanes = hn::MaxLanes(words);
  hn::Vec<decltype(words)> sums[kCount / kLanes];
#pragma GCC unroll 8
  for (auto& sum : sums) sum = hn::Set(words, 1 << (kBlendBits - 1));
  for (int64_t tap = 0; tap < taps; ++tap) {
    const uint8_t* row = from + indices[tap] * length;
#pragma GCC unroll 8
    for (int i = 0; i < kCount; i += kLanes)
      sums[i / kLanes] += hn::PromoteTo(words, hn::LoadU(bytes, row + i)) * hn::Set(words, weights[tap]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < kCount; i += kLanes)
    hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<kBlendBits>(sums[i / kLanes])), bytes, to + i);
}

void blend(const uint8_t* from, const int32_t* indices, const int32_t* weights, int64_t taps, uint8_t* to, int64_t rows,
           int64_t length) {
  constexpr int kRun = 32;
  for (; rows > 0; --rows, indices += taps, weights += taps, to += length) {
    int64_t i = 0;
    for (; i + kRun <= length; i += kRun) blend_run<kRun>(from + i, indices, weights, taps, to + i, length);
    for (; i < length; ++i) blend_run<1>(from + i, indices, weights, taps, to + i, length);
  }
}

}  // namespace
}  // namespace ingot::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot {

HWY_EXPORT(blend);

void blend_bytes(const uint8_t* from, const int32_t* indices, const int32_t* weights, int64_t taps, uint8_t* to,
                 int64_t rows, int64_t length) {
  HWY_DYNAMIC_DISPATCH(blend)(from, indices, weights, taps, to, rows, length);
}

}  // namespace ingot
#endif
