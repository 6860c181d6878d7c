#pragma once

#include "plan/schedule.h"

namespace ingot {

/// Moves into `work::Attention::orders` the Transposes around it that leave the last axis alone, and have no fewer
/// axes than `least_rank` and no more than `most_rank`.
void fold_transposes_into_attention(Schedule& schedule, int least_rank, int most_rank);

/// The shape of input `port` as the operator sees it.
Shape attention_shape(const Schedule& schedule, const Layer& attention, int port);

/// Whether the three inputs have the same axes before their last two, and the bias adds none.
bool has_matching_heads(const Schedule& schedule, const Layer& attention);

}  // namespace ingot
