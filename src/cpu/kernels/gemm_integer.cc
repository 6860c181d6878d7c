#include "cpu/kernels/matrix_units.h"
#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/gemm_integer.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/gemm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

/// Two products of 16 bits in each lane.
struct PairProduct {
  using Word = int32_t;
  static HWY_INLINE Int32s multiply_add(Int32s a, Int32s b, Int32s sum) {
#if HWY_TARGET == HWY_NEON
    const int16x8_t x = vreinterpretq_s16_s32(a.raw);
    const int16x8_t y = vreinterpretq_s16_s32(b.raw);
    return sum + Int32s(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#elif HWY_TARGET == HWY_SSSE3
    return sum + Int32s{_mm_madd_epi16(a.raw, b.raw)};
#else
    // As one statement, since the compiler would regroup the additions and run out of registers.
    auto result = sum.raw;
    auto product = a.raw;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(result), "=&v"(product) : "v"(a.raw), "v"(b.raw));
    return Int32s{result};
#endif
  }
};

#if HWY_TARGET != HWY_SSSE3
struct QuadProduct {
  using Word = int32_t;
  static HWY_INLINE Int32s multiply_add(Int32s a, Int32s b, Int32s sum) { return add_byte_dots(a, b, sum); }
};
#else
using QuadProduct = PairProduct;
#endif

#if HWY_TARGET == HWY_NEON
using BoundedProduct = PairProduct;
#else
struct BoundedProduct {
  using Word = int32_t;
  static constexpr bool kTakesExtras = true;
  static constexpr int kRows = kRegisters == 16 ? 5 : 6;

  static HWY_INLINE Int32s multiply_add(Int32s a, Int32s b, Int32s sum) {
    const auto ones = hn::Set(kI32, 0x10001).raw;
#if HWY_TARGET == HWY_SSSE3
    return sum + Int32s{_mm_madd_epi16(_mm_maddubs_epi16(a.raw, b.raw), ones)};
#else
    auto result = sum.raw;
    auto product = a.raw;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(result), "=&v"(product)
                 : "v"(a.raw), "v"(b.raw), "v"(ones));
    return Int32s{result};
#endif
  }
};
#endif

#if HWY_TARGET == HWY_AVX2
struct MaskedProduct {
  using Word = int32_t;
  static constexpr bool kHasMasks = true;
  static constexpr int kRows = 5;

  /// No register is left for the masks.
  static HWY_INLINE Int32s multiply_add(Int32s a, Int32s magnitudes, const Word* masks, Int32s sum) {
    auto result = sum.raw;
    auto product = a.raw;
    asm volatile("vpxor %4, %2, %1\n\tvpmaddubsw %1, %3, %1\n\tvpmaddwd %5, %1, %1\n\tvpaddd %1, %0, %0"
                 : "+x"(result), "=&x"(product)
                 : "x"(a.raw), "x"(magnitudes.raw), "m"(*reinterpret_cast<const __m256i_u*>(masks)),
                   "x"(hn::Set(kI32, 0x10001).raw));
    return Int32s{result};
  }
};
constexpr GemmKernel<int32_t> kMaskedGemm = kGemmKernel<MaskedProduct>;

/// Three multiplications for two words, in place of four.
struct OctetProduct {
  using Word = int32_t;
  static constexpr bool kTakesExtras = true;
  static constexpr bool kJoinsWords = true;
  static constexpr int kRows = 4;
  /// No register is left for them.
  static constexpr __v16hi kOnes = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

  static HWY_INLINE Int32s add_halves(__m256i halves, Int32s sum) {
    auto result = sum.raw;
    asm volatile("vpmaddwd %2, %1, %1\n\tvpaddd %1, %0, %0" : "+x"(result), "+x"(halves) : "m"(kOnes));
    return Int32s{result};
  }
  static HWY_INLINE Int32s multiply_add(Int32s a, Int32s b, Int32s sum) {
    return add_halves(_mm256_maddubs_epi16(a.raw, b.raw), sum);
  }

