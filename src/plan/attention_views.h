#pragma once

#include "plan/schedule.h"

namespace ingot {

/// Has attention read and write through the moves around it, where its last axis stays dense,
/// every row starts at a multiple of `alignment` elements, and it has no more axes than `most_rank`.
void fold_moves_into_attention(Schedule& schedule, int64_t alignment, int most_rank);

/// Input `port`, or the result, as the operator sees it.
work::Part attention_part(const Schedule& schedule, const Layer& attention, int port);

/// Whether the three inputs have the same axes before their last two, and the bias adds none.
bool has_matching_heads(const Schedule& schedule, const Layer& attention);

}  // namespace ingot
