// Copies between the GPU's memory and pinned host memory. A thread takes 16 bytes at a time, and both ends are aligned
// to that. So the size of the grid bounds what is in flight.
#include "common.cuh"

KERNEL(TransferParams, 1024) {
  int first = 16 * thread_index();
  begin_kernel();
  _Pragma("unroll 1") for (; first + 16 <= p.bytes; first += 16 * blockDim.x * gridDim.x) {
    Pack<uint8, 16>::load(p.from + first).store(p.to + first);
  }
  _Pragma("unroll 1") for (int i = first; i < p.bytes; ++i) p.to[i] = p.from[i];
  if (!p.arrived) return;
  __syncthreads();
  if (threadIdx.x == 0) asm volatile("st.release.sys.s32 [%0], 1;" ::"l"(p.arrived) : "memory");
}
