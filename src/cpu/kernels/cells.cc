#include "cpu/kernels/cells.h"

#include "cpu/kernels/targets.h"
#include "ops/recurrent.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/cells.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

/// Stores what `next(gate, at, count)` gives for each vector of units.
template <class Next>
HWY_INLINE void for_units(const CellUnits& units, const Next& next) {
  for (int64_t at = 0; at < units.count; at += kLanes) {
    const int64_t count = units.count - at;
    const auto gate = [&](int which) HWY_ATTR { return load(units.sums + which * units.gate_pitch + at, count); };
    store(next(gate, at, count), units.hidden + at, count);
  }
}

template <bool kRectifies>
void rnn(const CellUnits& units) {
  for_units(units, [](const auto& gate, int64_t, int64_t)
                       HWY_ATTR { return kRectifies ? at_least(gate(0), splat(0)) : tanh(gate(0)); });
}

void lstm(const CellUnits& units) {
  for_units(units, [&](const auto& gate, int64_t at, int64_t count) HWY_ATTR {
    const Floats kept = sigmoid(gate(Recurrence::kForget)) * load(units.extra + at, count);
    const Floats memory = hn::MulAdd(sigmoid(gate(Recurrence::kInput)), tanh(gate(Recurrence::kCandidate)), kept);
    store(memory, units.extra + at, count);
    return sigmoid(gate(Recurrence::kOutput)) * tanh(memory);
  });
}

HWY_INLINE Floats gru_blend(Floats update, Floats hidden, Floats fresh) {
  return hn::MulAdd(update, hidden - fresh, fresh);
}

void gru(const CellUnits& units) {
  for_units(units, [&](const auto& gate, int64_t at, int64_t count) HWY_ATTR {
    const Floats fresh =
        tanh(hn::MulAdd(sigmoid(gate(Recurrence::kReset)), gate(Recurrence::kFresh), load(units.extra + at, count)));
    return gru_blend(sigmoid(gate(Recurrence::kUpdate)), load(units.old_hidden + at, count), fresh);
  });
}

void gru_gates(const CellUnits& units) {
  for_units(units, [&](const auto& gate, int64_t at, int64_t count) HWY_ATTR {
    store(sigmoid(gate(Recurrence::kUpdate)), units.extra + at, count);
    return sigmoid(gate(Recurrence::kReset)) * load(units.old_hidden + at, count);
  });
}

void gru_candidate(const CellUnits& units) {
  for_units(units, [&](const auto& gate, int64_t at, int64_t count) HWY_ATTR {
    return gru_blend(load(units.extra + at, count), load(units.old_hidden + at, count), tanh(gate(Recurrence::kFresh)));
  });
}

constexpr CellKernels kCellKernels = {rnn<false>, rnn<true>, lstm, gru, gru_gates, gru_candidate};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

const CellKernels& cell_kernels(Isa isa) { return INGOT_FOR_ISA(isa, kCellKernels); }

}  // namespace ingot::cpu
#endif
