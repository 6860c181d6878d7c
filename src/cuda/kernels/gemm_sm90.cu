// Convolution and matrix product on Hopper. One thread feeds a ring of shared-memory stages through the copy engine,
// and one or two warpgroups multiply. Two either share each tile, or take turns so that one's epilogue hides behind
// the other's products. Blocks are persistent, unless the depth is split over a cluster.
// Set by the host, besides what gemm.cuh lists: BLOCK_BYTES, WARPGROUPS, TAKE_TURNS, IM2COL, ELEMENT_BYTES, wgmma().
#include "barrier.cuh"
#include "gemm.cuh"

constexpr int kSharers = TAKE_TURNS ? 1 : WARPGROUPS;
constexpr int kRowBlocks = TILE_ROWS / 64 / kSharers;
constexpr int kABytes = TILE_ROWS * BLOCK_BYTES;
constexpr int kStageBytes = kABytes + TILE_COLUMNS * BLOCK_BYTES;
constexpr int kBlockElements = BLOCK_BYTES / ELEMENT_BYTES;

struct Ring {
  uint32 base;
  int stages;

  INLINE uint32 a(int stage) const { return base + stage * kStageBytes; }
  INLINE uint32 b(int stage) const { return a(stage) + kABytes; }
  INLINE uint32 full(int stage) const { return a(stages) + 16 * stage; }
  INLINE uint32 empty(int stage) const { return full(stage) + 8; }
};

/// Rows of BLOCK_BYTES with the swizzle of that width, in groups of 8.
INLINE uint64 matrix_descriptor(uint32 address) {
  constexpr uint64 kSwizzle = BLOCK_BYTES == 128 ? 1 : BLOCK_BYTES == 64 ? 2 : 3;
  return (address & 0x3ffff) >> 4 | uint64(1) << 16 | uint64(8 * BLOCK_BYTES / 16) << 32 | kSwizzle << 62;
}

INLINE int tile_step(const GemmParams& p) { return CAN_SPLIT ? quotient(gridDim.x, p.split) : gridDim.x; }

INLINE void produce(const GemmParams& p, const Ring& ring, const Share& share) {
  // The first weights do not depend on the kernel before this one.
  int early = min(ring.stages, share.count);
  const int first_b_row = Tile(p, share.tile).b_row;
  for (int i = 0; i < early; ++i) {
    arrive_and_expect(ring.full(i), kStageBytes);
    copy_box(ring.b(i), p.b_map, ring.full(i), (share.first + i) * kBlockElements, first_b_row);
  }

  RingCursor at;
  for (int index = share.tile; index < p.tiles; index += tile_step(p)) {
    const Tile tile(p, index);
    const Origin origin(p, tile.row);
    for (int phase = 0; phase < (POOL ? p.phases : 1); ++phase) {
      DepthCursor depth(p, share.first, phase);
      if (early > 0) wait_for_inputs();
      for (int k = 0; k < share.count; ++k, --early, depth.advance(p), at.advance(ring.stages)) {
        const uint32 full = ring.full(at.stage);
        if (early <= 0) {
          wait_for(ring.empty(at.stage), at.parity ^ 1);
          arrive_and_expect(full, kStageBytes);
          copy_box(ring.b(at.stage), p.b_map, full, (share.first + k) * kBlockElements, tile.b_row);
        }
        const int channel = tile.a_byte / ELEMENT_BYTES + depth.block * kBlockElements;
        if (IM2COL) {
          copy_pixels(ring.a(at.stage), p.a_map, full, channel, origin.x, origin.y, origin.image, depth.dx(p),
                      depth.dy(p));
        } else {
          copy_box(ring.a(at.stage), p.a_map, full, channel, tile.row);
        }
      }
    }
  }
}

using Part = WarpTile<kRowBlocks, 64, TILE_COLUMNS / 32, 4 * kSharers>;

INLINE void wait_for_products(Part& part) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  UNROLL for (int block = 0; block < kRowBlocks; ++block) {
    UNROLL for (int i = 0; i < TILE_COLUMNS / 2; ++i) pin(part.sums[block][i]);
  }
}

