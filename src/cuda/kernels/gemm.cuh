// What the matrix kernels share: the walk over tiles and depth, and all that follows the products.
// Set by the host: Params (GemmParams, or more), Accumulator, TILE_ROWS, TILE_COLUMNS, POOL, STACKED, CAN_SPLIT,
// PLACES_ROWS, CORRECTS_BORDER, kSlide, LANE_COLUMNS, and for the epilogue's operands: PREFETCH_COLUMNS if there are
// registers to load those of the columns early, EARLY_FRAGMENTS for how many can have those of their rows, and
// FRAGMENT_REGISTERS for what each of those takes.
#pragma once

#include "barrier.cuh"
#include "pool.cuh"

INLINE bool is_split(const GemmParams& p) { return CAN_SPLIT && p.split.value > 1; }

struct Tile {
  int row;         ///< The first.
  int column;      ///< The first, in the result.
  int end_column;  ///< Of its group.
  int b_row;
  int a_byte;  ///< Where its group's channels start.

  INLINE Tile(const GemmParams& p, int index) {
    if (p.backwards) index = p.tiles - 1 - index;
    int group = take(index, p.column_tiles);
    const int in_group = take(group, p.tiles_per_group) * TILE_COLUMNS;
    row = p.first_row + index * TILE_ROWS;
    column = group * p.group_columns + in_group;
    end_column = (group + 1) * p.group_columns;
    b_row = group * p.group_b_rows + in_group;
    a_byte = group * p.group_a_bytes;
  }
};

/// The input pixel under a row's first tap.
struct Origin {
  int image, z, y, x;

  INLINE Origin() {}
  INLINE Origin(const GemmParams& p, int row) {
    x = take(row, p.output_width) * p.stride.x - p.pad.x;
    y = take(row, p.output_height) * p.stride.y - p.pad.y;
    z = STACKED ? take(row, p.stack.outputs) * p.stack.stride - p.stack.pad : 0;
    image = row;
  }
};

/// The blocks of the depth that this thread block multiplies.
struct Share {
  int tile, rank, first, count;

  INLINE explicit Share(const GemmParams& p) {
    // Read anew by each role, so that a producer and its consumers do not end up sharing a register for it.
    asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(tile));
    rank = CAN_SPLIT ? take(tile, p.split) : 0;
    first = CAN_SPLIT ? quotient(rank * p.blocks, p.split) : 0;
    count = CAN_SPLIT ? quotient((rank + 1) * p.blocks, p.split) - first : p.blocks;
  }
};

/// Steps through the depth without dividing. Taps that slide are left to the caller.
struct DepthCursor {
  int block, tap_x, tap_y;
  Pair shift;

  INLINE DepthCursor(const GemmParams& p, int first, int phase) {
    block = take(first, p.blocks_per_tap);
    tap_x = take(first, p.kernel_width);
    tap_y = take(first, p.kernel_height);
    if (POOL) {
      shift.x = take(phase, p.pool_width) * p.phase_step.x;
      shift.y = phase * p.phase_step.y;
    }
  }
  INLINE int block_in_slice(const GemmParams& p) const {
    int slice = block;
    return STACKED ? take(slice, p.blocks_per_slice) : block;
  }
  INLINE int dz(const GemmParams& p) const {
    return STACKED ? quotient(block, p.blocks_per_slice) * p.stack.dilation : 0;
  }
  INLINE int dx(const GemmParams& p) const { return tap_x * p.dilation.x + shift.x; }
  INLINE int dy(const GemmParams& p) const { return tap_y * p.dilation.y + shift.y; }
  INLINE void advance(const GemmParams& p) {
    if (++block < p.blocks_per_tap.value) return;
    block = 0;
    if (kSlide.taps == 1 && ++tap_x < p.kernel_width.value) return;
    tap_x = 0;
    if (++tap_y == p.kernel_height.value) tap_y = 0;
  }
};

/// One warp's part of a tile: `kBlocks` blocks of 16 rows, `kBlockStep` apart, by `kColumns` columns. The weights'
/// rows are packed in an order that gives each of four threads LANE_COLUMNS neighbouring columns of a group, for two
/// rows of each block. Those are a fragment; or half of them are, if the tile is only half a group wide.
template <int kBlocks, int kBlockStep, int kColumns, int kWarps>
struct WarpTile {
  using Values = Epilogue::Values;
  static constexpr int V = Epilogue::kVector;
  static constexpr int kRows = 2 * kBlocks, kGroups = kColumns / (4 * V);
  static constexpr int kFragmentBytes = 32 * V * sizeof(Accumulator);  ///< Of a whole warp.

  Accumulator sums[kBlocks][kColumns / 2];
  Values early[kRows][kGroups];
  Results<Epilogue> pooled[kRows][kGroups];
  int row, end_row, column, end_column;
  int places[kRows];

