// The first half of memory planning: which tensors lie inside others.
#pragma once

#include <vector>

#include "plan/memory.h"

namespace ingot {

/// A slot's place inside the slot `root`, which has memory of its own. A root is its own view.
struct View {
  int root = 0;
  size_t offset = 0;
  int64_t pitch = 0;
  Spread spread = {};
};

struct Views {
  std::vector<View> of_slot;
  std::vector<bool> layer_is_free;  ///< The layer has nothing left to do.
};

/// Whether the layer is a plain Reshape that leaves the last axis as it is.
bool keeps_rows(const Schedule& schedule, const Layer& layer);

Views find_views(const Schedule& schedule, const MemoryRules& rules);

/// Bytes from the start of a Concat's output to where each part begins, if the output's rows are dense or the axis is
/// the last.
std::vector<size_t> concat_offsets(const Schedule& schedule, const Layer& concat);

}  // namespace ingot
