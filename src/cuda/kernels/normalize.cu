// Softmax, its expectation, and the norms: a team takes one row. Set by the host: Accumulator, KIND, TEAM, WEIGHS,
// WRITES_CODES, Code, and HELD, the vectors that a thread keeps in registers; with 0, it reads the row again for each
// pass.
#include "team.cuh"

enum { kSoftmax, kLogSoftmax, kLayerNorm, kRmsNorm };
constexpr bool kIsNorm = KIND >= kLayerNorm;
constexpr int V = Source::kVector;
using T = Accumulator;

KERNEL(ReduceParams, 256) {
  const int row = p.backwards ? p.results - 1 - team_index() : team_index();
  const int columns = within(row, p.results) ? p.source.columns : 0;
  const int first = place_in_team() * V;
  begin_kernel();

  T held[HELD ? HELD : 1][V];
  UNROLL for (int i = 0; i < HELD; ++i) {
    if (first + i * TEAM * V < columns) evaluate<Source>(p.source, row, first + i * TEAM * V, held[i]);
  }
  const auto for_each_vector = [&](auto visit) {
    UNROLL for (int i = 0; i < HELD; ++i) {
      if (first + i * TEAM * V < columns) visit(first + i * TEAM * V, held[i]);
    }
    for (int column = first; HELD == 0 && column < columns; column += TEAM * V) {
      evaluate<Source>(p.source, row, column, held[0]);
      visit(column, held[0]);
    }
  };
  const auto reduce = [&](T total, auto term, auto combine) {
    for_each_vector(
        [&](int, const T(&values)[V]) { UNROLL for (int i = 0; i < V; ++i) total = combine(total, term(values[i])); });
    return reduce_team(total, combine);
  };
  const auto itself = [](T x) { return x; };
  const auto add = [](T a, T b) { return a + b; };

  const T centre = KIND == kRmsNorm     ? 0
                   : KIND == kLayerNorm ? reduce(0, itself, add) / p.source.columns
                                        : reduce(lowest<T>(), itself, [](T a, T b) { return fn::max(a, b); });
  const auto term = [&](T x) { return kIsNorm ? (x - centre) * (x - centre) : fn::exp(x - centre); };
#if WEIGHS
  T total = 0, weighed = 0;
  for_each_vector([&](int column, const T(&values)[V]) {
    UNROLL for (int i = 0; i < V; ++i) total += term(values[i]),
        weighed += term(values[i]) * __ldg(p.weights + column + i);
  });
  const T mean[1] = {reduce_team(weighed, add) / reduce_team(total, add)};
  if (columns > 0 && first == 0) finish<Epilogue>(p.io, row, 0, mean);
#else
  T factor;
  if (KIND == kLogSoftmax) {
    // The peak's own 1 is kept out of the sum, or it would swallow the small terms.
    const T peaks = reduce(
        0, [&](T x) { return T(x - centre == 0); }, add);
    factor = log1p(reduce(
                       0, [&](T x) { return x - centre == 0 ? 0 : term(x); }, add) +
                   (peaks - 1));
  } else {
    const T total = reduce(0, term, add);
    const auto one_over_root = [](T x) { return FAST_MATH ? rsqrt(x) : 1 / sqrt(x); };
    factor = kIsNorm ? one_over_root(total / p.source.columns + p.epsilon) : fn::reciprocal(total);
  }
  for_each_vector([&](int column, const T(&values)[V]) {
    T results[V];
    UNROLL for (int i = 0; i < V; ++i) {
      const T x = values[i] - centre;
      results[i] = kIsNorm ? x * factor : KIND == kSoftmax ? fn::exp(x) * factor : x - factor;
    }
    const Row<Epilogue::kRowAxes> place(p.io, row);
    const auto stored = compute_results<Epilogue>(p.io, results, load_operands<Epilogue>(p.io, place, column));
    store_results<Epilogue>(p.io, place, column, stored);
#if WRITES_CODES
    Saturating<Code> codes[V];
    UNROLL for (int i = 0; i < V; ++i) codes[i] =
        fn::quantize<Code>(fn::zero_for_nan(stored[i] * p.codes_per_unit), p.zero);
    Pack<Code, V>::of(codes).store(static_cast<Code*>(p.codes) + (row * columns + column));
#endif
  });
#endif
}