  INLINE int row_at(int r) const { return row + r / 2 * kBlockStep + r % 2 * 8; }
  INLINE bool has_group(int g) const { return column + 4 * V * g < end_column; }
  INLINE int safe_column(int g) const { return has_group(g) ? column + 4 * V * g : 0; }
  INLINE Row<Epilogue::kRowAxes> locate(const GemmParams& p, int r) const {
    int index = PLACES_ROWS ? places[r] : min(row_at(r), end_row - 1);
    if (kSlide.taps == 1) return {p.io, index};
    const int x = take(index, p.output_width);
    return {p.io, index * p.real_width + min(x, p.real_width - 1)};
  }
  INLINE bool has_row(const GemmParams& p, int r) const {
    int index = row_at(r);
    return index < end_row && (kSlide.taps == 1 || take(index, p.output_width) < p.real_width);
  }
  INLINE Accumulator& sum(int r, int g, int i) { return sums[r / 2][2 * V * g + 4 * (i / 2) + 2 * (r % 2) + i % 2]; }

  /// Starts the loads that the products will hide.
  INLINE void begin(const GemmParams& p, const Tile& tile, int row_in_tile, int column_in_tile) {
    const int lane = threadIdx.x % 32;
    row = int(blockIdx.y) * p.rows + tile.row + row_in_tile + lane / 4;
    end_row = int(blockIdx.y + 1) * p.rows;
    column = tile.column + column_in_tile + lane % 4 * LANE_COLUMNS;
    if (V < LANE_COLUMNS && tile.column % 64 != 0) column += V - 32;
    end_column = tile.end_column;
    UNROLL for (int r = 0; r < (PLACES_ROWS ? kRows : 0); ++r) places[r] =
        __ldg(p.row_places + min(row_at(r), end_row - 1));
    UNROLL for (int g = 0; g < kGroups; ++g) {
      if (PREFETCH_COLUMNS) Epilogue::load_columns(p.io, safe_column(g), early[0][g]);
      UNROLL for (int r = 0; r < kRows; ++r) {
        if (PREFETCH_COLUMNS) early[r][g] = early[0][g];
      }
    }
    load_rows(p, 0, EARLY_FRAGMENTS);
  }

  /// Fragments are counted down the rows of each group in turn.
  INLINE void load_rows(const GemmParams& p, int first, int end) {
    UNROLL for (int f = 0; f < kRows * kGroups; ++f) {
      if (f >= first && f < end)
        Epilogue::load_row(p.io, locate(p, f % kRows), safe_column(f / kRows), early[f % kRows][f / kRows]);
    }
  }

  /// How many fragments have had their loads started, by the time that `f` is computed. Each that is done frees the
  /// registers for more.
  static constexpr int started_by(int f) {
    constexpr int kFirst = EARLY_FRAGMENTS > 2 ? EARLY_FRAGMENTS : 2;
    return f < 0 ? EARLY_FRAGMENTS : kFirst + f * (1 + V / (FRAGMENT_REGISTERS > 0 ? FRAGMENT_REGISTERS : 1));
  }

  INLINE Results<Epilogue> results(const GemmParams& p, int r, int g) {
    Accumulator fragment[V];
    UNROLL for (int i = 0; i < V; ++i) fragment[i] = sum(r, g, i);
    return results(p, r, g, fragment);
  }

  INLINE Results<Epilogue> results(const GemmParams& p, int r, int g, const Accumulator (&fragment)[V]) const {
    Values values = early[r][g];
    if (!PREFETCH_COLUMNS) Epilogue::load_columns(p.io, safe_column(g), values);
#ifdef JOINS_COLUMNS
    return Epilogue::results(p.io, fragment, values, locate(p, r), safe_column(g));
#else
    return compute_results<Epilogue>(p.io, fragment, values, [&] { return has_row(p, r) && has_group(g); });
#endif
  }

  INLINE void store(const GemmParams& p, int r, int g, const Results<Epilogue>& fragment) const {
#ifdef JOINS_COLUMNS
    Epilogue::store_if(has_row(p, r) & has_group(g), p.io, locate(p, r), safe_column(g), fragment);
#else
    store_results_if<Epilogue>(has_row(p, r) & has_group(g), p.io, locate(p, r), column, 4 * V * g, fragment);
#endif
  }

  /// One sum of each of the thread's rows, added up. See cuda/fusion/overflow_watch.h.
  INLINE float sample_of_sums(const GemmParams& p) {
    float total = 0;
    UNROLL for (int r = 0; r < (Epilogue::kProbe ? kRows : 0); ++r) total += has_row(p, r) ? sum(r, 0, 0) : 0;
    return total;
  }

  /// The pixel of the convolution's own result that a row is in this phase.
  INLINE Pair unpooled_pixel(const GemmParams& p, int r, int phase) const {
    int index = row_at(r);
    const int x = take(index, p.output_width);
    const int y = take(index, p.output_height);
    if (!POOL) return {y, x};
    const int phase_x = take(phase, p.pool_width);
    return {y * p.pool_stride.y + phase, x * p.pool_stride.x + phase_x};
  }

