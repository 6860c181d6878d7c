// Reading the operands of an expression and writing its result, `V` columns at a time. For each expression, the host
// generates a struct E (see cuda/steps/expression_code.h) with:
//
//   kVector, kRowAxes, Stored, kResultColumns, kJumps, kTest, kProbe
//   Values                           one Pack per operand
//   load_columns(io, column, values) the constants that are the same in every row; <false> avoids the read-only path
//   load_row(io, row, column, values) the others
//   prefetch_row(io, row, column)    brings the activations among those into the cache
//   compute(io, accumulator, values, i)
#pragma once

#include "functions.cuh"

enum class Columns {
  same,     ///< One element serves the whole row.
  packed,   ///< Dense, aligned for a Pack, and a whole number of them.
  strided,  ///< Anything else.
};

/// A row's position on each row axis.
template <int kAxes>
struct Row {
  int at[kAxes];

  INLINE Row(const Io& io, int index) {
    UNROLL for (int axis = 0; axis < kAxes - 1; ++axis) at[axis] = take(index, io.row_sizes[axis]);
    at[kAxes - 1] = index;
  }
  INLINE int offset(const Access& access) const {
    int sum = 0;
    UNROLL for (int axis = 0; axis < kAxes; ++axis) sum += at[axis] * access.row_strides[axis];
    return sum;
  }
};

template <class T, int V, Columns kColumns, bool kConstant>
INLINE Pack<T, V> load_operand(const Io& io, const Access& access, int row_offset, int column) {
  const T* data = static_cast<const T*>(access.data);
  if constexpr (kColumns == Columns::packed) {
    return Pack<T, V>::template load<kConstant>(data + (row_offset + column));
  } else {
    T values[V];
    UNROLL for (int i = 0; i < V; ++i) {
      const int inside = i == 0 ? column : min(column + i, io.columns - 1);
      values[i] = data[row_offset + (kColumns == Columns::same ? 0 : inside * access.column_stride)];
    }
    return Pack<T, V>::of(values);
  }
}

/// Reads each two runs of `kTurn` columns, a and b, as -b and a. A vector lies inside a run, or holds whole pairs.
template <class T, int V, Columns kColumns, bool kConstant, int kTurn>
INLINE Pack<T, V> load_turned(const Io& io, const Access& access, int row_offset, int column) {
  constexpr bool kHoldsPairs = V > kTurn;
  const bool is_first = uint32(column) / kTurn % 2 == 0;
  const int from = kHoldsPairs ? column : is_first ? column + kTurn : column - kTurn;
  const Pack<T, V> pack = load_operand<T, V, kColumns, kConstant>(io, access, row_offset, from);
  Wide<T> values[V];
  UNROLL for (int i = 0; i < V; ++i) {
    const Wide<T> other = pack[kHoldsPairs ? i ^ kTurn : i];
    values[i] = (kHoldsPairs ? (i & kTurn) == 0 : is_first) ? -other : other;
  }
  return Pack<T, V>::of(values);
}

template <class T, int kAxes>
INLINE void prefetch_operand(const Access& access, const Row<kAxes>& row, int column) {
  prefetch(static_cast<const T*>(access.data) + (row.offset(access) + column));
}

template <class E>
using Results = Pack<typename E::Stored, E::kVector>;

template <class E>
INLINE typename E::Values load_operands(const Io& io, const Row<E::kRowAxes>& row, int column) {
  typename E::Values values;
  E::load_columns(io, column, values);
  E::load_row(io, row, column, values);
  return values;
}

// See cuda/fusion/overflow_watch.h.
constexpr int kTestForInfinity = 1, kTestForOverflow = 2;
constexpr int kOverflows = 0, kWritesInfinity = 1, kReadsNonFinite = 3;

struct Always {
  INLINE bool operator()() const { return true; }
};

