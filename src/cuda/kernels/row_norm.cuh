// Measures the rows of a product's first factor on their way to the tensor cores, for a norm that the weights have
// taken in but for its divisor.
#pragma once

#include "mma.cuh"
#include "norm_factor.cuh"

/// For 16 rows, of which a thread takes a quarter of the two that it has sums of. `mma` would take fewer instructions,
/// but holds up the wgmma around it.
struct RowMeter {
  float sums[2][2] = {}, squares[2][2] = {};

  /// Two words of the first row and two of the second, by turns, as an operand of the tensor cores has them.
  INLINE void take_in(const Pack<Element, 8>& x) {
    UNROLL for (int i = 0; i < 8; ++i) {
      sums[i / 2 % 2][i % 2] += x[i];
      squares[i / 2 % 2][i % 2] += x[i] * x[i];
    }
  }

  /// `rows` is where the 16 start, with the copy engine's swizzle.
  template <int kRowBytes>
  INLINE void take_in(uint32 rows) {
    const uint32 row = threadIdx.x % 16 * kRowBytes;
    const uint32 start = (row + threadIdx.x % 32 / 16 * 16) ^ row / 128 % (kRowBytes / 16) * 16;
    UNROLL for (int byte = 0; byte < kRowBytes; byte += 32) {
      Pack<Element, 8> x;
      load_matrices(x.words, rows + (start ^ byte));
      take_in(x);
    }
  }

  static INLINE float total(const float (&parts)[2]) {
    const float own = parts[0] + parts[1];
    const float half = own + __shfl_xor_sync(~0U, own, 1);
    return half + __shfl_xor_sync(~0U, half, 2);
  }

  /// For the thread's row among the first 8 or the second.
  INLINE float factor(int r, float depth_share, float epsilon) const {
    return norm_factor(NORM == 1 ? total(sums[r]) : 0, total(squares[r]), depth_share, epsilon);
  }
};
