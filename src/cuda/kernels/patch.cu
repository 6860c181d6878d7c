// Convolution on Hopper for layers whose weights fit in shared memory: first layers, and narrow ones. Where the matrix
// kernel loads an input pixel once per tap, this loads a patch of the picture once, and shifts the tensor cores' view.
//
// A patch is a grid of cells. A cell holds FOLDED_ROWS rows of STRIDE_X pixels of CHANNELS elements, in chunks of 16
// bytes, and each chunk has a plane of its own. So 8 neighbouring outputs read 128 consecutive bytes, whatever the tap.
// Each warpgroup has PATCHES of them, and works through tiles of 8 x (8 * BLOCKS) outputs without regard to the others.
//
// Set by the host, besides those: Element, Accumulator, WARPGROUPS, COLUMNS (per pass), TAPS_Y and TAPS_X (in cells),
// STRIDE_Y, ROW_STEP, PLANES, PLANE_BYTES, STACKED_SLICES (or 0), POOL, EARLY_ROWS, KEEPS_COLUMNS (their operands stay
// in registers), SUMS, TWINS, wgmma(), and INPUT, which is one of these:
#define STORED 0
#define EXPRESSION 1
#define DEPTHWISE 2
#define STEM 3

#include "barrier.cuh"
#include "mma.cuh"
#include "pool.cuh"

constexpr int kPatchWidth = 8 + TAPS_X - 1;
constexpr int kCells = ((8 * BLOCKS - 1) * STRIDE_Y + (TAPS_Y - 1) * FOLDED_ROWS + ROW_STEP) / ROW_STEP * kPatchWidth;
constexpr int kChunks = PLANES * TAPS_Y * TAPS_X;
constexpr int kSteps = (kChunks + 1) / 2;
constexpr int kPatchBytes = PLANES * PLANE_BYTES;
constexpr int kChunkElements = 16 / sizeof(Element);

/// Where a chunk of the depth starts in a patch. An odd last one is paired with itself, against weights of zero.
__device__ constexpr int chunk_offset(int chunk) {
  if (chunk == kChunks) --chunk;
  return chunk / (TAPS_Y * TAPS_X) * PLANE_BYTES +
         (chunk / TAPS_X % TAPS_Y * FOLDED_ROWS / ROW_STEP * kPatchWidth + chunk % TAPS_X) * 16;
}

struct PatchTile {
  int image, y, x;  ///< Of its first output.

  INLINE PatchTile(const PatchParams& p, int index) {
    if (p.backwards) index = p.tiles - 1 - index;
    x = take(index, p.tiles_x) * 8;
    y = take(index, p.tiles_y) * 8 * BLOCKS;
    image = index;
  }
};

// These are worked out anew at each call. The compiler would otherwise keep all that follows from them in registers
// from tile to tile, and spill.

/// Every thread of the warp must call it.
INLINE int warpgroup_index() { return __shfl_sync(~0U, threadIdx.x / 128, 0); }

INLINE int thread_in_warpgroup() {
  int thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread & 127;
}

INLINE char* own_patch(char* patches) { return patches + warpgroup_index() * PATCHES * kPatchBytes; }

INLINE void sync_warpgroup() {
  asm volatile("bar.sync %0, 128;" ::"r"(1 + warpgroup_index()) : "memory");
  stall_at_random();
}

/// For the whole block. `bytes` is a multiple of 16.
INLINE void copy_weights(char* to, const char* from, int bytes) {
  _Pragma("unroll 1") for (int byte = threadIdx.x * 16; byte < bytes; byte += 128 * WARPGROUPS * 16) {
    copy_16(shared_address(to) + byte, from + byte, 16);
  }
}

#if INPUT == STEM
#include "patch_stem.cuh"
#else
#include "patch_loaders.cuh"
#endif
#include "patch_sums.cuh"

/// A thread has one pixel in each of two neighbouring rows of a block, and the thread 4 lanes on has those beside them.
/// With TWINS, 16 columns are there twice, so the thread 2 lanes on has the same sums, and finishes the second row.
constexpr int kOwnRows = TWINS ? 1 : 2;

struct Place {
  int image, y, x, first_column;

  INLINE Place(const PatchTile& tile, int block, int pass, int thread)
      : image(tile.image),
        y(tile.y + 8 * block + thread / 32 * 2 + (TWINS ? thread % 4 / 2 : 0)),
        x(tile.x + thread % 32 / 4),
        first_column(pass * COLUMNS + thread % (2 * kOwnRows) * 8) {}

