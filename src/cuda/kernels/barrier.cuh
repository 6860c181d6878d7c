// Hopper's shared-memory barriers, and the copy engine that completes on them.
#pragma once

#include "common.cuh"

INLINE void init_barrier(uint32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

/// Without a branch, which would cost the loop around it its uniform registers.
INLINE void arrive_if(bool condition, uint32 barrier) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(barrier),
               "r"(int(condition))
               : "memory");
}

/// Where block `rank` of the cluster has what this one has at `address`.
INLINE uint32 in_block(uint32 address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

INLINE void arrive_in_block_if(bool condition, uint32 barrier, int rank) {
  asm volatile(
      "{.reg .pred p; .reg .b32 remote; setp.ne.b32 p, %2, 0; @p mapa.shared::cluster.u32 remote, %0, %1;"
      "@p mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
      "r"(rank), "r"(int(condition))
      : "memory");
}

/// Comes after `init_barrier`, and before the `sync_cluster` from which on other blocks may use the barrier.
INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/// Publishes no writes: that would take a fence over the whole GPU, which waits for every store in flight.
INLINE void sync_cluster() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

/// True for one thread of a whole warp. Unlike a test of the lane, it lets the compiler keep using uniform registers.
INLINE bool is_elected() {
  uint32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

INLINE void arrive_and_expect(uint32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// Under load, a warp can fall microseconds behind the others. Tests make that happen often.
INLINE void stall_at_random() {
#ifdef STALL_AT_RANDOM
  __nanosleep(uint32(clock()) * 2654435761U >> 29 ? 0 : 8000);
#endif
}

/// Returns once the phase of this parity is complete. A fault ends in a trap, not in a GPU that hangs.
INLINE void wait_for(uint32 barrier, uint32 parity) {
  stall_at_random();
  for (uint32 tries = 0, done = 0;; ++tries) {
    asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(done)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    if (done) return;
    if (tries > (1U << 24)) asm volatile("trap;");
  }
}

/// Returns the clock, once it is at least `cycles` past `since`.
INLINE uint32 wait_for_cycles(uint32 since, uint32 cycles) {
  for (;;) {
    if (const uint32 now = clock(); now - since >= cycles) return now;
  }
}

/// Orders this thread's earlier shared-memory writes before the copy engine's and the tensor cores' accesses.
INLINE void publish_to_async_units() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Keeps the compiler from moving reads of the sums above the wait for the tensor cores.
INLINE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
INLINE void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }

INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

INLINE void copy_bytes(uint32 to, const void* from, int bytes, uint32 barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}

// With `to_pair`, a copy goes to the same place, and completes on the same barrier, in both blocks of a cluster of two.

INLINE void copy_box(uint32 to, const TensorMap& map, uint32 barrier, int x, int y, bool to_pair = false) {
  asm volatile(
      "{.reg .pred pair; setp.ne.b32 pair, %5, 0;"
      "@pair cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4}], [%2], 3;"
      "@!pair cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4}], [%2];}" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(int(to_pair))
      : "memory");
}

/// The other way, without the rows past the tensor's end. The thread that starts it must also wait for it.
INLINE void store_box_if(bool condition, const TensorMap& map, uint32 from, int x, int y) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %4, 0; @p cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], "
      "[%1];"
      "cp.async.bulk.commit_group;}" ::"l"(&map),
      "r"(from), "r"(x), "r"(y), "r"(int(condition))
      : "memory");
}
INLINE void wait_until_boxes_are_read() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }
INLINE void wait_until_boxes_are_stored() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

INLINE void copy_pixels(uint32 to, const TensorMap& map, uint32 barrier, int channel, int x, int y, int image, int dx,
                        int dy, bool to_pair) {
  asm volatile(
      "{.reg .pred pair; setp.ne.b32 pair, %9, 0;"
      "@pair cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8}, 3;"
      "@!pair cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};}" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(uint16(dx)), "h"(uint16(dy)),
      "r"(int(to_pair))
      : "memory");
}

INLINE void copy_voxels(uint32 to, const TensorMap& map, uint32 barrier, int channel, int x, int y, int z, int sample,
                        int dx, int dy, int dz, bool to_pair) {
  asm volatile(
      "{.reg .pred pair; setp.ne.b32 pair, %11, 0;"
      "@pair cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}, 3;"
      "@!pair cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};}" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(sample), "h"(uint16(dx)), "h"(uint16(dy)),
      "h"(uint16(dz)), "r"(int(to_pair))
      : "memory");
}

/// A rectangle of pixels, line after line.
INLINE void copy_patch(uint32 to, const TensorMap& map, uint32 barrier, int channel, int x, int y, int image) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2];"
      :
      : "r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(image)
      : "memory");
}

/// Rows of one of the matrices that three more axes count.
INLINE void copy_rows(uint32 to, const TensorMap& map, uint32 barrier, int column, int row, int i, int j, int k) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(column), "r"(row), "r"(i), "r"(j), "r"(k)
      : "memory");
}

/// For the tensor cores: rows of `kRowBytes` as those copies leave them, with the swizzle of that width. A transposed
/// operand that is wider than that goes on `slab_bytes` later.
template <int kRowBytes>
INLINE uint64 swizzled_descriptor(uint32 address, int slab_bytes = 16) {
  constexpr uint64 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | uint64(slab_bytes / 16) << 16 | uint64(8 * kRowBytes / 16) << 32 | kSwizzle << 62;
}

/// An operand without swizzle: its second chunk lies `chunk_step` bytes on, and each further 8 rows `row_step`.
INLINE uint64 plain_descriptor(uint32 address, int chunk_step, int row_step) {
  return uint64(row_step / 16) << 32 | (chunk_step / 16 << 16) + (address & 0x3ffff) / 16;
}

/// A position in a ring of stages, with the parity of the lap.
struct RingCursor {
  int stage = 0;
  uint32 parity = 0;

  INLINE void advance(int stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  INLINE void skip(int count, int stages) {
    const int laps = (stage + count) / stages;
    stage += count - laps * stages;
    parity ^= laps & 1;
  }
};
