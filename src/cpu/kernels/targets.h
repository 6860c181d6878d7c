// The Highway targets that kernels are compiled for. Include this before any header of Highway.
#pragma once

#define HWY_WANT_SSSE3 1
#if defined(__x86_64__)
#define HWY_BASELINE_TARGETS HWY_SSSE3
#define HWY_DISABLED_TARGETS (~(HWY_SSSE3 | HWY_AVX2 | HWY_AVX3))
/// The copy of `name` that is compiled for `isa`.
#define INGOT_FOR_ISA(isa, name) \
  ((isa) >= Isa::avx512 ? N_AVX3::name : (isa) >= Isa::avx2 ? N_AVX2::name : N_SSSE3::name)
#elif defined(__aarch64__)
#define HWY_BASELINE_TARGETS HWY_NEON
#define HWY_DISABLED_TARGETS (~HWY_NEON)
#define INGOT_FOR_ISA(isa, name) (static_cast<void>(isa), N_NEON::name)
#else
#error "Ingot's CPU kernels need x86-64 or AArch64"
#endif

/// Fully unrolls a loop of constant length, so that arrays of vectors stay in registers.
#define INGOT_UNROLL _Pragma("GCC unroll 32")
