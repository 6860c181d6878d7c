// Greedy suppression of 32 candidates at a time, by a block of 32 warps.
#pragma once

#include "common.cuh"

/// Warp w has candidate w of `batch`. A lane says whether that overlaps the lane's share of the boxes that are
/// accepted, and whether it overlaps candidate `lane`. Returns a bit for each candidate that is accepted. The block
/// must meet again before the next call.
INLINE uint32 settle_rivals(bool beaten, bool overlaps_lane, int batch) {
  __shared__ uint32 rivals[32];
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const uint32 earlier = __ballot_sync(~0U, lane < min(warp, batch) && overlaps_lane);
  // A candidate that is out already is marked as its own rival.
  const bool out = __any_sync(~0U, beaten) || warp >= batch;
  if (lane == 0) rivals[warp] = out ? 1U << warp : earlier;
  __syncthreads();
  uint32 kept = 0;
  UNROLL for (int i = 0; i < 32; ++i) kept |= uint32((rivals[i] & (kept | 1U << i)) == 0) << i;
  return kept;
}
