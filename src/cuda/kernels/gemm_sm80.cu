// Convolution and matrix product on any GPU from sm_80, and wherever Hopper's kernel does not apply: exact FP32, and
// products of two activations. One tile per block.
// Set by the host, besides what gemm.cuh lists: Element, BLOCK_BYTES, STAGES, WARPS_DOWN, WARPS_ACROSS, EXACT_FP32,
// and LOADER: RowLoader if b is a plain [columns, depth] matrix, and else WindowLoader.
#include "gemm.cuh"
#include "mma.cuh"

constexpr int kThreads = 32 * WARPS_DOWN * WARPS_ACROSS;
constexpr int kRowBlocks = TILE_ROWS / 16 / WARPS_DOWN;
constexpr int kGroups = TILE_COLUMNS / 32 / WARPS_ACROSS;
constexpr int kPitch = BLOCK_BYTES + 16;  // so that 8 rows meet every bank
constexpr int kStageBytes = (TILE_ROWS + TILE_COLUMNS) * kPitch;
constexpr int kRowsPerPass = kThreads / (BLOCK_BYTES / 16);
constexpr int kAPasses = (TILE_ROWS + kRowsPerPass - 1) / kRowsPerPass;
constexpr int kBPasses = (TILE_COLUMNS + kRowsPerPass - 1) / kRowsPerPass;

using Part = WarpTile<kRowBlocks, 16, 32 * kGroups, WARPS_DOWN * WARPS_ACROSS>;

/// Each thread copies 16 bytes from each of a few rows. Those past the end are not read: every block would ask one
/// slice of the cache for the same bytes, many times over.
struct WindowLoader {
  const int row = threadIdx.x / (BLOCK_BYTES / 16);
  const int byte = threadIdx.x % (BLOCK_BYTES / 16) * 16;
  Origin origins[kAPasses];

  INLINE WindowLoader(const GemmParams& p, const Tile& tile) {
    UNROLL for (int i = 0; i < kAPasses; ++i) {
      origins[i] = Origin(p, min(tile.row + row + i * kRowsPerPass, p.rows - 1));
    }
  }

  INLINE void load(const GemmParams& p, const Tile& tile, const DepthCursor& depth, int block, uint32 stage) const {
    const int channel = depth.block_in_slice(p) * BLOCK_BYTES + byte;
    const int bytes = max(0, min(16, p.channel_bytes - channel));
    UNROLL for (int i = 0; i < kAPasses; ++i) {
      const int r = row + i * kRowsPerPass;
      const int y = origins[i].y + depth.dy(p);
      const int x = origins[i].x + depth.dx(p);
      const int z = origins[i].z + depth.dz(p);
      const int image = STACKED ? origins[i].image * p.stack.inputs + z : origins[i].image;
      const bool inside = bytes > 0 && tile.row + r < p.rows && within(y, p.input.y) && within(x, p.input.x) &&
                          (!STACKED || within(z, p.stack.inputs));
      const int64 offset =
          image * p.a_image_bytes + y * p.a_row_bytes + int64(x) * p.a_pixel_bytes + (tile.a_byte + channel);
      if (r < TILE_ROWS) copy_16(stage + r * kPitch + byte, p.a + (inside ? offset : 0), inside ? bytes : 0);
    }
    UNROLL for (int i = 0; i < kBPasses; ++i) {
      const int r = row + i * kRowsPerPass;
      const bool inside = tile.column + (r & ~31) < tile.end_column;
      const int64 offset = int64(tile.b_row + r) * p.b_row_bytes + (block * BLOCK_BYTES + byte);
      if (r < TILE_COLUMNS)
        copy_16(stage + (TILE_ROWS + r) * kPitch + byte, p.b + (inside ? offset : 0), inside ? 16 : 0);
    }
  }
};

/// The same for two activations, whose rows are plain, and are found once.
struct RowLoader {
  const int row = threadIdx.x / (BLOCK_BYTES / 16);
  const int byte = threadIdx.x % (BLOCK_BYTES / 16) * 16;
  const char* starts[kAPasses + kBPasses];

  static INLINE int column_at(const Tile& tile, int r) {
    if (LANE_COLUMNS == 2) return tile.column + r;
    return tile.column + (r & ~31) + r % 8 / 2 * 8 + r % 32 / 8 * 2 + r % 2;
  }

  INLINE RowLoader(const GemmParams& p, const Tile& tile) {
    UNROLL for (int i = 0; i < kAPasses; ++i) {
      const int r = int(blockIdx.y) * p.rows + min(tile.row + row + i * kRowsPerPass, p.rows - 1);
      starts[i] = p.a + int64(r) * p.a_pixel_bytes;
    }
    UNROLL for (int i = 0; i < kBPasses; ++i) {
      const int column = column_at(tile, row + i * kRowsPerPass);
      starts[kAPasses + i] =
          p.b + blockIdx.y * p.b_batch_bytes + int64(min(column, tile.end_column - 1)) * p.b_row_bytes;
    }
  }

