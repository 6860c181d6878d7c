// Reductions of an expression, in a fixed order. Set by the host: Accumulator, KIND, TEAM, GATHERS (with Element and
// Index), and KEEPS_COLUMNS if each column has a result of its own; then the team's threads lie 256 / TEAM apart, so
// that a warp reads along a row.
#include "team.cuh"

enum { kSum, kMean, kMax, kMin, kProduct };
constexpr int V = Source::kVector;

INLINE Accumulator neutral() {
  return KIND == kMax ? lowest<Accumulator>() : KIND == kMin ? highest<Accumulator>() : Accumulator(KIND == kProduct);
}

INLINE Accumulator combine(Accumulator a, Accumulator b) {
  return KIND == kMax ? fn::max(a, b) : KIND == kMin ? fn::min(a, b) : KIND == kProduct ? fn::mul(a, b) : fn::add(a, b);
}

INLINE Accumulator conclude(Accumulator total, int count) {
  return KIND == kMean ? fn::div(total, Accumulator(count)) : total;
}

INLINE Accumulator* partial(const ReduceParams& p, int result, int part, int parts) {
  return static_cast<Accumulator*>(p.partials) + (result * parts + part) * (KEEPS_COLUMNS ? V : 1);
}

/// False for an index that is out of range. That is reported later, since a store would hold up the next loads.
INLINE bool read_source(const ReduceParams& p, int row_index, int column, Accumulator (&values)[V]) {
#if GATHERS
  const Row<Source::kRowAxes> row(p.source, row_index);
  const Access& data = p.source.operands[0];
  int64 index = read<Index>(p.source.operands[1].data, row.offset(p.source.operands[1]));
  const bool is_valid = resolve(index, p.bag.slices);
  const int offset = row.offset(data) + int(index) * p.bag.stride + column * data.column_stride;
  Pack<Element, V> pack = {};
  if (uint64(index) < p.bag.stored) pack = Pack<Element, V>::load(static_cast<const Element*>(data.data) + offset);
  UNROLL for (int i = 0; i < V; ++i) values[i] = pack[i];
  return is_valid;
#else
  evaluate<Source>(p.source, row_index, column, values);
  return true;
#endif
}

#if KEEPS_COLUMNS

KERNEL(ReduceParams, 256) {
  constexpr int kTeams = 256 / TEAM;
  // A few threads with many rows each wait for memory once for this many.
  constexpr int kAtOnce = TEAM == 1 || sizeof(Source::Values) > 16 ? 4 : 8;
  const int member = threadIdx.x / kTeams;
  const int team = blockIdx.x * kTeams + threadIdx.x % kTeams;
  const bool active = team < p.results;
  int result = team;
  const int column = take(result, p.vectors) * V;
  Accumulator totals[V];
  UNROLL for (int i = 0; i < V; ++i) totals[i] = neutral();
  bool all_valid = true;
  begin_kernel();
  const int rows = active && p.merged_parts == 0 ? p.run : 0;
  const int step = gridDim.y * TEAM;
  _Pragma("unroll 1") for (int first = blockIdx.y * TEAM + member; first < rows; first += kAtOnce * step) {
    Accumulator values[kAtOnce][V];
    UNROLL for (int k = 0; k < kAtOnce; ++k) all_valid &=
        read_source(p, result * p.run + min(first + k * step, rows - 1), column, values[k]);
    UNROLL for (int k = 0; k < kAtOnce; ++k) {
      UNROLL for (int i = 0; i < V; ++i) totals[i] =
          first + k * step < rows ? combine(totals[i], values[k][i]) : totals[i];
    }
  }
  if (!all_valid) *p.bag.status = p.bag.error;
  _Pragma("unroll 1") for (int part = member; active && part < p.merged_parts; part += TEAM) {
    UNROLL for (int i = 0; i < V; ++i) totals[i] = combine(totals[i], partial(p, team, part, p.merged_parts)[i]);
  }

  // Members in one warp meet by shuffles, and those that are left in shared memory.
  constexpr int kApart = kTeams > 32 ? kTeams : 32;
  UNROLL for (int distance = 16; distance >= kTeams; distance /= 2) {
    UNROLL for (Accumulator& total : totals) total =
        combine(total, Accumulator(__shfl_xor_sync(~0U, +total, distance)));
  }
  if constexpr (kApart < 256) {
    __shared__ Accumulator met[V][256];
    UNROLL for (int i = 0; i < V; ++i) met[i][threadIdx.x] = totals[i];
    __syncthreads();
    _Pragma("unroll 1") for (int other = kApart; member == 0 && other < 256; other += kApart) {
      UNROLL for (int i = 0; i < V; ++i) totals[i] = combine(totals[i], met[i][threadIdx.x + other]);
    }
  }
  if (!active || member != 0) return;
  if (gridDim.y > 1) {
    UNROLL for (int i = 0; i < V; ++i) partial(p, team, blockIdx.y, gridDim.y)[i] = totals[i];
    return;
  }
  UNROLL for (Accumulator& total : totals) total = conclude(total, p.run);
  finish<Epilogue>(p.io, result, column, totals);
}

#else

KERNEL(ReduceParams, 256) {
  const int result = team_index();
  const bool active = result < p.results;
  const int count = active && p.source.columns > 0 && p.merged_parts == 0 ? p.run * p.vectors.value : 0;
  Accumulator total = neutral();
  bool all_valid = true;
  begin_kernel();
  _Pragma("unroll 2") for (int item = blockIdx.y * TEAM + threadIdx.x % TEAM; item < count; item += gridDim.y * TEAM) {
    int row = item;
    const int column = take(row, p.vectors) * V;
    Accumulator values[V];
    all_valid &= read_source(p, result * p.run + row, column, values);
    UNROLL for (int i = 0; i < V; ++i) total = combine(total, values[i]);
  }
  if (!all_valid) *p.bag.status = p.bag.error;
  _Pragma("unroll 1") for (int part = threadIdx.x % TEAM; active && part < p.merged_parts; part += TEAM) {
    total = combine(total, *partial(p, result, part, p.merged_parts));
  }
  total = reduce_team(total, combine);
  if (!active || threadIdx.x % TEAM != 0) return;
  if (gridDim.y > 1) {
    *partial(p, result, blockIdx.y, gridDim.y) = total;
  } else {
    finish_element<Epilogue>(p.io, result, conclude(total, p.run * p.source.columns));
  }
}

#endif
