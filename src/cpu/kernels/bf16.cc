#include "cpu/kernels/bf16.h"

#include "cpu/kernels/matrix_units.h"
#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/bf16.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/gemm-inl.h"
#include "cpu/kernels/weights-inl.h"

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

void narrow(const Runs& given, float* output, int64_t pitch) {
  const Runs job = given;
  const hn::ScalableTag<uint16_t> halves;
#if HWY_TARGET == HWY_AVX3
  if (job.table && job.length < 2 * kLanes) {
    const auto first = hn::FirstN(kF32, job.length);
    const auto second = hn::FirstN(kF32, std::max<int64_t>(job.length - kLanes, 0));
    const void* const* entry = job.table;
    for (int64_t row = 0; row < job.rows; ++row) {
      auto* to = reinterpret_cast<uint16_t*>(output + row * pitch);
      for (int64_t segment = 0; segment < job.segments; ++segment, to += job.length) {
        const float* from = static_cast<const float*>(*entry++) + job.offset;
        const Floats both = narrowed(hn::MaskedLoad(first, kF32, from), hn::MaskedLoad(second, kF32, from + kLanes));
        hn::StoreU(hn::BitCast(halves, both), halves, to);
      }
    }
    return;
  }
#endif
  for (int64_t row = 0; row < job.rows; ++row) {
    auto* to = reinterpret_cast<uint16_t*>(output + row * pitch);
    for (int64_t segment = 0; segment < job.segments; ++segment, to += job.length) {
      const float* from = job.run(row, segment);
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

struct Bf16Weights {
  /// Within 1e-4.
  static HWY_INLINE Floats power(Floats x, float shrink) {
    return power_of_two(x, shrink,
                        [](Floats f) HWY_ATTR { return polynomial(f, 1.0F, 0.69328293F, 0.24221096F, 0.05500893F); });
  }
  /// Summing the rounded weights lets the division undo the error that they share.
  static HWY_INLINE Floats keep(Floats first, Floats second, float* row, int64_t i, int64_t /*count*/) {
    const Floats weights = narrowed(first, second);
    store(weights, row + i / 2);
    return Bf16Product::multiply_add(weights, narrowed(splat(1), splat(1)), splat(0));
  }
};

constexpr Bf16Kernels kBf16Kernels = {kGemmKernel<Bf16Product>, narrow, pack, weigh_scores<Bf16Weights>};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ingot::cpu {

const Bf16Kernels& bf16_kernels([[maybe_unused]] Isa isa) {
#if HWY_ARCH_X86
  static constexpr Bf16Kernels kTiled = [] {
    Bf16Kernels kernels = N_AVX3::kBf16Kernels;
    kernels.gemm.run = multiply_bf16_in_tiles;
    return kernels;
  }();
  return claim_tiles(isa) ? kTiled : N_AVX3::kBf16Kernels;
#else
  return N_NEON::kBf16Kernels;
#endif
}

}  // namespace ingot::cpu
#endif
