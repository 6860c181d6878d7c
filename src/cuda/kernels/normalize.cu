// Softmax and the norms: a team takes ROWS rows. Set by the host: Accumulator, KIND, TEAM, ROWS, WRITES_CODES, Code,
// and HELD, the vectors that a thread keeps in registers; with 0, it reads the row again for each pass.
#include "team.cuh"

enum { kSoftmax, kLogSoftmax, kLayerNorm, kRmsNorm };
constexpr bool kIsNorm = KIND >= kLayerNorm;
constexpr int V = Source::kVector;
using T = Accumulator;

/// A thread's part of a row.
struct Part {
  int row, columns;
  T held[HELD ? HELD : 1][V];
  T centre, factor;

  static INLINE int column_of(int vector) { return (vector * TEAM + threadIdx.x % TEAM) * V; }

  INLINE void load(const ReduceParams& p, int index) {
    row = p.backwards ? p.results - 1 - index : index;
    columns = within(row, p.results) ? p.source.columns : 0;
    UNROLL for (int i = 0; i < HELD; ++i) {
      if (column_of(i) < columns) evaluate<Source>(p.source, row, column_of(i), held[i]);
    }
  }

  /// Calls `visit` with the place in `held` of each vector, and its column.
  template <class Visit>
  INLINE void for_each_vector(const ReduceParams& p, Visit visit) {
    UNROLL for (int i = 0; i < HELD; ++i) {
      if (column_of(i) < columns) visit(i, column_of(i));
    }
    for (int column = column_of(0); HELD == 0 && column < columns; column += TEAM * V) {
      evaluate<Source>(p.source, row, column, held[0]);
      visit(0, column);
    }
  }

  INLINE void measure(const ReduceParams& p) {
    const auto reduce = [&](T total, auto term, auto combine) {
      for_each_vector(p, [&](int i, int) { UNROLL for (const T value : held[i]) total = combine(total, term(value)); });
      return reduce_team(total, combine);
    };
    const auto itself = [](T x) { return x; };
    const auto add = [](T a, T b) { return a + b; };
    const auto mean_of = [&](T total) { return total / p.source.columns; };
    const auto one_over_root = [](T x) { return FAST_MATH ? rsqrt(x) : 1 / sqrt(x); };

    centre = KIND == kRmsNorm     ? 0
             : KIND == kLayerNorm ? mean_of(reduce(0, itself, add))
                                  : reduce(lowest<T>(), itself, [](T a, T b) { return fn::max(a, b); });
    const auto term = [&](T x) { return kIsNorm ? (x - centre) * (x - centre) : fn::exp(x - centre); };
    if (KIND == kLogSoftmax) {
      // The peak's own 1 is kept out of the sum, or it would swallow the small terms.
      const T peaks = reduce(
          0, [&](T x) { return T(x - centre == 0); }, add);
      factor = log1p(reduce(
                         0, [&](T x) { return x - centre == 0 ? 0 : term(x); }, add) +
                     (peaks - 1));
    } else {
      const T total = reduce(0, term, add);
      factor = kIsNorm ? one_over_root(mean_of(total) + p.epsilon) : fn::reciprocal(total);
    }
  }

  /// `operands` has those of the columns.
  INLINE void finish(const ReduceParams& p, int vector, int column, Epilogue::Values operands) const {
    T results[V];
    UNROLL for (int i = 0; i < V; ++i) {
      const T x = held[vector][i] - centre;
      results[i] = kIsNorm ? x * factor : KIND == kSoftmax ? fn::exp(x) * factor : x - factor;
    }
    const Row<Epilogue::kRowAxes> place(p.io, row);
    Epilogue::load_row(p.io, place, column, operands);
    const auto stored = compute_results<Epilogue>(p.io, results, operands);
    store_results<Epilogue>(p.io, place, column, stored);
#if WRITES_CODES
    Saturating<Code> codes[V];
    UNROLL for (int i = 0; i < V; ++i) codes[i] =
        fn::quantize<Code>(fn::zero_for_nan(stored[i] * p.codes_per_unit), p.zero);
    Pack<Code, V>::of(codes).store(static_cast<Code*>(p.codes) + (row * columns + column));
#endif
  }
};

KERNEL(ReduceParams, 256) {
  static_assert(ROWS == 1 || HELD > 0);
  Part parts[ROWS];
  begin_kernel();
  UNROLL for (int r = 0; r < ROWS; ++r) parts[r].load(p, team_index() * ROWS + r);
  UNROLL for (Part& part : parts) part.measure(p);
  parts[0].for_each_vector(p, [&](int vector, int column) {
    Epilogue::Values operands;
    Epilogue::load_columns(p.io, column, operands);
    UNROLL for (int r = 0; r < ROWS; ++r) {
      if (r == 0 || parts[r].columns > 0) parts[r].finish(p, vector, column, operands);
    }
  });
}
