// The warp-level tensor-core instructions of sm_80 and later, and the asynchronous copies that feed them.
#pragma once

#include "common.cuh"

/// Copies 16 bytes to shared memory: the first `bytes` from `from`, and zeros for the rest.
INLINE void copy_16(uint32 to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

/// The same through the multiprocessor's cache. Pieces that are scattered in shared memory would otherwise each be a
/// request of their own to the cache behind it.
INLINE void copy_16_joined(uint32 to, const void* from, int bytes) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kMostPending>
INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kMostPending) : "memory");
}

/// Four matrices of 8 rows by 16 bytes. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool kTransposed = false>
INLINE void load_matrices(uint32 (&r)[4], uint32 address) {
  if (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(address)
                 : "memory");
  }
}

/// Adds the product of 16 rows by 32 bytes and 8 columns by 32 bytes to `d[0]` to `d[3]`. A `T` of float means TF32.
template <class T, class Sum>
INLINE void mma(Sum* d, const uint32 (&a)[4], uint32 b0, uint32 b1) {
#define MMA(shape, constraint)                                                                     \
  asm("mma.sync.aligned." shape " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])                     \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<T, float16>) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  if constexpr (kSame<T, bfloat16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  if constexpr (kSame<T, float>) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  if constexpr (kSame<T, uint8>) MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  if constexpr (kSame<T, int8>) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
#undef MMA
}
