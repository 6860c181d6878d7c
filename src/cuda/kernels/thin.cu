// Products of a few columns, which would leave most of a tensor core's tile empty. A team takes ROWS neighbouring rows
// at a time, and each of its threads 8 elements of their depth. Set by the host: Element, COLUMNS, TEAM and ROWS.
#include "team.cuh"

KERNEL(ThinParams, 256) {
  const int member = threadIdx.x % TEAM;
  const bool has_depth = 8 * member < p.depth;
  float weights[COLUMNS][8];
  UNROLL for (int i = 0; i < 8 * COLUMNS; ++i) {
    const int at = i / 8 * p.column_step + (8 * member + i % 8) * p.depth_step;
    weights[i / 8][i % 8] = has_depth ? __ldg(p.weights + at) : 0;
  }
  begin_kernel();

  for (int batch = blockIdx.x; batch < p.batches; batch += gridDim.x) {
    const int first = ((p.backwards ? p.batches - 1 - batch : batch) * (256 / TEAM) + threadIdx.x / TEAM) * ROWS;
    Pack<Element, 8> x[ROWS] = {};
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const int at = min(first + r, p.rows - 1) * p.pitch + 8 * member;
      if (has_depth) x[r] = Pack<Element, 8>::load(static_cast<const Element*>(p.x) + at);
    }
    // Member r finishes row r.
    float own[COLUMNS][1] = {};
    UNROLL for (int r = 0; r < ROWS; ++r) {
      UNROLL for (int column = 0; column < COLUMNS; ++column) {
        float sum = 0;
        UNROLL for (int i = 0; i < 8; ++i) sum += x[r][i] * weights[column][i];
        sum = reduce_team(sum, [](float a, float b) { return a + b; });
        if (member == r) own[column][0] = sum;
      }
    }
    if (member < ROWS && first + member < p.rows) {
      UNROLL for (int column = 0; column < COLUMNS; ++column)
          finish<Epilogue>(p.io, first + member, column, own[column]);
      probe<Epilogue>(p.io, own[0][0]);
    }
  }
}
