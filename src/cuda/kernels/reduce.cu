// Reductions of an expression, in a fixed order. Set by the host: Accumulator, KIND, TEAM, and KEEPS_COLUMNS if each
// column has a result of its own; then the team's threads lie 256 / TEAM apart, so that a warp reads along a row.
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

#if KEEPS_COLUMNS

KERNEL(ReduceParams, 256) {
  constexpr int kTeams = 256 / TEAM;
  const int member = threadIdx.x / kTeams;
  int result = blockIdx.x * kTeams + threadIdx.x % kTeams;
  const bool active = result < p.results;
  const int column = take(result, p.vectors) * V;
  Accumulator totals[V];
  UNROLL for (int i = 0; i < V; ++i) totals[i] = neutral();
  begin_kernel();
  _Pragma("unroll 4") for (int row = member; row < (active ? p.run : 0); row += TEAM) {
    Accumulator values[V];
    evaluate<Source>(p.source, result * p.run + row, column, values);
    UNROLL for (int i = 0; i < V; ++i) totals[i] = combine(totals[i], values[i]);
  }

  // Members in one warp meet by shuffles, and those that are left in shared memory.
  constexpr int kApart = kTeams > 32 ? kTeams : 32;
  UNROLL for (int distance = 16; distance >= kTeams; distance /= 2) {
    UNROLL for (Accumulator& total : totals) total =
        combine(total, Accumulator(__shfl_xor_sync(~0U, +total, distance)));
  }
  if constexpr (kApart < 256) {
    __shared__ Accumulator partial[V][256];
    UNROLL for (int i = 0; i < V; ++i) partial[i][threadIdx.x] = totals[i];
    __syncthreads();
    _Pragma("unroll 1") for (int other = kApart; member == 0 && other < 256; other += kApart) {
      UNROLL for (int i = 0; i < V; ++i) totals[i] = combine(totals[i], partial[i][threadIdx.x + other]);
    }
  }
  if (!active || member != 0) return;
  UNROLL for (Accumulator& total : totals) total = conclude(total, p.run);
  finish<Epilogue>(p.io, result, column, totals);
}

#else

KERNEL(ReduceParams, 256) {
  const int result = team_index();
  const int count = result < p.results && p.source.columns > 0 ? p.run * p.vectors.value : 0;
  Accumulator total = neutral();
  begin_kernel();
  _Pragma("unroll 2") for (int item = threadIdx.x % TEAM; item < count; item += TEAM) {
    int row = item;
    const int column = take(row, p.vectors) * V;
    Accumulator values[V];
    evaluate<Source>(p.source, result * p.run + row, column, values);
    UNROLL for (int i = 0; i < V; ++i) total = combine(total, values[i]);
  }
  total = reduce_team(total, combine);
  if (result < p.results && threadIdx.x % TEAM == 0) {
    finish_element<Epilogue>(p.io, result, conclude(total, p.run * p.source.columns));
  }
}

#endif
