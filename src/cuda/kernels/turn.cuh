// The epilogue that makes a matrix kernel take one turn of a recurrence. A row is a sample, a group is a direction, and
// the gates of a unit are neighbouring columns, so that one thread has them all. The states lie as [sample, direction,
// DEPTH]: whole in `saved`, and as the next product reads them in `passed`.
// Set by the host, besides what recurrent.cuh lists: DEPTH, UNITS (the width in whole fragments),
// UNIT_COLUMNS, and IO_OFFSET (of `GemmParams::io`).
#pragma once

#include "recurrent.cuh"

using Params = TurnParams;
/// No expression can state this epilogue, so it has `results` and `store_if` in place of `compute`.
#define JOINS_COLUMNS

struct Epilogue {
  static constexpr int kVector = 8, kRowAxes = 1, kProbe = 0;
  static constexpr int kUnits = kVector / UNIT_COLUMNS;
  static constexpr bool kIsPacked = WIDTH % kUnits == 0;
  /// A unit's results take the place of its sums: its cell, and then what the next product reads, if that differs.
  using Stored = float;
  static constexpr int kPassedOn = kPasses > 1 ? 2 : 0;

  struct Place {
    int sample, direction, unit;

    INLINE Place(const RecurrentParams& p, int row, int column)
        : sample(min(row, p.batch - 1)),
          direction(column >= UNITS * UNIT_COLUMNS),
          unit(column / UNIT_COLUMNS - direction * UNITS) {}
    INLINE int state(const RecurrentParams& p) const { return (sample * p.directions + direction) * DEPTH + unit; }
    INLINE int row(const RecurrentParams& p) const {
      return (step_of(p, direction, p.turn) * p.batch + sample) * p.directions + direction;
    }
    INLINE bool is_active(const RecurrentParams& p) const {
      return !RAGGED || step_of(p, direction, p.turn) < length_of(p, sample);
    }
  };

  struct Values {
    Pack<InputShare, kUnits> shares[kGates];
    Pack<float, 2 * kUnits> cells;
  };

  /// The parameters that `io` is part of.
  static INLINE const RecurrentParams& beside(const Io& io) {
    const char* start = reinterpret_cast<const char*>(&io) - IO_OFFSET;
    return reinterpret_cast<const TurnParams*>(start)->recurrence;
  }

  static INLINE void load_columns(const Io&, int, Values&) {}

  static INLINE void load_row(const Io& io, const Row<1>& row, int column, Values& values) {
    const RecurrentParams& p = beside(io);
    const Place at(p, row.at[0], column);
    UNROLL for (int gate = 0; gate < kGates; ++gate) {
      const InputShare* shares =
          static_cast<const InputShare*>(p.shares) + (at.row(p) * kGates * WIDTH + kGateColumns[gate]);
      if constexpr (kIsPacked) {
        values.shares[gate] = Pack<InputShare, kUnits>::load(shares + min(at.unit, WIDTH - kUnits));
      } else {
        InputShare each[kUnits];
        UNROLL for (int i = 0; i < kUnits; ++i) each[i] = shares[min(at.unit + i, WIDTH - 1)];
        values.shares[gate] = Pack<InputShare, kUnits>::of(each);
      }
    }
    values.cells = Pack<float, 2 * kUnits>::load(p.saved + 2 * at.state(p));
  }

  static INLINE Pack<float, kVector> results(const Io& io, const float (&sums)[kVector], const Values& values,
                                             const Row<1>& row, int column) {
    const RecurrentParams& p = beside(io);
    const Place at(p, row.at[0], column);
    const bool is_active = at.is_active(p);
    float results[kVector] = {};
    UNROLL for (int i = 0; i < kUnits; ++i) {
      float shares[4] = {}, gates[4] = {}, own[3] = {};
      UNROLL for (int gate = 0; gate < kGates; ++gate) {
        shares[gate] = values.shares[gate][i];
        gates[gate] = sums[i * UNIT_COLUMNS + gate];
      }
      load_own(p, at.direction, min(at.unit + i, WIDTH - 1), own);
      const Cell last = {values.cells[2 * i], values.cells[2 * i + 1]};
      Cell next = last;
      const float passed_on = next.advance(p, at.direction, p.turn % kPasses, shares, gates, own);
      float* result = results + i * UNIT_COLUMNS;
      result[0] = is_active ? next.hidden : last.hidden;
      if (CELL != kRnn) result[1] = is_active ? next.extra : last.extra;
      result[kPassedOn] = is_active ? passed_on : last.hidden;
    }
    return Pack<float, kVector>::of(results);
  }

  static INLINE void store_if(bool condition, const Io& io, const Row<1>& row, int column,
                              const Pack<float, kVector>& results) {
    const RecurrentParams& p = beside(io);
    const Place at(p, row.at[0], column);
    condition &= row.at[0] < p.batch & at.unit < WIDTH;
    const auto is_real = [&] { return condition; };
    const bool is_active = at.is_active(p);
    float cells[2 * kUnits], passed_on[kUnits], outputs[kUnits];
    UNROLL for (int i = 0; i < kUnits; ++i) {
      const bool is_unit = kIsPacked || at.unit + i < WIDTH;
      cells[2 * i] = results[i * UNIT_COLUMNS];
      cells[2 * i + 1] = CELL == kRnn ? 0 : results[i * UNIT_COLUMNS + 1];
      passed_on[i] = is_unit ? results[i * UNIT_COLUMNS + kPassedOn] : 0;
      outputs[i] = is_unit && is_active ? cells[2 * i] : 0;
    }
    narrowed<Factor, kTestForOverflow>(io, passed_on, is_real)
        .store_if(condition, reinterpret_cast<Factor*>(p.passed) + at.state(p));
    Pack<float, 2 * kUnits>::of(cells).store_if(condition, p.saved + 2 * at.state(p));
    condition &= p.turn % kPasses == kPasses - 1;
    Output* output = static_cast<Output*>(p.output) + (at.row(p) * WIDTH + at.unit);
    const auto pack = narrowed<Output, kTestForOverflow>(io, outputs, is_real);
    if (kIsPacked) pack.store_if(condition, output);
    UNROLL for (int i = 0; i < (kIsPacked ? 0 : kUnits); ++i) {
      if (condition && at.unit + i < WIDTH) output[i] = convert<Output>(pack[i]);
    }
  }
};
