// Convolution and matrix product on Hopper. Two warps feed a ring of shared-memory stages through the copy engine,
// and one or two warpgroups multiply. Two either share each tile, or take turns so that one's epilogue hides behind
// the other's products. Blocks are persistent, unless the depth is split over a cluster.
// Set by the host, besides what gemm.cuh lists: BLOCK_BYTES, WARPGROUPS, TAKE_TURNS, IM2COL, ELEMENT_BYTES, NORM,
// wgmma().
#include "gemm.cuh"
#if NORM
#include "row_norm.cuh"
#endif

constexpr int kSharers = TAKE_TURNS ? 1 : WARPGROUPS;
/// The threads for which one arrives, once they are done with a stage. Only wgmma keeps a warpgroup's warps together.
constexpr int kReleasing = NORM ? 32 : 128;
constexpr int kRowBlocks = TILE_ROWS / 64 / kSharers;
constexpr int kLoadedRows = kSlide.loaded_rows(TILE_ROWS);
constexpr int kABytes = kLoadedRows * BLOCK_BYTES;
constexpr int kBBytes = TILE_COLUMNS * BLOCK_BYTES;
constexpr int kBlockElements = BLOCK_BYTES / ELEMENT_BYTES;

/// A stage is one step's weights. Activations arrive on the barrier of the first stage that uses them, in a ring of
/// slots that is long enough for a slot to be free whenever that stage is.
struct Ring {
  uint32 base;
  int stages, slots;

  INLINE uint32 b(int stage) const { return base + stage * kBBytes; }
  INLINE uint32 a(int slot) const { return b(stages) + slot * kABytes; }
  INLINE uint32 full(int stage) const { return a(slots) + 16 * stage; }
  INLINE uint32 empty(int stage) const { return full(stage) + 8; }
  INLINE uint32 arrivals() const { return full(stages); }
};

struct Cursor : RingCursor {
  int loads = 0;  ///< Modulo the slots.

  INLINE int slot() const { return kSlide.taps > 1 ? loads : stage; }
  /// Past step `step` of a slide.
  INLINE void advance(const Ring& ring, int step) {
    RingCursor::advance(ring.stages);
    if (kSlide.shift((step + 1) % kSlide.taps) == 0 && ++loads == ring.slots) loads = 0;
  }
  INLINE void skip(const Ring& ring, int steps) {
    RingCursor::skip(steps, ring.stages);
    loads = (loads + steps / kSlide.taps * kSlide.loads()) % ring.slots;
  }
};

INLINE bool is_paired(const GemmParams& p) { return WARPGROUPS == 2 && p.paired; }

INLINE int tile_step(const GemmParams& p) { return CAN_SPLIT ? quotient(gridDim.x, p.split) : gridDim.x; }

// Starting a copy takes a thread about as long as a small stage takes to multiply, so each operand has its own warp.

/// Weights do not depend on the kernel before this one, so the first ones are loaded while it still runs.
INLINE void load_weights(const GemmParams& p, const Ring& ring, const Share& share) {
  Cursor at;
  bool inputs_are_there = false;
  const auto wait_until_free = [&] {
    // The second lap waits for the kernel before, which may run for longer than a barrier's patience.
    if (at.parity && !inputs_are_there) wait_for_inputs(), inputs_are_there = true;
    wait_for(ring.empty(at.stage), at.parity ^ 1);
  };
  uint32 last_load = clock() - p.pace;
  for (int index = share.tile; index < p.tiles; index += tile_step(p)) {
    const int row = Tile(p, index).b_row;
    for (int phase = 0; phase < (POOL ? p.phases : 1); ++phase) {
      _Pragma("unroll 1") for (int k = 0; k < share.count / kSlide.taps; ++k) {
        // They are packed by kernel row, then tap, then block, and a slide takes one block through a row's taps.
        const int first = kSlide.taps == 1
                              ? share.first + k
                              : k + quotient(k, p.blocks_per_tap) * (kSlide.taps - 1) * p.blocks_per_tap.value;
        UNROLL for (int step = 0; step < kSlide.taps; at.advance(ring, step++)) {
          const int block = first + kSlide.tap(step) * p.blocks_per_tap.value;
          wait_until_free();
          if (WARPGROUPS == 1 && p.pace > 0) last_load = wait_for_cycles(last_load, p.pace);
          if (!is_elected()) continue;
          arrive_and_expect(ring.full(at.stage), kBBytes);
          copy_box(ring.b(at.stage), p.b_map, ring.full(at.stage), block * kBlockElements, row);
        }
      }
    }
  }
  // A block must outlive its partner's last arrivals at its barriers.
  for (int i = 0; is_paired(p) && i < ring.stages; ++i, at.advance(ring, 0)) wait_until_free();
}

