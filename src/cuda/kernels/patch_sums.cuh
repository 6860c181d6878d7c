// Adds up a convolution's results and their squares for a group norm after it, which then need not read them twice.
// They have 16 bits, so their own rounding is greater than what such sums lose to cancellation.
#pragma once

/// For one thread's columns, over the tiles that its warpgroup takes of one picture.
struct ColumnSums {
  float2 sums[COLUMNS / 4] = {};

  INLINE void add(int g, Results<Epilogue> results, bool is_real) {
    UNROLL for (uint32& word : results.words) word = is_real ? word : 0;
    UNROLL for (int i = 0; i < 8; ++i) {
      sums[8 * g + i].x += results[i];
      sums[8 * g + i].y += results[i] * results[i];
    }
  }

  /// After `tile`, the last of its picture. Warpgroups take turns at tiles, so its number tells them apart.
  INLINE void flush(const PatchParams& p, const PatchTile& tile) {
    const int thread = thread_in_warpgroup();
    const int number = tile.y / (8 * BLOCKS) * p.tiles_x.value + tile.x / 8;
    const int part = number % (gridDim.x * WARPGROUPS) * 4 + thread / 32;
    UNROLL for (int i = 0; i < COLUMNS / 4; ++i) {
      UNROLL for (int distance = 4; distance < 32; distance *= 2) {
        sums[i].x += __shfl_xor_sync(~0U, sums[i].x, distance);
        sums[i].y += __shfl_xor_sync(~0U, sums[i].y, distance);
      }
      const int column = i / 8 * 32 + thread % 4 * 8 + i % 8;
      if (thread % 32 / 4 == i % 8 && column < p.io.columns)
        static_cast<float2*>(p.sums)[(tile.image * p.io.columns + column) * p.sum_parts + part] = sums[i];
      sums[i] = {};
    }
  }
};
