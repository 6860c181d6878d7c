// Copies between the GPU's memory and pinned host memory. A thread takes 16 bytes, and both ends are aligned to that.
#include "common.cuh"

KERNEL(TransferParams, 256) {
  const int first = 16 * thread_index();
  begin_kernel();
  if (first + 16 <= p.bytes) return Pack<uint8, 16>::load(p.from + first).store(p.to + first);
  _Pragma("unroll 1") for (int i = first; i < p.bytes; ++i) p.to[i] = p.from[i];
}
