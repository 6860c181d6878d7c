// Measures the rows of a product's first factor as they pass through shared memory, for a norm that the weights have
// taken in but for its divisor. NORM is 1 if the norm centres, and 2 if not.
#pragma once

#include "mma.cuh"

/// For 16 rows. The tensor cores multiply each 8 of them, and 8 rows of ones, by the transpose of those 8. The squares
/// are then on the diagonal, and the sums 8 rows below it.
struct RowMeter {
  float sums[2][4] = {};

  /// `rows` is where the 16 start, with the copy engine's swizzle.
  INLINE void take_in(uint32 rows) {
    const uint32 ones = half_pair<Element>(1.0F, 1.0F);
    const uint32 row = threadIdx.x % 16 * BLOCK_BYTES;
    const uint32 start = (row + threadIdx.x % 32 / 16 * 16) ^ row / 128 % (BLOCK_BYTES / 16) * 16;
    UNROLL for (int byte = 0; byte < BLOCK_BYTES; byte += 32) {
      uint32 x[4];
      load_matrices(x, rows + (start ^ byte));
      UNROLL for (int r = 0; r < 2; ++r) mma<Element>(sums[r], {x[r], ones, x[r + 2], ones}, x[r], x[r + 2]);
    }
  }

  /// For the thread's row among the first 8 or the second.
  INLINE float factor(const GemmParams& p, int r) const {
    const int row = threadIdx.x % 32 / 4;
    const float square = (row % 2 ? sums[r][1] : sums[r][0]) * p.depth_share;
    const float mean = NORM == 1 ? (row % 2 ? sums[r][3] : sums[r][2]) * p.depth_share : 0;
    // A smaller spread is lost in the rounding of the elements, and dividing by it would only magnify that.
    const float variance = fmaxf(square - mean * mean, 0x1p-20F * square);
    return __shfl_sync(~0U, rsqrtf(variance + p.epsilon), 4 * row + row / 2);
  }
};
