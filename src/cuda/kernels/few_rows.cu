// A dense layer of a few rows, whose time is that of reading its weights. A block takes 16 columns of 8 rows, with the
// weights as the tensor cores' first factor, and its warps share the depth. Set by the host: Element, NORM, RAGGED,
// and HELD, the steps whose weights a warp keeps in registers.
#include "row_norm.cuh"

constexpr int kWarps = 8;
constexpr int kStep = 32 * kWarps;  ///< Of the depth. A thread takes 8 neighbours, in both factors.
using Vector = Pack<Element, 8>;

/// See `WarpTile`.
INLINE int packed_row(int column) { return column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2; }

/// With zeros past the row's end, where its pitch may leave anything.
INLINE Vector load_input(const Element* row, int first, int depth) {
  Vector x = first < depth ? Vector::load(row + first) : Vector{};
  UNROLL for (int i = 0; i < (RAGGED ? 8 : 0); ++i) {
    if (first + i >= depth) x.words[i / 2] &= i % 2 ? 0xffff : 0;
  }
  return x;
}

KERNEL(FewRowsParams, 32 * kWarps, HELD > 4 ? 1 : 2) {
  __shared__ float partial[kWarps][8][16 + 2];  // after a row's sums, those of its elements and of their squares
  const int warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
  int top = blockIdx.x;
  const int left = take(top, p.across) * 16;
  top *= 8;

  Vector weights[HELD][2];
  const auto load_weights = [&](int first) {
    UNROLL for (int i = 0; i < 2 * HELD; ++i) {
      const int k = first + i / 2 * kStep;
      const Element* row =
          static_cast<const Element*>(p.weights) + packed_row(left + i % 2 * 8 + line) * p.weight_pitch;
      weights[i / 2][i % 2] = k < p.depth ? Vector::template load<true>(row + k) : Vector{};
    }
  };
  int first = warp * 32 + quarter * 8;
  let_next_kernel_launch();
  load_weights(first);
  wait_for_inputs();

  const int row = top + threadIdx.x / 16, column = left + threadIdx.x % 16;
  const bool finishes = threadIdx.x < 128 && row < p.rows && column < p.io.columns;
  const Row<Epilogue::kRowAxes> place(p.io, row);
  Epilogue::Values operands;
  if (finishes) operands = load_operands<Epilogue>(p.io, place, column);

  const Element* const input = static_cast<const Element*>(p.x) + (top + line) * p.pitch;
  float sums[4] = {}, moments[2] = {};
  for (int done = HELD * kStep;; done += HELD * kStep) {
    Vector x[HELD];
    UNROLL for (int i = 0; i < HELD; ++i) x[i] =
        load_input(input, first + i * kStep, top + line < p.rows ? p.depth : 0);
    UNROLL for (int i = 0; i < HELD; ++i) {
      const auto &upper = weights[i][0].words, &lower = weights[i][1].words;
      UNROLL for (int w = 0; w < 4; w += 2)
          mma<Element>(sums, {upper[w], lower[w], upper[w + 1], lower[w + 1]}, x[i].words[w], x[i].words[w + 1]);
      UNROLL for (int e = 0; e < (NORM ? 8 : 0); ++e) moments[0] += x[i][e], moments[1] += x[i][e] * x[i][e];
    }
    if (done >= p.depth) break;
    load_weights(first += HELD * kStep);
  }

  UNROLL for (int i = 0; i < 4; ++i) partial[warp][2 * quarter + i % 2][line + i / 2 * 8] = sums[i];
  UNROLL for (int i = 0; i < (NORM ? 2 : 0); ++i) {
    const float total = RowMeter::total({moments[i], 0});
    if (quarter == 0) partial[warp][line][16 + i] = total;
  }
  __syncthreads();
  if (!finishes) return;
  const auto total = [&](int at) {
    float sum = 0;
    UNROLL for (int w = 0; w < kWarps; ++w) sum += partial[w][threadIdx.x / 16][at];
    return sum;
  };
  float result[1] = {total(threadIdx.x % 16)};
  probe<Epilogue>(p.io, result[0]);
  if (NORM) result[0] *= norm_factor(NORM == 1 ? total(16) : 0, total(17), p.depth_share, p.epsilon);
  store_results<Epilogue>(p.io, place, column, compute_results<Epilogue>(p.io, result, operands));
}