/// `values` as they are stored. If a finite one becomes an infinity in FP16, this sets the layer's flag, unless
/// `is_real()` says that they lie outside the tensor.
template <class T, int kTest, class From, int V, class IsReal = Always>
INLINE Pack<T, V> narrowed(const Io& io, const From (&values)[V], IsReal is_real = {}) {
  const Pack<T, V> pack = Pack<T, V>::of(values);
  if constexpr (kSame<T, float16> && kTest != 0 && !kSame<From, float16>) {
    // The usual way takes one instruction for two values. These maxima pass over a NaN.
    uint32 largest = pack.words[0];
    UNROLL for (int i = 1; i < pack.kWords; ++i) asm(
        "{.reg .b32 a, b; abs.f16x2 a, %0; abs.f16x2 b, %1; max.f16x2 %0, a, b;}" : "+r"(largest) : "r"(pack.words[i]));
    uint32 has_infinity = 0;
    if constexpr (V % 2 == 1) {
      // The assembler does not clear the other half of a lone value's register for an instruction on pairs.
      UNROLL for (int i = 0; i < V; ++i) has_infinity |= fabsf(pack[i]) == infinity();
    } else {
      asm("{.reg .b32 a; .reg .pred p, q; abs.f16x2 a, %1; setp.eq.f16x2 p|q, a, %2; or.pred p, p, q;"
          "selp.u32 %0, 1, 0, p;}"
          : "=r"(has_infinity)
          : "r"(largest), "r"(0x7c007c00));
    }
    if constexpr (kTest == kTestForInfinity) {
      if (has_infinity & is_real()) io.overflow[kWritesInfinity] = 1;
    } else if (__builtin_expect(has_infinity, 0)) {
      bool overflows = false;
      UNROLL for (int i = 0; i < V; ++i) overflows |=
          fabsf(pack[i]) == infinity() && fabs(unpacked(values[i])) < infinity();
      if (overflows && is_real()) io.overflow[kOverflows] = 1;
    }
  }
  return pack;
}

/// A dense layer calls this with one sum of each row.
template <class E, class Accumulator, class IsReal = Always>
INLINE void probe(const Io& io, Accumulator sum, IsReal is_real = {}) {
  if constexpr (E::kProbe != 0) {
    if (!(fabsf(sum) < infinity()) && is_real()) io.overflow[io.probe_flag] = 1;
  }
}

template <class E, class Accumulator, class IsReal = Always>
INLINE Results<E> compute_results(const Io& io, const Accumulator (&accumulators)[E::kVector],
                                  const typename E::Values& values, IsReal is_real = {}) {
  decltype(E::compute(io, accumulators[0], values, 0)) results[E::kVector];
  UNROLL for (int i = 0; i < E::kVector; ++i) results[i] = E::compute(io, accumulators[i], values, i);
  return narrowed<typename E::Stored, E::kTest>(io, results, is_real);
}

template <class E>
INLINE int jumps_before(const Io& io, int column) {
  int sum = 0;
  UNROLL for (int i = 0; i < E::kJumps; ++i) sum += quotient(column, io.jumps[i].every) * io.jumps[i].by;
  return sum;
}

template <class E>
INLINE void store_results(const Io& io, const Row<E::kRowAxes>& row, int column, const Results<E>& results) {
  using T = typename E::Stored;
  T* data = static_cast<T*>(const_cast<void*>(io.result.data));
  const int offset = row.offset(io.result) + jumps_before<E>(io, column);
  if constexpr (E::kResultColumns == Columns::packed) {
    results.store(data + (offset + column));
  } else {
    UNROLL for (int i = 0; i < E::kVector; ++i) {
      if (column + i < io.columns) data[offset + (column + i) * io.result.column_stride] = convert<T>(results[i]);
    }
  }
}

/// The same for 4 bytes or more, which start `further` columns after `column`.
template <class E>
INLINE void store_results_if(bool condition, const Io& io, const Row<E::kRowAxes>& row, int column, int further,
                             const Results<E>& results) {
  if constexpr (E::kResultColumns == Columns::packed) {
    auto* data = static_cast<typename E::Stored*>(const_cast<void*>(io.result.data));
    results.store_if(condition,
                     data + (row.offset(io.result) + column + jumps_before<E>(io, column + further)) + further);
  } else if (condition) {
    store_results<E>(io, row, column + further, results);
  }
}

/// Runs the epilogue on one vector of accumulators.
template <class E, class Accumulator>
INLINE void finish(const Io& io, int row_index, int column, const Accumulator (&accumulators)[E::kVector]) {
  const Row<E::kRowAxes> row(io, row_index);
  store_results<E>(io, row, column, compute_results<E>(io, accumulators, load_operands<E>(io, row, column)));
}

/// The same for one element, counted through the whole result.
template <class E, class Accumulator>
INLINE void finish_element(const Io& io, int index, Accumulator accumulator) {
  static_assert(E::kVector == 1);
  const Accumulator one[1] = {accumulator};
  finish<E>(io, index / io.columns, index % io.columns, one);
}

/// One vector of an expression that has no accumulator.
template <class E, class T>
INLINE void evaluate(const Io& io, int row_index, int column, T (&results)[E::kVector]) {
  const auto values = load_operands<E>(io, Row<E::kRowAxes>(io, row_index), column);
  UNROLL for (int i = 0; i < E::kVector; ++i) results[i] = convert<T>(E::compute(io, 0, values, i));
}
