// What the paired tiles of all targets share. Included once per target.
#if defined(INGOT_CPU_PAIRED_RESULTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_PAIRED_RESULTS_INL
#undef INGOT_CPU_PAIRED_RESULTS_INL
#else
#define INGOT_CPU_PAIRED_RESULTS_INL
#endif

#include "cpu/kernels/gemm-inl.h"
#include "cpu/kernels/paired.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

/// As a statement of assembly, which the compiler keeps in its place.
HWY_INLINE void add_in_order(Floats a, Floats b, Floats& sum) {
  auto result = sum.raw;
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(result) : "v"(a.raw), "v"(b.raw));
  sum = Floats{result};
}

template <int kVectors>
HWY_INLINE void fetch_paired_results(const Gemm<float>& gemm, int64_t row) {
  const auto fetch = [](const void* start, bool to_write) HWY_ATTR {
    INGOT_UNROLL
    for (int64_t byte = 0; byte < kVectors * kLanes * 4; byte += 64)
      to_write ? prefetch_to_write(start, byte) : prefetch(start, byte);
  };
  fetch(gemm.c + row * gemm.c_pitch, true);
  if (HWY_TARGET != HWY_AVX2 && gemm.addend && gemm.addend != gemm.c)
    fetch(gemm.addend + row * gemm.addend_pitch, false);
  if (gemm.destination) fetch(gemm.destination + row * gemm.destination_pitch, true);
}

/// Undoes the scaling of rows and columns first.
template <int kRows, int kVectors>
HWY_INLINE void finish_paired(const Gemm<float>& gemm, const PairedPanel& panel, const PairedRow* rows,
                              Floats (&sums)[kRows][kVectors]) {
  INGOT_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const Floats scale = load(panel.scales + v * kLanes);
    const Floats bias = gemm.bias ? load(gemm.bias + v * kLanes) : splat(0);
    INGOT_UNROLL
    for (int i = 0; i < kRows; ++i) sums[i][v] = hn::MulAdd(sums[i][v] * scale, splat(rows[i].scale), bias);
  }
  finish_tile(
      gemm, [rows](int i) { return rows[i].place; }, sums);
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