  INLINE Row<Epilogue::kRowAxes> row(const PatchParams& p, int r) const {
    return {p.io, (image * p.output.y + min((y + r) >> !!POOL, p.output.y - 1)) * p.output.x +
                      min(x >> !!POOL, p.output.x - 1)};
  }
  INLINE int safe_column(const PatchParams& p, int g) const {
    return first_column + 32 * g < p.io.columns ? first_column + 32 * g : 0;
  }
};

using BlockOperands = Epilogue::Values[COLUMNS / 32][kOwnRows];
using ColumnOperands = Epilogue::Values[COLUMNS / 32];

INLINE void load_rows(const PatchParams& p, const Place& place, const ColumnOperands& kept, BlockOperands& early) {
  UNROLL for (int g = 0; g < COLUMNS / 32; ++g) {
    UNROLL for (int r = 0; r < kOwnRows; ++r) {
      if (KEEPS_COLUMNS) early[g][r] = kept[g];
      Epilogue::load_row(p.io, place.row(p, r), place.safe_column(p, g), early[g][r]);
    }
  }
}

INLINE void finish_block(const PatchParams& p, const Accumulator (&sums)[COLUMNS / 2], const Place& place,
                         const ColumnOperands& kept, const BlockOperands& early, ColumnSums& column_sums) {
  const int y = place.y, x = place.x, first_column = place.first_column;
  const Row<Epilogue::kRowAxes> rows[2] = {place.row(p, 0), place.row(p, 1)};
  const auto sum = [&](int r, int i) {
    const Accumulator upper = sums[i], lower = sums[i + 2];
    return (TWINS ? y & 1 : r) ? lower : upper;
  };
  if constexpr (Epilogue::kProbe != 0) {
    const bool has_second = !TWINS && (y + 1) >> !!POOL < p.output.y;
    probe<Epilogue>(p.io, sum(0, 0) + (has_second ? sum(1, 0) : 0),
                    [&] { return x >> !!POOL < p.output.x && y >> !!POOL < p.output.y; });
  }
  UNROLL for (int g = 0; g < COLUMNS / 32; ++g) {
    const int column = first_column + 32 * g;
    const bool stores = column < p.io.columns && x >> !!POOL < p.output.x;
    Epilogue::Values values;
    if (KEEPS_COLUMNS) values = kept[g];
    if (!KEEPS_COLUMNS && !EARLY_ROWS) Epilogue::load_columns(p.io, place.safe_column(p, g), values);
    Results<Epilogue> results[2];
    UNROLL for (int r = 0; r < kOwnRows; ++r) {
      Accumulator fragment[8];
      UNROLL for (int i = 0; i < 8; ++i) fragment[i] = sum(r, 16 * g + 4 * (i / 2) + i % 2);
      if (EARLY_ROWS) {
        values = early[g][r];
        if (!KEEPS_COLUMNS) Epilogue::load_columns(p.io, place.safe_column(p, g), values);
      } else {
        Epilogue::load_row(p.io, rows[r], place.safe_column(p, g), values);
      }
      results[r] =
          compute_results<Epilogue>(p.io, fragment, values, [&] { return stores && (y + r) >> !!POOL < p.output.y; });
      if (SUMS) column_sums.add(g, results[r], stores & y + r < p.output.y);
      if (!POOL)
        store_results_if<Epilogue>(stores & y + r < p.output.y, p.io, rows[r], first_column, 32 * g, results[r]);
    }
    if constexpr (POOL != 0) {
      auto pooled = pool_step<POOL>(results[0], results[0], true, 0.25F);
      if (y + 1 < p.unpooled.y) pooled = pool_step<POOL>(pooled, results[1], false, 0.25F);
      auto beside = pooled;
      UNROLL for (int i = 0; i < pooled.kWords; ++i) beside.words[i] = __shfl_xor_sync(~0U, pooled.words[i], 4);
      if (x + 1 < p.unpooled.x) pooled = pool_step<POOL>(pooled, beside, false, 1);
      if (stores && x % 2 == 0 && y / 2 < p.output.y) store_results<Epilogue>(p.io, rows[0], column, pooled);
    }
  }
}

