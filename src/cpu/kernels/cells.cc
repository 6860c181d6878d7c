#include "cpu/kernels/cells.h"

#include "cpu/kernels/targets.h"
#include "ops/recurrent.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/cells.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/gemm-inl.h"
#include "cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

template <int kGates = 4, int kVectors = kPanelVectors>
void multiply_gates(const GateProducts& products) {
  if constexpr (kGates > 1) {
    if (products.gates < kGates) return multiply_gates<kGates - 1, kVectors>(products);
  }
  if constexpr (kVectors > 1) {
    if (products.units <= (kVectors - 1) * kLanes) return multiply_gates<kGates, kVectors - 1>(products);
  }
  // Sets of sums take turns along the depth, so that about eight products are under way.
  constexpr int kSums = kGates * kVectors;
  constexpr int kSets = std::min(4, (kSums + 7) / kSums);
  Floats sums[kSets * kSums];
  INGOT_UNROLL
  for (int i = 0; i < kSets * kSums; ++i) sums[i] = splat(0);
  const auto add = [&](int64_t k, int set) HWY_ATTR {
    const Floats state = splat(products.state[k]);
    INGOT_UNROLL
    for (int i = 0; i < kSums; ++i) {
      const float* row = products.panels + i / kVectors * products.panel_pitch + k * kVectors * kLanes;
      sums[set * kSums + i] = hn::MulAdd(state, load(row + i % kVectors * kLanes), sums[set * kSums + i]);
    }
  };
  int64_t k = 0;
  for (; k + kSets <= products.depth; k += kSets) {
    INGOT_UNROLL
    for (int set = 0; set < kSets; ++set) add(k + set, set);
  }
  for (; k < products.depth; ++k) add(k, 0);
  INGOT_UNROLL
  for (int i = kSums; i < kSets * kSums; ++i) sums[i % kSums] += sums[i];
  float* const to = products.sums;
  const int64_t pitch = products.gate_pitch;
  INGOT_UNROLL
  for (int i = 0; i < kSums; ++i) store(sums[i], to + i / kVectors * pitch + i % kVectors * kLanes);
}

/// A vector of one sample's units.
struct Lanes {
  const CellUnits& units;
  int64_t at, count;
  float* row_sums;
  int64_t share_at, state_at, output_at;

  HWY_INLINE float* sums(int gate) const { return row_sums + gate * units.gate_pitch; }
  HWY_INLINE Floats share(int gate) const { return load(units.shares[gate] + share_at, count); }
  HWY_INLINE Floats gate(int which) const {
    return clamp(load(sums(which)) + share(which), splat(-units.bound), splat(units.bound));
  }
  HWY_INLINE Floats bias() const { return load(units.bias + at, count); }
  HWY_INLINE Floats old_hidden() const { return load(units.old_hidden + state_at, count); }
  HWY_INLINE Floats extra() const { return load(units.extra + state_at, count); }
  HWY_INLINE void set_extra(Floats value) const { store(value, units.extra + state_at, count); }
  HWY_INLINE void set_hidden(Floats value) const {
    store(value, units.hidden + state_at, count);
    if (units.output) store(value, units.output + output_at, count);
  }
};

/// A function that waits for another's result gets a sweep of its own, since a core cannot look far enough ahead to
/// overlap such long chains.
template <int kGates, class Visit>
HWY_INLINE void sweep(const CellUnits& given, const Visit& visit) {
  const CellUnits units = given;  // Stores cannot change a copy, so it stays in registers.
  for (int64_t row = 0; row < units.rows; ++row) {
    const auto lanes = [&](int64_t at, int64_t count) {
      return Lanes{units,
                   at,
                   count,
                   units.sums + row * kGates * units.gate_pitch + at,
                   row * units.share_pitch + at,
                   row * units.state_pitch + at,
                   row * units.output_pitch + at};
    };
    int64_t at = 0;
    for (; at + kLanes <= units.count; at += kLanes) visit(lanes(at, kLanes));
    if (at < units.count) visit(lanes(at, units.count - at));
  }
}

template <bool kRectifies>
void rnn(const CellUnits& units) {
  sweep<1>(
      units, [](const Lanes& lanes) HWY_ATTR __attribute__((always_inline)) {
        lanes.set_hidden(kRectifies ? at_least(lanes.gate(0), splat(0)) : tanh(lanes.gate(0)));
      });
}

void lstm(const CellUnits& units) {
  using enum Recurrence::LstmGate;
  sweep<4>(
      units, [](const Lanes& lanes) HWY_ATTR __attribute__((always_inline)) {
        const Floats kept = sigmoid(lanes.gate(kForget)) * lanes.extra();
        lanes.set_extra(hn::MulAdd(sigmoid(lanes.gate(kInput)), tanh(lanes.gate(kCandidate)), kept));
      });
  sweep<4>(
      units, [](const Lanes& lanes) HWY_ATTR
      __attribute__((always_inline)) { lanes.set_hidden(sigmoid(lanes.gate(kOutput)) * tanh(lanes.extra())); });
}

HWY_INLINE Floats gru_blend(Floats update, Floats hidden, Floats fresh) {
  return hn::MulAdd(update, hidden - fresh, fresh);
}

void gru(const CellUnits& units) {
  using enum Recurrence::GruGate;
  sweep<3>(
      units, [](const Lanes& lanes) HWY_ATTR __attribute__((always_inline)) {
        const Floats recalled = load(lanes.sums(kFresh)) + lanes.bias();
        store(hn::MulAdd(sigmoid(lanes.gate(kReset)), recalled, lanes.share(kFresh)), lanes.sums(kFresh));
      });
  sweep<3>(
      units, [](const Lanes& lanes) HWY_ATTR __attribute__((always_inline)) {
        const Floats fresh = tanh(load(lanes.sums(kFresh)));
        lanes.set_hidden(gru_blend(sigmoid(lanes.gate(kUpdate)), lanes.old_hidden(), fresh));
      });
}

void gru_gates(const CellUnits& units) {
  sweep<3>(
      units, [](const Lanes& lanes) HWY_ATTR __attribute__((always_inline)) {
        lanes.set_extra(sigmoid(lanes.gate(Recurrence::kUpdate)));
        lanes.set_hidden(sigmoid(lanes.gate(Recurrence::kReset)) * lanes.old_hidden());
      });
}

void gru_candidate(const CellUnits& units) {
  sweep<3>(
      units, [](const Lanes& lanes) HWY_ATTR __attribute__((always_inline)) {
        const Floats fresh = tanh(lanes.gate(Recurrence::kFresh));
        lanes.set_hidden(gru_blend(lanes.extra(), lanes.old_hidden(), fresh));
      });
}

constexpr CellKernels kCellKernels = {multiply_gates<>, rnn<false>, rnn<true>, lstm, gru, gru_gates, gru_candidate};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

const CellKernels& cell_kernels(Isa isa) { return INGOT_FOR_ISA(isa, kCellKernels); }

}  // namespace ingot::cpu
#endif
