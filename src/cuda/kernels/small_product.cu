// A small product of two activations, which are converted on their way to shared memory. `Left` is over
// [..., m, depth] and `Right` over [..., n, depth], or the other way round if it is turned. Each warp takes 16 by 16.
// Set by the host: Element, LEFT_TURNED and RIGHT_TURNED.
#include "mma.cuh"

using Params = SmallProductParams;
constexpr int kSide = Params::kSide, kDepth = Params::kDepth, V = Params::kVector;

/// A block's part of one factor, with its rows as they lie in memory.
template <class Factor, bool kTurned>
struct Panel {
  static constexpr int kWidth = kTurned ? kSide : kDepth, kPitch = kWidth + 8;
  static constexpr int kLoads = kSide * kDepth / V / Params::kThreads, kRowStep = Params::kThreads * V / kWidth;

  const int row = threadIdx.x * V / kWidth, column = threadIdx.x * V % kWidth;
  typename Factor::Values values[kLoads];

  /// What lies outside the matrix is 0.
  INLINE void load(const Io& io, int matrix, int lines, int depth, int first_line, int first_term) {
    const int rows = kTurned ? depth : lines, top = row + (kTurned ? first_term : first_line);
    const int x = column + (kTurned ? first_line : first_term);
    UNROLL for (int i = 0, y = top; i < kLoads; ++i, y += kRowStep) {
      values[i] = {};
      if (y < rows && x < io.columns) values[i] = load_operands<Factor>(io, {io, matrix * rows + y}, x);
    }
  }

  INLINE void store(const Io& io, Element* panel) const {
    UNROLL for (int i = 0; i < kLoads; ++i) {
      float numbers[V];
      UNROLL for (int e = 0; e < V; ++e) numbers[e] = Factor::compute(io, 0, values[i], e);
      narrowed<Element, Factor::kTest>(io, numbers).store(panel + (row + i * kRowStep) * kPitch + column);
    }
  }

  /// 16 lines by 16 terms, as four matrices of which the second has the later lines.
  static INLINE void fetch(uint32 (&fragment)[4], const Element* panel, int line, int term) {
    const int lane = threadIdx.x % 32;
    line += lane / 8 % 2 * 8, term += lane / 16 * 8;
    const int at = kTurned ? (term + lane % 8) * kPitch + line : (line + lane % 8) * kPitch + term;
    load_matrices<kTurned>(fragment, shared_address(panel + at));
  }
};

KERNEL(Params, Params::kThreads) {
  extern __shared__ __align__(16) Element panels[];
  Element *const a = panels, *const b = panels + Params::kPanelElements;
  int matrix = blockIdx.x;
  const int left = take(matrix, p.across) * kSide;
  const int top = take(matrix, p.down) * kSide;
  const int y = threadIdx.x / 32 % 4 * 16, x = threadIdx.x / 128 * 16;
  float sums[8] = {};
  begin_kernel();
  for (int first = 0; first < p.depth; first += kDepth) {
    Panel<Left, LEFT_TURNED> from_a;
    Panel<Right, RIGHT_TURNED> from_b;
    from_a.load(p.left, matrix, p.rows, p.depth, top, first);
    from_b.load(p.right, matrix, p.columns, p.depth, left, first);
    if (first > 0) __syncthreads();
    from_a.store(p.left, a);
    from_b.store(p.right, b);
    __syncthreads();
    if (top + y >= p.rows || left + x >= p.columns) continue;
    _Pragma("unroll 4") for (int k = 0; k < min(kDepth, p.depth - first); k += 16) {
      uint32 rows[4], columns[4];
      from_a.fetch(rows, a, y, k);
      from_b.fetch(columns, b, x, k);
      mma<Element>(sums, rows, columns[0], columns[2]);
      mma<Element>(sums + 4, rows, columns[1], columns[3]);
    }
  }
  UNROLL for (int i = 0; i < 8; i += Epilogue::kVector) {
    const int row = top + y + threadIdx.x % 32 / 4 + i / 2 % 2 * 8;
    const int column = left + x + threadIdx.x % 4 * 2 + i / 4 * 8 + i % 2;
    float some[Epilogue::kVector];
    UNROLL for (int e = 0; e < Epilogue::kVector; ++e) some[e] = sums[i + e];
    if (row < p.rows && column < p.columns) finish<Epilogue>(p.io, matrix * p.rows + row, column, some);
  }
}
