// What a recurrent cell does with its gates' sums.
#pragma once

#include <cstdint>

#include "cpu/device/topology.h"

namespace ingot::cpu {

/// Some units of one sample.
struct CellUnits {
  int64_t count;
  const float* sums;  ///< Gate g starts at `g * gate_pitch`.
  int64_t gate_pitch;
  const float* old_hidden;
  float* hidden;
  float* extra;  ///< What each kernel says.
};

using CellKernel = void (*)(const CellUnits& units);

struct CellKernels {
  CellKernel rnn_tanh, rnn_relu;
  CellKernel lstm;  ///< `extra` is the memory, which it updates.
  /// For a GRU that resets last: `extra` is the input's share of the candidate, which is not in the sums.
  CellKernel gru;
  /// For one that resets first, in two passes. `extra` carries the update gate from one to the other, and the first
  /// leaves the state that is reset in `hidden`.
  CellKernel gru_gates, gru_candidate;
};

const CellKernels& cell_kernels(Isa isa);

}  // namespace ingot::cpu
