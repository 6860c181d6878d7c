// Two dense layers in a row, on Hopper. The first one's results pass to the second in registers, and the weights of
// both stay in shared memory. Each warpgroup works through tiles of 64 rows without regard to the others.
//
// A thread has 16 neighbouring bytes of each 64, in two rows: of the input as it loads them, and of the first result
// as the tensor cores leave it. Those are not the places of an operand, so the weights' depth is reordered to match.
//
// Set by the host: Element (of the input), Accumulator, First and Second (their epilogues),
// DEPTH, WIDTH and COLUMNS (in whole groups), PASS_COLUMNS, STORES_FIRST, WARPGROUPS, NORM, and a wgmma() for each
// layer. With a SIDE_DEPTH, a third layer, whose epilogue is Side, computes the first one's SIDE_OPERAND.
#include "barrier.cuh"
#if NORM
#include "row_norm.cuh"
#endif

/// Elements of a thread, and of the group that four share, which makes two steps of the depth.
constexpr int kOwn = 16 / sizeof(Element), kGroup = 4 * kOwn;
constexpr int kPassGroups = PASS_COLUMNS / kGroup;
constexpr int kFirstBytes = WIDTH * DEPTH * sizeof(Element);
constexpr int kSideStart = kFirstBytes + COLUMNS * WIDTH * sizeof(Element);

/// To [chunks of 16 bytes, rows]. For the whole block.
template <int kRows, int kDepth>
INLINE void place_weights(char* to, const TandemParams::Matrix& from) {
  _Pragma("unroll 2") for (uint32 i = threadIdx.x; i < kRows * kDepth / kGroup; i += 128 * WARPGROUPS) {
    const uint32 row = i % kRows, group = i / kRows;
    const auto words =
        Pack<uint32, 16>::load<true>(reinterpret_cast<const uint32*>(from.data + row * from.pitch) + group * 16);
    UNROLL for (int chunk = 0; chunk < 4; ++chunk) {
      reinterpret_cast<uint4*>(to)[(group * 4 + chunk) * kRows + row] = {words[chunk], words[4 + chunk],
                                                                         words[8 + chunk], words[12 + chunk]};
    }
  }
}

/// A thread's part of some groups, in steps of the depth.
template <int kGroups>
struct Operand {
  static constexpr int kSteps = 2 * kGroups;
  uint32 steps[kSteps][4];

  INLINE void set(int r, int g, const uint32 (&words)[4]) {
    UNROLL for (int i = 0; i < 4; ++i) steps[2 * g + i / 2][i % 2 * 2 + r] = words[i];
  }
};

struct Rows {
  int first;  ///< The thread's second is 8 further.

  INLINE Rows(const TandemParams& p, int tile) {
    first = (p.backwards ? p.tiles - 1 - tile : tile) * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
  }
  INLINE bool has(const TandemParams& p, int r) const { return first + 8 * r < p.rows; }
  INLINE int safe(const TandemParams& p, int r) const { return min(first + 8 * r, p.rows - 1); }
  INLINE const Element* input(const TandemParams& p, const TandemParams::Matrix& x, int r) const {
    return reinterpret_cast<const Element*>(x.data + int64(safe(p, r)) * x.pitch) + threadIdx.x % 4 * kOwn;
  }
};

template <int kDepth>
INLINE Operand<kDepth / kGroup> load_input(const TandemParams& p, const TandemParams::Matrix& from, const Rows& rows,
                                           const Rows& next) {
  Operand<kDepth / kGroup> x;
  UNROLL for (int i = 0; i < 2 * kDepth / kGroup; ++i) {
    x.set(i % 2, i / 2, Pack<Element, kOwn>::load(rows.input(p, from, i % 2) + i / 2 * kGroup).words);
    prefetch(next.input(p, from, i % 2) + i / 2 * kGroup);
  }
  return x;
}

template <int kCount>
INLINE void wait_for_products(Accumulator (&sums)[kCount]) {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  UNROLL for (Accumulator& sum : sums) pin(sum);
}

/// Of group `g` in row `r`, which start at `column`. The operands of that row are already in `values`, but for `side`.
template <class E, int kCount, class... Given>
INLINE Results<E> results_of(const Io& io, const Accumulator (&sums)[kCount], int r, int g, int column,
                             typename E::Values values, bool is_real, float factor = 1, const Given&... side) {
  constexpr int V = E::kVector;
  Accumulator fragment[V];
  UNROLL for (int i = 0; i < V; ++i) fragment[i] = sums[2 * V * g + 4 * (i / 2) + 2 * r + i % 2];
  UNROLL for (int i = 0; i < (NORM ? V : 0); ++i) fragment[i] *= factor;
  if (g == 0) probe<E>(io, fragment[0], [&] { return is_real; });
  E::load_columns(io, column, values);
  ((values.SIDE_OPERAND = side), ...);
  return compute_results<E>(io, fragment, values, [&] { return is_real; });
}

