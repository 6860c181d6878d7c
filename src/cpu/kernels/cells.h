// A step of a recurrent cell.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/device/topology.h"

namespace ingot::cpu {

/// The state of one sample times a block's panels of weights, one for each gate.
struct GateProducts {
  int64_t gates;
  int64_t units;  ///< At most the columns of a panel of `float_gemm`.
  const float* state;
  int64_t depth;
  const float* panels;
  int64_t panel_pitch;
  float* sums;  ///< Whole vectors are written.
  int64_t gate_pitch;
};

/// Some units of some samples.
struct CellUnits {
  int64_t rows, count;
  /// The state's products, as [rows, gates, `gate_pitch`], in whole vectors. A kernel may write over them.
  float* sums;
  int64_t gate_pitch;
  std::array<const float*, 4> shares;  ///< By gate: what the input adds.
  int64_t share_pitch;
  float bound;
  const float* old_hidden;
  float* hidden;
  float* extra;  ///< What each kernel says.
  int64_t state_pitch;
  float* output;  ///< Null, or a second place for `hidden`.
  int64_t output_pitch;
  const float* bias;
};

using CellKernel = void (*)(const CellUnits& units);

struct CellKernels {
  /// One gate of one sample has too few sums to keep the multipliers busy, so this takes all gates at once.
  void (*multiply)(const GateProducts& products);
  CellKernel rnn_tanh, rnn_relu;
  CellKernel lstm;  ///< `extra` is the memory, which it updates.
  CellKernel gru;   ///< For a GRU that resets last. `bias` is reset with the candidate's product.
  /// For one that resets first, in two passes. `extra` carries the update gate from one to the other, and the first
  /// leaves the state that is reset in `hidden`.
  CellKernel gru_gates, gru_candidate;
};

const CellKernels& cell_kernels(Isa isa);

}  // namespace ingot::cpu
