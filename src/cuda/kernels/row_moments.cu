// What a norm multiplies each row by, and what it adds then. A team takes one row. Set by the host: NORM and TEAM.
#include "norm_factor.cuh"
#include "team.cuh"

KERNEL(RowMomentParams, 256) {
  constexpr int V = Source::kVector;
  constexpr int kAtOnce = 4;
  const int row = p.backwards ? p.rows - 1 - team_index() : team_index();
  const int columns = within(row, p.rows) ? p.source.columns : 0;
  begin_kernel();
  float sum = 0, squares = 0;
  for (int first = threadIdx.x % TEAM * V; first < columns; first += kAtOnce * TEAM * V) {
    float values[kAtOnce][V] = {};
    UNROLL for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * TEAM * V < columns) evaluate<Source>(p.source, row, first + i * TEAM * V, values[i]);
    }
    UNROLL for (const auto& vector : values) { UNROLL for (const float x : vector) sum += x, squares += x * x; }
  }
  const auto add = [](float a, float b) { return a + b; };
  sum = NORM == 1 ? reduce_team(sum, add) : 0;
  const float factor = norm_factor(sum, reduce_team(squares, add), p.depth_share, p.epsilon);
  if (columns == 0 || threadIdx.x % TEAM != 0) return;
  p.factors[row] = factor;
  if (p.offsets) p.offsets[row] = -sum * p.depth_share * factor;
}