INLINE void load_activations(const GemmParams& p, const Ring& ring, const Share& share) {
  const int own_rows = is_paired(p) ? blockIdx.x % 2 * (kLoadedRows / 2) : 0;
  Cursor at;
  for (int index = share.tile; index < p.tiles; index += tile_step(p)) {
    const Tile tile(p, index);
    const Origin origin(p, tile.row + own_rows);
    for (int phase = 0; phase < (POOL ? p.phases : 1); ++phase) {
      DepthCursor depth(p, share.first, phase);
      if (index == share.tile && phase == 0) wait_for_inputs();
      _Pragma("unroll 1") for (int k = 0; k < share.count / kSlide.taps; ++k, depth.advance(p)) {
        const int channel = tile.a_byte / ELEMENT_BYTES + depth.block_in_slice(p) * kBlockElements;
        UNROLL for (int step = 0; step < kSlide.taps; at.advance(ring, step++)) {
          // A parity tells only two laps apart. So this warp waits at every step, which keeps it from running ahead,
          // and arrives at every step, which keeps it from being left behind, even where it has nothing to load.
          wait_for(ring.empty(at.stage), at.parity ^ 1);
          if (!is_elected()) continue;
          const bool loads = kSlide.shift(step) == 0;
          const uint32 to = ring.a(at.slot()) + own_rows * BLOCK_BYTES;
          if (loads && STACKED) {
            copy_voxels(to, p.a_map, ring.full(at.stage), channel, origin.x, origin.y, origin.z, origin.image,
                        depth.dx(p) + kSlide.tap(step), depth.dy(p), depth.dz(p), is_paired(p));
          } else if (loads && IM2COL) {
            copy_pixels(to, p.a_map, ring.full(at.stage), channel, origin.x, origin.y, origin.image,
                        depth.dx(p) + kSlide.tap(step), depth.dy(p), is_paired(p));
          } else if (loads) {
            copy_box(to, p.a_map, ring.full(at.stage), channel, tile.row + own_rows, is_paired(p));
          }
          arrive_and_expect(ring.full(at.stage), loads ? kABytes : 0);
        }
      }
    }
  }
}

using Part = WarpTile<kRowBlocks, 64, TILE_COLUMNS, 4 * kSharers>;

INLINE void wait_for_products(Part& part) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  UNROLL for (int block = 0; block < kRowBlocks; ++block) {
    UNROLL for (int i = 0; i < TILE_COLUMNS / 2; ++i) pin(part.sums[block][i]);
  }
}

/// `hand_over` runs once the last stage has been seen full.
template <class HandOver>
INLINE void multiply(const GemmParams& p, const Ring& ring, Cursor& at, int count, int first_row, Part& part,
                     HandOver hand_over) {
  // A stage is free once every block that its activations went to is done with it.
  const auto release = [&](int stage, bool was_used) {
    arrive_if(was_used & threadIdx.x % kReleasing == 0, ring.empty(stage));
    if (WARPGROUPS == 2)
      arrive_in_block_if(was_used & is_paired(p) & threadIdx.x % kReleasing == kReleasing / 4, ring.empty(stage),
                         ~blockIdx.x & 1);
  };
#if NORM
  RowMeter meters[kRowBlocks];
#endif
  int previous = 0;
  __builtin_assume(count >= kSlide.taps);
  _Pragma("unroll 1") for (int k = 0; k < count; k += kSlide.taps) {
    UNROLL for (int step = 0; step < kSlide.taps; previous = at.stage, at.advance(ring, step++)) {
      wait_for(ring.full(at.stage), at.parity);
      // The swizzle follows the address, so an operand may start on any row.
      const uint64 a =
          swizzled_descriptor<BLOCK_BYTES>(ring.a(at.slot()) + (first_row + kSlide.shift(step)) * BLOCK_BYTES);
      const uint64 b = swizzled_descriptor<BLOCK_BYTES>(ring.b(at.stage));
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      UNROLL for (int chunk = 0; chunk < BLOCK_BYTES / 32; ++chunk) {
        UNROLL for (int block = 0; block < kRowBlocks; ++block) {
          wgmma(part.sums[block], a + block * 4 * BLOCK_BYTES + 2 * chunk, b + 2 * chunk, step | chunk ? 1 : k);
        }
      }
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
#ifdef FINISH_EACH_STAGE
      wait_for_products(part);
#endif
      release(previous, k > 0 || step > 0);
#if NORM
      UNROLL for (int block = 0; block < kRowBlocks; ++block) meters[block].take_in<BLOCK_BYTES>(
          ring.a(at.slot()) + (first_row + 64 * block + threadIdx.x / 32 % 4 * 16) * BLOCK_BYTES);
#endif
    }
  }
  hand_over();
  wait_for_products(part);
  release(previous, true);
#if NORM
  UNROLL for (int r = 0; r < 2 * kRowBlocks; ++r) {
    const float factor = meters[r / 2].factor(r % 2, p.depth_share, p.epsilon);
    UNROLL for (int i = 0; i < TILE_COLUMNS / 4; ++i) part.sum(r, i / Part::V, i % Part::V) *= factor;
  }
#endif
}

