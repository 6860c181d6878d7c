// What the two ways to run a recurrence share.
#pragma once

#include "cuda/steps/step.h"
#include "ops/recurrent.h"

namespace ingot::cuda {

inline int64_t turns_of(const Recurrence& r) {
  return r.steps * (r.cell == Recurrence::Cell::gru && !r.reset_last ? 2 : 1);
}

/// For kernels/recurrent.cuh: the cell, and every tensor but the weights.
void describe_recurrence(LayerScope& scope, LaunchDraft& draft, RecurrentParams& p);

/// A launch of a matrix kernel for each turn. See kernels/turn.cuh.
Offers turn_offers(LayerScope& scope);

}  // namespace ingot::cuda