  /// See `border_corrections`. Of blocks that share the depth, one does it.
  INLINE void correct_border(const GemmParams& p, int phase, int rank) {
    UNROLL for (int r = 0; r < (CORRECTS_BORDER ? kRows : 0); ++r) {
      const Pair at = unpooled_pixel(p, r, phase);
      if (rank != 0 || (p.border_y.is_inner(at.y) && p.border_x.is_inner(at.x))) continue;
      const int kind = p.border_y.kind_of(at.y) * p.border_x.kinds + p.border_x.kind_of(at.x);
      const int* corrections = p.border_corrections + kind * ((p.io.columns + 7) & ~7);
      UNROLL for (int g = 0; g < kGroups; ++g) {
        const auto fragment = Pack<int, V>::template load<true>(corrections + safe_column(g));
        UNROLL for (int i = 0; i < V; ++i) sum(r, g, i) += fragment[i];
      }
    }
  }

  /// After the products of one phase.
  INLINE void finish(const GemmParams& p, int phase) {
    const float sample = sample_of_sums(p);
    bool counts[kRows];
    UNROLL for (int r = 0; r < kRows; ++r) {
      // Only a maximum's window can hang over the edge.
      const Pair at = unpooled_pixel(p, r, phase);
      counts[r] = POOL != 1 || (at.x < p.unpooled.x && at.y < p.unpooled.y);
    }
    // Hidden from the compiler, which would otherwise keep every column's address in registers through all the phases.
    if (POOL) asm volatile("" : "+r"(column));
    UNROLL for (int g = 0; g < kGroups; ++g) {
      UNROLL for (int r = 0; r < kRows; ++r) {
        load_rows(p, started_by(g * kRows + r - 1), started_by(g * kRows + r));
        if constexpr (POOL == 0) {
          store(p, r, g, results(p, r, g));
        } else {
          const auto next = pool_step<POOL>(pooled[r][g], results(p, r, g), phase == 0, p.pool_scale);
          if (counts[r]) pooled[r][g] = next;
        }
      }
    }
    probe<Epilogue>(p.io, sample, [&] { return has_group(0); });
    if (POOL == 0 || phase < p.phases - 1) return;
    UNROLL for (int g = 0; g < kGroups; ++g) { UNROLL for (int r = 0; r < kRows; ++r) store(p, r, g, pooled[r][g]); }
  }

#if CAN_SPLIT
  // Blocks that each have a part of the depth send each warp's fragment to one block of their cluster, which adds the
  // parts in a fixed order. `arrivals` is the barrier that counts what a block has been sent.

  /// For one thread, at the start.
  static INLINE void prepare_split(const GemmParams& p, int rank, uint32 arrivals) {
    const int owned = quotient(kRows * kGroups * kWarps - rank + p.split.value - 1, p.split);
    init_barrier(arrivals, 1);
    arrive_and_expect(arrivals, owned * p.split.value * kFragmentBytes);
    publish_barriers();
  }

  /// `buffer` is shared memory that the products are done with. Every thread of the block must meet the barrier.
  INLINE void finish_split(const GemmParams& p, int rank, int warp, char* buffer, uint32 arrivals) {
    buffer += threadIdx.x % 32 * 8;
    sync_cluster();
    UNROLL for (int f = 0; f < kRows * kGroups; ++f) {
      int round = f * kWarps + warp;
      const int owner = take(round, p.split);
      const uint32 remote = in_block(shared_address(buffer) + (round * p.split.value + rank) * kFragmentBytes, owner);
      // In pairs, which is how they lie in the tensor cores' registers.
      UNROLL for (int i = 0; i < V; i += 2) {
        const auto bits = [&](int j) { return bits_as<uint32>(sum(f % kRows, f / kRows, i + j)); };
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%1, %2}, [%3];" ::"r"(
                         remote + i * 128),
                     "r"(bits(0)), "r"(bits(1)), "r"(in_block(arrivals, owner))
                     : "memory");
      }
    }
    wait_for(arrivals, 0);
    UNROLL for (int f = 0; f < kRows * kGroups; ++f) {
      int round = f * kWarps + warp;
      if (take(round, p.split) != rank) continue;
      const int r = f % kRows;
      const int g = f / kRows;
      if (f >= EARLY_FRAGMENTS) load_rows(p, f, f + 1);
      Accumulator fragment[V] = {};
      _Pragma("unroll 2") for (int part = 0; part < p.split.value; ++part) {
        UNROLL for (int i = 0; i < V; i += 2) {
          const auto pair = Pack<Accumulator, 2>::load(
              reinterpret_cast<const Accumulator*>(buffer + (round * p.split.value + part) * kFragmentBytes + i * 128));
          fragment[i] += pair[0], fragment[i + 1] += pair[1];
        }
      }
      store(p, r, g, results(p, r, g, fragment));
      if (g == 0) probe<Epilogue>(p.io, fragment[0], [&] { return has_row(p, r) && has_group(0); });
    }
  }
#else
  static INLINE void prepare_split(const GemmParams&, int, uint32) {}
  INLINE void finish_split(const GemmParams&, int, int, char*, uint32) {}
#endif
};
