// A team is TEAM neighbouring threads that work on one result: part of a warp, or a whole block of 256.
#pragma once

template <class T, class Combine>
INLINE T reduce_team(T value, Combine combine) {
  UNROLL for (int distance = (TEAM < 32 ? TEAM : 32) / 2; distance > 0; distance /= 2) {
    value = combine(value, T(__shfl_xor_sync(~0U, +value, distance)));
  }
  if constexpr (TEAM > 32) {
    __shared__ T partial[256 / 32];
    __syncthreads();  // an earlier reduction may still be reading
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[0];
    UNROLL for (int warp = 1; warp < TEAM / 32; ++warp) value = combine(value, partial[warp]);
  }
  return value;
}

INLINE int team_index() { return int(blockIdx.x * (256 / TEAM) + threadIdx.x / TEAM); }
