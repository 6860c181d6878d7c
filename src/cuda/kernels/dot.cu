// A matrix product of a type that the matrix kernels do not take. `Left` is over [..., m, depth] and `Right` over
// [..., n, depth]. A block takes ROWS by COLUMNS, and each of its threads 2 by 2. Set by the host: those, and
// Accumulator.

static_assert(ROWS == 16);
constexpr int kThreads = ROWS * COLUMNS / 4, kDepth = 64;

/// Element `k` of a line, or 0 outside the matrix.
template <class Factor>
INLINE Accumulator element(const Io& io, int matrix, int lines, int line, int k) {
  Accumulator value[1] = {};
  if (line < lines && k < io.columns) evaluate<Factor>(io, matrix * lines + line, k, value);
  return value[0];
}

/// Adds four terms to the sums of columns `x` and `x + 1`. The tensor cores share out a warp's 8 by 8 in the same way.
template <class T, int kPitch>
INLINE void multiply(T* sums, const T* a, const T (*b)[kPitch], int x) {
  if constexpr (kSame<T, double>) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[0]), "+d"(sums[1])
        : "d"(a[threadIdx.x % 4]), "d"(b[threadIdx.x % 4][threadIdx.x / 4]));
  } else {
    UNROLL for (int i = 0; i < 8; ++i) sums[i % 2] = fn::add(sums[i % 2], fn::mul(a[i / 2], b[i / 2][x + i % 2]));
  }
}

KERNEL(DotParams, kThreads) {
  __shared__ Accumulator a[ROWS][kDepth + 4], b[kDepth][COLUMNS + 4];
  int matrix = blockIdx.x;
  const int left = take(matrix, p.across) * COLUMNS;
  const int top = take(matrix, p.down) * ROWS;
  const int y = threadIdx.x % 32 / 4, x = threadIdx.x / 32 * 8 + threadIdx.x % 4 * 2;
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
    _Pragma("unroll 4") for (int k = 0; k < kDepth; k += 4) {
      UNROLL for (int half = 0; half < 2; ++half) multiply(sums + 2 * half, &a[y + 8 * half][k], b + k, x);
    }
  }
  UNROLL for (int i = 0; i < 4; ++i) {
    const int row = top + y + i / 2 * 8, column = left + x + i % 2;
    if (row < p.rows && column < p.columns)
      finish_element<Epilogue>(p.io, (matrix * p.rows + row) * p.columns + column, sums[i]);
  }
}
