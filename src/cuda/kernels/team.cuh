// A team is TEAM neighbouring threads that work on one result: part of a warp, or a whole block of 256. If
// the host sets INTERLEAVED, a block's teams take its threads in turns instead, so that a warp reads for several.
#pragma once

#ifndef INTERLEAVED
#define INTERLEAVED 0
#endif
constexpr int kTeams = 256 / TEAM;

template <class T, class Combine>
INLINE T reduce_team(T value, Combine combine) {
  if constexpr (INTERLEAVED) {
    __shared__ T members[TEAM][kTeams];
    __syncthreads();  // an earlier reduction may still be reading
    members[threadIdx.x / kTeams][threadIdx.x % kTeams] = value;
    __syncthreads();
    value = members[0][threadIdx.x % kTeams];
    UNROLL for (int i = 1; i < TEAM; ++i) value = combine(value, members[i][threadIdx.x % kTeams]);
    return value;
  }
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

INLINE int team_index() { return int(blockIdx.x * kTeams + (INTERLEAVED ? threadIdx.x % kTeams : threadIdx.x / TEAM)); }
INLINE int place_in_team() { return int(INTERLEAVED ? threadIdx.x / kTeams : threadIdx.x % TEAM); }