KERNEL(PatchParams, 128 * WARPGROUPS, 1) {
  extern __shared__ __align__(128) char memory[];
  constexpr int kPassBytes = kSteps * 32 * COLUMNS;
  const int warpgroup = warpgroup_index();
  const int passes = KEEPS_COLUMNS ? 1 : p.passes;
  char* patches = memory + passes * kPassBytes;
  char* patch = own_patch(patches);
  // A loader that multiplies needs the registers of the sums, so it runs after the epilogue.
  constexpr bool kLoadsLate = INPUT == DEPTHWISE || INPUT == STEM;

  copy_weights(memory, p.weights, passes * kPassBytes);
#if INPUT == STEM
  PatchLoader loader(p, patches + WARPGROUPS * kPatchBytes);
#else
  PatchLoader loader;
#endif
  commit_copies();
  ColumnOperands kept;
  UNROLL for (int g = 0; g < (KEEPS_COLUMNS ? COLUMNS / 32 : 0); ++g)
      Epilogue::load_columns(p.io, Place(PatchTile(p, 0), 0, 0, threadIdx.x % 128).safe_column(p, g), kept[g]);
  begin_kernel();
  int index = blockIdx.x + warpgroup * gridDim.x;
  if (index < p.tiles) {
    loader.start(p, PatchTile(p, index));
    loader.complete(p, PatchTile(p, index), patch);
  }
  wait_for_copies<0>();
  publish_to_async_units();
  __syncthreads();

  // With two patches, the one that is not being multiplied has its next tile on the way.
  const int step = gridDim.x * WARPGROUPS;
  int turn = 0;
  if (PATCHES == 2 && index + step < p.tiles) loader.complete(p, PatchTile(p, index + step), patch + kPatchBytes);

  if (index + step < p.tiles) loader.start(p, PatchTile(p, index + step));

  ColumnSums column_sums;
  while (index < p.tiles) {
    const PatchTile tile(p, index);
    index += step;
    _Pragma("unroll 1") for (int pass = 0; pass < passes; ++pass) {
      Accumulator sums[BLOCKS][COLUMNS / 2];
      BlockOperands early[BLOCKS];
      UNROLL for (int block = 0; block < (EARLY_ROWS ? BLOCKS : 0); ++block)
          load_rows(p, Place(tile, block, pass, thread_in_warpgroup()), kept, early[block]);
      constexpr int kRowStep = STRIDE_Y / ROW_STEP * kPatchWidth * 16;
      const uint64 a = plain_descriptor(shared_address(own_patch(patches)) + turn, 0, kRowStep);
      const uint64 b = plain_descriptor(shared_address(memory) + pass * kPassBytes, 16 * COLUMNS, 128);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      UNROLL for (int k = 0; k < kSteps; ++k) {
        const int offset = chunk_offset(2 * k);
        UNROLL for (int block = 0; block < BLOCKS; ++block) {
          wgmma(sums[block], a + plain_descriptor(offset + block * 8 * kRowStep, chunk_offset(2 * k + 1) - offset, 0),
                b + k * 2 * COLUMNS, k);
        }
      }
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
      UNROLL for (int i = 0; i < BLOCKS * COLUMNS / 2; ++i) pin(sums[i / (COLUMNS / 2)][i % (COLUMNS / 2)]);
      if (pass == passes - 1 && index < p.tiles) {
        if (PATCHES == 2) wait_for_copies<0>(), publish_to_async_units();
        sync_warpgroup();
        const int next = index + (PATCHES - 1) * step;
        if (!kLoadsLate && next < p.tiles) loader.complete(p, PatchTile(p, next), patch + turn);
        // The fence also waits for stores to global memory, so it is best done before the epilogue's.
        if (INPUT == EXPRESSION) publish_to_async_units();
        if (index + step < p.tiles) loader.start(p, PatchTile(p, index + step));
      }
      const int thread = thread_in_warpgroup();
      UNROLL for (int block = 0; block < BLOCKS; ++block) {
        finish_block(p, sums[block], Place(tile, block, pass, thread), kept, early[block], column_sums);
      }
    }
    if (SUMS && (index >= p.tiles || PatchTile(p, index).image != tile.image)) column_sums.flush(p, tile);
    if (PATCHES == 2) {
      turn = kPatchBytes - turn;
      continue;
    }
    if (kLoadsLate && index < p.tiles) loader.complete(p, PatchTile(p, index), patch);
    if (INPUT != EXPRESSION) {
      wait_for_copies<0>();
      publish_to_async_units();
    }
    sync_warpgroup();
  }
}
