// The passes of Stockham's fast Fourier transform, on several lines side by side.
#pragma once

#include <cstdint>

#include "cpu/device/topology.h"

namespace ingot::cpu {

/// Complex numbers, as two arrays that are readable for whole vectors.
struct Planes {
  float* real;
  float* imaginary;
};

/// Makes `radix` transforms of length `length / radix` out of one of `length`. Each sample is a `run` of elements,
/// which the next pass sees as `radix` times as long.
struct FftPass {
  int64_t radix, length, run;
  const float* roots;  ///< Pairs, of which pair `i * root_step` is exp(-2 pi i / length).
  int64_t root_step;
  Planes from, to;
};

inline constexpr int64_t kLargestRadix = 61;

struct FftKernels {
  int64_t lanes;
  /// The radix is 2, 4, or odd.
  void (*pass)(const FftPass& pass);
  /// Multiplies each of `count` runs by its pair in `factors`.
  void (*turn)(Planes data, const float* factors, int64_t count, int64_t run);
};

const FftKernels& fft_kernels(Isa isa);

}  // namespace ingot::cpu