  INLINE void load(const GemmParams& p, const Tile& tile, const DepthCursor&, int block, uint32 stage) const {
    const int first = block * BLOCK_BYTES + byte;
    const int bytes = max(0, min(16, p.channel_bytes - first));
    UNROLL for (int i = 0; i < kAPasses + kBPasses; ++i) {
      const bool is_a = i < kAPasses;
      const int r = row + (is_a ? i : i - kAPasses) * kRowsPerPass;
      const bool inside = is_a ? tile.row + r < p.rows : column_at(tile, r) < tile.end_column;
      if (r < (is_a ? TILE_ROWS : TILE_COLUMNS))
        copy_16(stage + (is_a ? r : TILE_ROWS + r) * kPitch + byte, starts[i] + (bytes > 0 ? first : 0),
                inside ? bytes : 0);
    }
  }
};

/// With ordinary multiply-adds, into the same places as the tensor cores use.
template <class Sums>
INLINE void multiply_exactly(Sums& sums, const char* a, const char* b) {
  const int lane = threadIdx.x % 32;
  const auto four = [](const char* at) { return Pack<float, 4>::load(reinterpret_cast<const float*>(at)); };
  UNROLL for (int byte = 0; byte < BLOCK_BYTES; byte += 16) {
    Pack<float, 4> rows[2 * kRowBlocks];
    UNROLL for (int r = 0; r < 2 * kRowBlocks; ++r) rows[r] = four(a + (8 * r + lane / 4) * kPitch + byte);
    UNROLL for (int c = 0; c < 8 * kGroups; ++c) {
      const auto column = four(b + (c / 2 * 8 + lane % 4 * 2 + c % 2) * kPitch + byte);
      UNROLL for (int k = 0; k < 4; ++k) {
        UNROLL for (int r = 0; r < 2 * kRowBlocks; ++r) sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2] +=
            rows[r][k] * column[k];
      }
    }
  }
}

INLINE void multiply_on_tensor_cores(Part& part, uint32 a, uint32 b) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int byte = 0; byte < BLOCK_BYTES; byte += 32) {
    uint32 rows[kRowBlocks][4];
    UNROLL for (int i = 0; i < kRowBlocks; ++i)
        load_matrices(rows[i], a + (16 * i + lane % 16) * kPitch + byte + lane / 16 * 16);
    // The tensor cores would only drop a float's low bits, which biases the sums.
    UNROLL for (int i = 0; i < (kSame<Element, float> ? 4 * kRowBlocks : 0); ++i) {
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rows[i / 4][i % 4]) : "f"(__uint_as_float(rows[i / 4][i % 4])));
    }
    UNROLL for (int j = 0; j < 2 * kGroups; ++j) {
      uint32 columns[4];
      load_matrices(columns, b + (16 * j + lane % 8 + lane / 16 * 8) * kPitch + byte + lane / 8 % 2 * 16);
      UNROLL for (int i = 0; i < kRowBlocks; ++i) {
        mma<Element>(&part.sums[i][8 * j], rows[i], columns[0], columns[1]);
        mma<Element>(&part.sums[i][8 * j + 4], rows[i], columns[2], columns[3]);
      }
    }
  }
}

KERNEL(Params, kThreads, 1) {
  extern __shared__ __align__(16) char barrier_and_stages[];
  const uint32 arrivals = shared_address(barrier_and_stages);
  char* memory = barrier_and_stages + 16;
  const Share share(p);
  if (is_split(p) && threadIdx.x == 0) Part::prepare_split(p, share.rank, arrivals);
  const Tile tile(p, share.tile);
  const LOADER loader(p, tile);
  const int warp = threadIdx.x / 32;
  const int first_row = warp % WARPS_DOWN * 16 * kRowBlocks;
  const int first_column = warp / WARPS_DOWN * 32 * kGroups;
  Part part;
  // Blocks that start early crowd onto whichever multiprocessors are free, and those of multiply-adds cannot share one.
  if (!EXACT_FP32 || gridDim.x * gridDim.y < 64) let_next_kernel_launch();
  wait_for_inputs();
  part.begin(p, tile, first_row, first_column);

  for (int phase = 0; phase < (POOL ? p.phases : 1); ++phase) {
    UNROLL for (int i = 0; i < kRowBlocks; ++i) { UNROLL for (int j = 0; j < 16 * kGroups; ++j) part.sums[i][j] = 0; }
    DepthCursor depth(p, share.first, phase);
    // Step k waits for block k, starts block k + STAGES - 1 in the stage that step k - 1 read, and multiplies.
    for (int k = 1 - STAGES; k < share.count; ++k) {
      wait_for_copies<STAGES - 2>();
      __syncthreads();
      const int next = k + STAGES - 1;
      if (next < share.count) {
        loader.load(p, tile, depth, share.first + next, shared_address(memory) + next % STAGES * kStageBytes);
        depth.advance(p);
      }
      commit_copies();
      if (k < 0) continue;
      const char* a = memory + k % STAGES * kStageBytes + first_row * kPitch;
      const char* b = memory + k % STAGES * kStageBytes + (TILE_ROWS + first_column) * kPitch;
      if (EXACT_FP32) {
        multiply_exactly(part.sums, a, b);
      } else {
        multiply_on_tensor_cores(part, shared_address(a), shared_address(b));
      }
    }
    part.correct_border(p, phase, share.rank);
    if (is_split(p)) {
      part.finish_split(p, share.rank, warp, memory, arrivals);
    } else {
      part.finish(p, phase);
    }
  }
}
