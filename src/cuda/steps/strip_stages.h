// Where a strip's weights wait in shared memory. The room that is always spare does not cover the cache's latency, so
// stages also borrow what the strip's own tensors leave free for a while.
#pragma once

#include <vector>

#include "cuda/fusion/lowered.h"

namespace ingot::cuda {

/// A stage of a product of this depth has that many times 32 rows of its weights, for 64 columns.
int64_t stage_steps(int64_t depth);

/// The products take their stages in order.
struct StripStage {
  int64_t start = 0;  ///< In shared memory.
  /// How many stages must be done before this one is fetched.
  int64_t after = 0;
};

/// Where part `index` leaves its result.
int64_t written_at(const Strip& strip, size_t index);

/// For a block whose tensors and stages have `room` bytes.
std::vector<StripStage> place_stages(const Schedule& schedule, const Strip& strip, int64_t room);

}  // namespace ingot::cuda
