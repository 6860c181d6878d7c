// A matrix product of a type that the tensor cores do not take. `Left` is over [..., m, depth] and `Right` over
// [..., n, depth]. A block takes ROWS by COLUMNS, and each of its threads 2 by 2. Set by the host: those, and
// Accumulator.

constexpr int kThreads = ROWS * COLUMNS / 4, kDepth = 64;

/// Element `k` of a line, or 0 outside the matrix.
template <class Factor>
INLINE Accumulator element(const Io& io, int matrix, int lines, int line, int k) {
  Accumulator value[1] = {};
  if (line < lines && k < io.columns) evaluate<Factor>(io, matrix * lines + line, k, value);
  return value[0];
}

KERNEL(DotParams, kThreads) {
  __shared__ Accumulator a[ROWS][kDepth + 1], b[kDepth][COLUMNS];
  int matrix = blockIdx.x;
  const int left = take(matrix, p.across) * COLUMNS;
  const int top = take(matrix, p.down) * ROWS;
  const int y = threadIdx.x / (COLUMNS / 2), x = threadIdx.x % (COLUMNS / 2);
  Accumulator sums[4] = {};
  begin_kernel();
  for (int first = 0; first < p.left.columns; first += kDepth) {
    Accumulator from_a[ROWS * kDepth / kThreads], from_b[COLUMNS * kDepth / kThreads];
    UNROLL for (int i = 0, at = threadIdx.x; i < ROWS * kDepth / kThreads; ++i, at += kThreads) from_a[i] =
        element<Left>(p.left, matrix, p.rows, top + at / kDepth, first + at % kDepth);
    UNROLL for (int i = 0, at = threadIdx.x; i < COLUMNS * kDepth / kThreads; ++i, at += kThreads) from_b[i] =
        element<Right>(p.right, matrix, p.columns, left + at % COLUMNS, first + at / COLUMNS);
    __syncthreads();
    UNROLL for (int i = 0, at = threadIdx.x; i < COLUMNS * kDepth / kThreads; ++i, at += kThreads) {
      if (i < ROWS * kDepth / kThreads) a[at / kDepth][at % kDepth] = from_a[i];
      b[at / COLUMNS][at % COLUMNS] = from_b[i];
    }
    __syncthreads();
    _Pragma("unroll 16") for (int k = 0; k < kDepth; ++k) {
      UNROLL for (int i = 0; i < 4; ++i) sums[i] =
          fn::add(sums[i], fn::mul(a[2 * y + i / 2][k], b[k][x + i % 2 * COLUMNS / 2]));
    }
  }
  UNROLL for (int i = 0; i < 4; ++i) {
    const int row = top + 2 * y + i / 2, column = left + x + i % 2 * COLUMNS / 2;
    if (row < p.rows && column < p.columns)
      finish_element<Epilogue>(p.io, (matrix * p.rows + row) * p.columns + column, sums[i]);
  }
}