  template <int kHeight, int kVectors>
  static HWY_INLINE void accumulate_two(const char* const (&a)[kHeight], int64_t k, const Word* b,
                                        Int32s (&sums)[kHeight][kVectors]) {
    Int32s weights[2 * kVectors];
    INGOT_UNROLL
    for (int v = 0; v < 2 * kVectors; ++v) weights[v] = load_lanes(b + v * kLanes);
    INGOT_UNROLL
    for (int i = 0; i < kHeight; ++i) {
      __m256i products[2][2];
      INGOT_UNROLL
      for (int word = 0; word < 2; ++word) {
        const auto& factors = *reinterpret_cast<const char(*)[4]>(a[i] + (k + word) * 4);
        const Int32s* row = weights + word * kVectors;
        if constexpr (kVectors == 1) {
          asm volatile("vpbroadcastd %1, %0\n\tvpmaddubsw %2, %0, %0"
                       : "=&x"(products[word][0])
                       : "m"(factors), "x"(row[0].raw));
        } else {
          asm volatile("vpbroadcastd %2, %1\n\tvpmaddubsw %3, %1, %0\n\tvpmaddubsw %4, %1, %1"
                       : "=&x"(products[word][0]), "=&x"(products[word][1])
                       : "m"(factors), "x"(row[0].raw), "x"(row[1].raw));
        }
      }
      INGOT_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[i][v] = add_halves(_mm256_add_epi16(products[0][v], products[1][v]), sums[i][v]);
    }
  }
};
constexpr GemmKernel<int32_t> kOctetGemm = kGemmKernel<OctetProduct>;
#endif

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// Needs VNNI.
struct FusedPairProduct {
  using Word = int32_t;
  static HWY_INLINE Int32s multiply_add(Int32s a, Int32s b, Int32s sum) {
    auto result = sum.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vpdpwssd %2, %1, %0" : "+v"(result) : "v"(a.raw), "v"(b.raw));
#else
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(result) : "x"(a.raw), "x"(b.raw));
#endif
    return Int32s{result};
  }
};
#else
using FusedPairProduct = PairProduct;
#endif

constexpr GemmKernel<int32_t> kFusedPairGemm = kGemmKernel<FusedPairProduct>;
constexpr GemmKernel<int32_t> kPairGemm = kGemmKernel<PairProduct>;
constexpr GemmKernel<int32_t> kBoundedGemm = kGemmKernel<BoundedProduct>;
constexpr GemmKernel<int32_t> kQuadGemm = kGemmKernel<QuadProduct>;

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

IntegerFactors integer_factors(Isa isa) {
  if (has_vnni(isa)) return IntegerFactors::unsigned_quads;
  if (isa == Isa::neon_i8mm) return IntegerFactors::signed_octets;
  if (isa >= Isa::neon_dot) return IntegerFactors::signed_quads;
  return isa == Isa::neon ? IntegerFactors::int16_pairs : IntegerFactors::bounded_quads;
}

GemmKernel<int32_t> integer_gemm(Isa isa, IntegerFactors factors) {
  if (factors == IntegerFactors::bounded_quads) return INGOT_FOR_ISA(isa, kBoundedGemm);
  if (factors == IntegerFactors::int16_pairs)
    return has_vnni(isa) ? INGOT_FOR_ISA(isa, kFusedPairGemm) : INGOT_FOR_ISA(isa, kPairGemm);
  GemmKernel<int32_t> kernel = INGOT_FOR_ISA(isa, kQuadGemm);
#if HWY_ARCH_X86
  if (factors == IntegerFactors::masked_quads) return N_AVX2::kMaskedGemm;
  if (factors == IntegerFactors::bounded_octets) return N_AVX2::kOctetGemm;
  if (claim_tiles(isa)) {
    kernel.run = multiply_bytes_in_tiles;
    kernel.strip_rows = kTileStripRows;
  }
#else
  if (factors == IntegerFactors::signed_octets) kernel.run = multiply_octets;
#endif
  return kernel;
}

}  // namespace ingot::cpu
#endif
