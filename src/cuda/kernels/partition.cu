// Partition, in two launches over the same chunks: each counts its flags, and then writes its places.
// Set by the host: COUNTS.
#define TEAM 256
#include "team.cuh"

INLINE int total(int count) {
  return reduce_team(count, [](int a, int b) { return a + b; });
}

KERNEL(PartitionParams, 256) {
  const int first = blockIdx.x * p.chunk;
  const int length = min(p.chunk, p.length - first);
  const bool* flags = p.flags + first;
  begin_kernel();
#if COUNTS
  int count = 0;
  _Pragma("unroll 8") for (int i = threadIdx.x; i < length; i += 256) count += flags[i];
  count = total(count);
  if (threadIdx.x == 0) p.chunk_counts[blockIdx.x] = count;
#else
  __shared__ int of_warp[256 / 32];
  int before = 0;
  int all = 0;
  for (int chunk = threadIdx.x; chunk < gridDim.x; chunk += 256) {
    all += p.chunk_counts[chunk];
    before += chunk < blockIdx.x ? p.chunk_counts[chunk] : 0;
  }
  before = total(before);
  all = total(all);
  if (thread_index() == 0) *p.count = all;
  for (int start = 0; start < length; start += 256) {
    const int i = start + threadIdx.x;
    const bool flag = i < length && flags[i];
    const uint32 set = __ballot_sync(~0U, flag);
    __syncthreads();  // the round before may still be reading
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = __popc(set);
    __syncthreads();
    int earlier = before + __popc(set & ((1U << threadIdx.x % 32) - 1));
    UNROLL for (int warp = 0; warp < 256 / 32; ++warp) {
      earlier += warp < threadIdx.x / 32 ? of_warp[warp] : 0;
      before += of_warp[warp];
    }
    if (i < length) p.places[flag ? earlier : all + (first + i - earlier)] = first + i;
  }
#endif
}