/// `hand_over` runs once the last stage has been seen full.
template <class HandOver>
INLINE void multiply(const Ring& ring, RingCursor& at, int count, int first_row, Part& part, HandOver hand_over) {
  const bool releases = threadIdx.x % 128 == 0;
  int previous = 0;
  __builtin_assume(count > 0);
  _Pragma("unroll 1") for (int k = 0; k < count; ++k, previous = at.stage, at.advance(ring.stages)) {
    wait_for(ring.full(at.stage), at.parity);
    const uint64 a = matrix_descriptor(ring.a(at.stage) + first_row * BLOCK_BYTES);
    const uint64 b = matrix_descriptor(ring.b(at.stage));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int step = 0; step < BLOCK_BYTES / 32; ++step) {
      UNROLL for (int block = 0; block < kRowBlocks; ++block) {
        wgmma(part.sums[block], a + block * 4 * BLOCK_BYTES + 2 * step, b + 2 * step, k | step);
      }
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
#ifdef FINISH_EACH_STAGE
    wait_for_products(part);
#endif
    if (k > 0 && releases) arrive(ring.empty(previous));
  }
  hand_over();
  wait_for_products(part);
  if (releases) arrive(ring.empty(previous));
}

INLINE void consume(const GemmParams& p, const Ring& ring, const Share& share, int warpgroup, char* buffer) {
  const int warp = threadIdx.x / 32 % (4 * kSharers);
  const int first_row = warp / 4 * 64 * kRowBlocks;
  const int phases = POOL ? p.phases : 1;
  const int step = tile_step(p);
  RingCursor at;
  Part part;
  wait_for_inputs();
  for (int index = share.tile + (TAKE_TURNS ? warpgroup * step : 0); index < p.tiles;
       index += TAKE_TURNS ? 2 * step : step) {
    part.begin(p, Tile(p, index), first_row + warp % 4 * 16, 0);
    if (TAKE_TURNS && index != share.tile) {
      // A parity tells only two laps apart, so a warpgroup looks at the ring only once the other is through.
      at.skip(phases * share.count, ring.stages);
      asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory");
    }
    for (int phase = 0; phase < phases; ++phase) {
      multiply(ring, at, share.count, first_row, part, [&] {
        if (TAKE_TURNS && phase == phases - 1 && index + step < p.tiles) {
          asm volatile("bar.arrive %0, 256;" ::"r"(2 - warpgroup) : "memory");
        }
      });
      if (CAN_SPLIT && p.split.value > 1) {
        part.finish_split(p, share.rank, warp, buffer);
      } else {
        part.finish(p, phase);
      }
    }
  }
}

// With two warpgroups the producer has a whole one too, so that it can give them its registers.
KERNEL(GemmParams, WARPGROUPS == 1 ? 160 : 384, WARPGROUPS == 1 ? 2 : 1) {
  extern __shared__ char memory[];
  char* buffer = memory + (-shared_address(memory) & 1023);
  const Ring ring = {shared_address(buffer), p.stages};

  const int warpgroup = __shfl_sync(~0U, threadIdx.x / 128, 0);
  if (threadIdx.x == 128 * WARPGROUPS) {
    prefetch_map(p.b_map);
    prefetch_map(p.a_map);
  }
  if (threadIdx.x < ring.stages) {
    init_barrier(ring.full(threadIdx.x), 1);
    init_barrier(ring.empty(threadIdx.x), kSharers);
    publish_to_async_units();
  }
  __syncthreads();
  // A block that fills its multiprocessor lets the next kernel come only near its end. Until then, that one's blocks
  // could only sit on multiprocessors that another branch might use.
  if (WARPGROUPS == 1) let_next_kernel_launch();

  if (warpgroup == WARPGROUPS) {
    if (WARPGROUPS == 2) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    // Only the warp that feeds the ring stays, unless the cluster has barriers to meet.
    if (threadIdx.x >= 128 * WARPGROUPS + 32 && p.split.value == 1) return;
    if (threadIdx.x == 128 * WARPGROUPS) produce(p, ring, Share(p));
    __syncwarp();
    let_next_kernel_launch();
    if (CAN_SPLIT && p.split.value > 1) {
      sync_cluster();
      sync_cluster();
    }
  } else {
    if (WARPGROUPS == 2) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(p, ring, Share(p), warpgroup, buffer);
  }
}