INLINE void finish_second(const TandemParams& p, const Accumulator (&totals)[COLUMNS / 2], const Rows& rows) {
  constexpr int V = Second::kVector;
  const int own_column = threadIdx.x % 4 * V;
  UNROLL for (int i = 0; i < 2 * COLUMNS / (4 * V); ++i) {
    const int r = i % 2, g = i / 2;
    const bool has_group = own_column + 4 * V * g < p.second.columns;
    const int column = has_group ? own_column + 4 * V * g : 0;
    const Row<Second::kRowAxes> row(p.second, rows.safe(p, r));
    Second::Values values;
    Second::load_row(p.second, row, column, values);
    const bool is_real = has_group & rows.has(p, r);
    store_results_if<Second>(is_real, p.second, row, own_column, 4 * V * g,
                             results_of<Second>(p.second, totals, r, g, column, values, is_real));
  }
}

INLINE void run_tile(const TandemParams& p, uint32 weights, const Rows& rows, const Rows& next) {
  const int own_column = threadIdx.x % 4 * kOwn;
  const auto x = load_input<DEPTH>(p, p.x, rows, next);
#if SIDE_DEPTH
  const auto side_x = load_input<SIDE_DEPTH>(p, p.side_x, rows, next);
#endif
  float factors[2] = {1, 1};
#if NORM
  RowMeter meter;
  UNROLL for (const auto& step : x.steps) meter.take_in({step[0], step[1], step[2], step[3]});
  UNROLL for (int r = 0; r < 2; ++r) factors[r] = meter.factor(r, 1.0F / DEPTH, p.epsilon);
#endif

  Accumulator totals[COLUMNS / 2];
  _Pragma("unroll 1") for (int first = 0; first < WIDTH; first += PASS_COLUMNS) {
    First::Values values[2][kPassGroups];
    UNROLL for (int i = 0; i < 2 * kPassGroups; ++i)
        First::load_row(p.io, {p.io, rows.safe(p, i % 2)}, first + own_column + i / 2 * kGroup, values[i % 2][i / 2]);
    // Registers hold too few of a residual's loads to keep memory busy.
    const int ahead = first + 2 * PASS_COLUMNS;
    UNROLL for (int i = 0; i < 2 * kPassGroups; ++i)
        First::prefetch_row(p.io, {p.io, (ahead < WIDTH ? rows : next).safe(p, i % 2)},
                            uint32(ahead) % WIDTH + own_column + i / 2 * kGroup);

    Accumulator sums[PASS_COLUMNS / 2];
#if SIDE_DEPTH
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int k = 0; k < side_x.kSteps; ++k) side_layer::wgmma(
        sums, side_x.steps[k], plain_descriptor(weights + kSideStart + 16 * first, 16 * WIDTH, 128) + 2 * k * WIDTH, k);
    wait_for_products(sums);
    Results<Side> sides[2][kPassGroups];
    UNROLL for (int i = 0; i < 2 * kPassGroups; ++i) {
      const int r = i % 2, g = i / 2;
      sides[r][g] = results_of<Side>(p.side, sums, r, g, first + own_column + kGroup * g, {}, rows.has(p, r));
    }
#endif
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int k = 0; k < x.kSteps; ++k) first_layer::wgmma(
        sums, x.steps[k], plain_descriptor(weights + 16 * first, 16 * WIDTH, 128) + 2 * k * WIDTH, k);
    wait_for_products(sums);

    Operand<kPassGroups> middle;
    UNROLL for (int i = 0; i < 2 * kPassGroups; ++i) {
      const int r = i % 2, g = i / 2;
      const auto finish = [&](const auto&... side) {
        return results_of<First>(p.io, sums, r, g, first + own_column + kGroup * g, values[r][g], rows.has(p, r),
                                 factors[r], side...);
      };
#if SIDE_DEPTH
      const auto results = finish(sides[r][g]);
#else
      const auto results = finish();
#endif
      if (STORES_FIRST)
        store_results_if<First>(rows.has(p, r), p.io, {p.io, rows.safe(p, r)}, first + own_column, kGroup * g, results);
      middle.set(r, g, results.words);
    }

    const uint64 b = plain_descriptor(weights + kFirstBytes + first * sizeof(Element) * COLUMNS, 16 * COLUMNS, 128);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int k = 0; k < middle.kSteps; ++k)
        second_layer::wgmma(totals, middle.steps[k], b + 2 * k * COLUMNS, k ? 1 : first);
    wait_for_products(totals);
  }

  finish_second(p, totals, rows);
}

KERNEL(TandemParams, 128 * WARPGROUPS, 1) {
  extern __shared__ __align__(128) char memory[];
  place_weights<WIDTH, DEPTH>(memory, p.first_weights);
  place_weights<COLUMNS, WIDTH>(memory + kFirstBytes, p.second_weights);
  place_weights<WIDTH, SIDE_DEPTH>(memory + kSideStart, p.side_weights);
  publish_to_async_units();
  __syncthreads();
  begin_kernel();

  const int step = gridDim.x * WARPGROUPS;
  for (int tile = blockIdx.x + __shfl_sync(~0U, threadIdx.x / 128, 0) * gridDim.x; tile < p.tiles; tile += step)
    run_tile(p, shared_address(memory), Rows(p, tile), Rows(p, tile + step < p.tiles ? tile + step : tile));
}