INLINE void consume(const GemmParams& p, const Ring& ring, const Share& share, int warpgroup, char* buffer) {
  const int warp = threadIdx.x / 32 % (4 * kSharers);
  const int first_row = kSharers > 1 ? warpgroup * 64 * kRowBlocks : 0;
  const int phases = POOL ? p.phases : 1;
  const int step = tile_step(p);
  Cursor at;
  Part part;
  wait_for_inputs();
  for (int index = share.tile + (TAKE_TURNS ? warpgroup * step : 0); index < p.tiles;
       index += TAKE_TURNS ? 2 * step : step) {
    part.begin(p, Tile(p, index), first_row + warp % 4 * 16, 0);
    if (TAKE_TURNS && index != share.tile) {
      // A parity tells only two laps apart, so a warpgroup looks at the ring only once the other is through.
      at.skip(ring, phases * share.count);
      asm volatile("bar.sync %0, 256;" ::"r"(1 + warpgroup) : "memory");
    }
    for (int phase = 0; phase < phases; ++phase) {
      multiply(p, ring, at, share.count, first_row, part, [&] {
        if (TAKE_TURNS && phase == phases - 1 && index + step < p.tiles) {
          asm volatile("bar.arrive %0, 256;" ::"r"(2 - warpgroup) : "memory");
        }
      });
      part.correct_border(p, phase, share.rank);
      if (is_split(p)) {
        part.finish_split(p, share.rank, warp, buffer, ring.arrivals());
      } else {
        part.finish(p, phase);
      }
    }
  }
}

// With two warpgroups the loading warps are part of a whole one too, so that it can give them its registers.
KERNEL(Params, WARPGROUPS == 1 ? 192 : 384, WARPGROUPS == 1 ? 2 : 1) {
  extern __shared__ char memory[];
  char* buffer = memory + (-shared_address(memory) & 1023);
  const Ring ring = {shared_address(buffer), p.stages, kSlide.taps > 1 ? p.activation_slots : p.stages};

  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (threadIdx.x == 128 * WARPGROUPS) {
    prefetch_map(p.b_map);
    prefetch_map(p.a_map);
  }
  if (is_split(p) && threadIdx.x == 32) Part::prepare_split(p, Share(p).rank, ring.arrivals());
  if (threadIdx.x < ring.stages) {
    init_barrier(ring.full(threadIdx.x), 2);
    init_barrier(ring.empty(threadIdx.x), (is_paired(p) ? 2 : 1) * kSharers * 128 / kReleasing);
    publish_barriers();
    publish_to_async_units();
  }
  __syncthreads();
  if (is_paired(p)) sync_cluster();
  // A block that fills its multiprocessor lets the next kernel come only near its end. Until then, that one's blocks
  // could only sit on multiprocessors that another branch might use.
  if (WARPGROUPS == 1) let_next_kernel_launch();

  if (warp >= 4 * WARPGROUPS) {
    if (WARPGROUPS == 2) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == 4 * WARPGROUPS) load_weights(p, ring, Share(p));
    if (warp == 4 * WARPGROUPS + 1) {
      load_activations(p, ring, Share(p));
      let_next_kernel_launch();
    }
    if (is_split(p)) sync_cluster();
  } else {
    if (WARPGROUPS == 2) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(p, ring, Share(p), warp / 4, buffer);
  }
}
