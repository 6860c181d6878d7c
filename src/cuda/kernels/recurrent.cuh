// What a turn of an RNN, GRU or LSTM does with its sums.
// Set by the host: CELL, RESET_LAST, COUPLED, PEEPHOLES, BOUNDED, RAGGED, kActivations, kGateColumns, WIDTH, and the
// types.
#pragma once

#include "io.cuh"

enum { kRnn, kGru, kLstm };
enum { kUpdate, kReset, kFresh };
enum { kInput, kOutput, kForget, kCandidate };

constexpr int kGates = CELL == kRnn ? 1 : CELL == kGru ? 3 : 4;
constexpr int kPasses = CELL == kGru && !RESET_LAST ? 2 : 1;

INLINE float activated(const RecurrentParams& p, int direction, int which, float x) {
  const auto [alpha, beta] = p.activations[direction][which];
  if (BOUNDED && which < 2) x = fn::clip(x, -p.bound, p.bound);
  // clang-format off
  switch (which == 0 ? kActivations[0] : which == 1 ? kActivations[1] : kActivations[2]) {
    case 0: return fn::sigmoid(x);
    case 1: return fn::rough_tanh(x);
    case 2: return fn::relu(x);
    case 3: return fn::softplus(x);
    case 4: return fn::leaky_relu(x, alpha);
    case 5: return fn::elu(x, alpha);
    case 6: return fn::hard_sigmoid(x, alpha, beta);
    case 7: return x / (1 + fabsf(x));
    case 8: return x > alpha ? x : 0;
    case 9: return alpha * x + beta;
    default: return alpha * fn::tanh(beta * x);
  }
  // clang-format on
}

template <class T>
INLINE T checked(const RecurrentParams& p, float x) {
  if (kSame<T, float16> && fabsf(x) >= 65520 && fabsf(x) < infinity()) p.overflow[kOverflows] = 1;
  return convert<T>(x);
}

/// For a hidden state after the first. The usual activations keep it within 1, or a GRU's within its first.
template <class T>
INLINE T checked_hidden(const RecurrentParams& p, float x) {
  constexpr bool kStaysSmall =
      kActivations[0] <= 1 && kActivations[CELL] <= 1 && (CELL != kGru || kActivations[0] == 0);
  return kStaysSmall && kSame<Factor, float16> ? convert<T>(x) : checked<T>(p, x);
}

template <class T>
INLINE float first_state(const RecurrentParams::State& state, int direction, int sample, int unit) {
  if (!state.first) return 0;
  return read<T>(state.first, (direction * state.first_rows + min(sample, state.first_rows - 1)) * WIDTH + unit);
}

INLINE int step_of(const RecurrentParams& p, int direction, int turn) {
  return p.reverse || direction ? p.steps - 1 - turn / kPasses : turn / kPasses;
}

INLINE int length_of(const RecurrentParams& p, int sample) {
  return RAGGED ? convert<int>(double(read<Length>(p.lengths, sample))) : p.steps;
}

/// A unit's bias, or its peepholes.
INLINE void load_own(const RecurrentParams& p, int direction, int unit, float (&own)[3]) {
  if (RESET_LAST) own[0] = p.bias ? p.bias[direction * WIDTH + unit] : 0;
  UNROLL for (int i = 0; i < (PEEPHOLES ? 3 : 0); ++i) own[i] = p.peepholes[(direction * 3 + i) * WIDTH + unit];
}

/// One unit of one sample.
struct Cell {
  float hidden;
  float extra;  ///< An LSTM's memory, or the update gate of a GRU between its two turns.

  static INLINE Cell first(const RecurrentParams& p, int direction, int sample, int unit) {
    return {first_state<FirstHidden>(p.states[0], direction, sample, unit),
            first_state<FirstMemory>(p.states[1], direction, sample, unit)};
  }

  INLINE void store_as_last(const RecurrentParams& p, int direction, int sample, int unit) const {
    const int at = (direction * p.batch + sample) * WIDTH + unit;
    static_cast<LastHidden*>(p.states[0].last)[at] = checked<LastHidden>(p, hidden);
    if (CELL == kLstm) static_cast<LastMemory*>(p.states[1].last)[at] = checked<LastMemory>(p, extra);
  }

  /// Returns what the next product reads.
  INLINE float advance(const RecurrentParams& p, int direction, int pass, const float (&shares)[4],
                       const float (&sums)[4], const float (&own)[3]) {
    const auto gate = [&](int which, int index) { return activated(p, direction, which, shares[index] + sums[index]); };
    if constexpr (CELL == kRnn) {
      hidden = gate(0, 0);
    } else if constexpr (CELL == kGru) {
      if (pass == 0) extra = gate(0, kUpdate);
      if (pass + 1 < kPasses) return gate(0, kReset) * hidden;
      const float recalled = RESET_LAST ? gate(0, kReset) * (sums[kFresh] + own[0]) : sums[kFresh];
      const float fresh = activated(p, direction, 1, shares[kFresh] + recalled);
      hidden = fresh + extra * (hidden - fresh);
    } else {
      const auto open = [&](int index) {
        return PEEPHOLES ? activated(p, direction, 0, shares[index] + sums[index] + own[index] * extra)
                         : gate(0, index);
      };
      const float input = open(kInput);
      extra = (COUPLED ? 1 - input : open(kForget)) * extra + input * gate(1, kCandidate);
      hidden = open(kOutput) * activated(p, direction, 2, extra);
    }
    return hidden;
  }
};
