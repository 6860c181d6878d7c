// Where one unit in the last place becomes a whole step, arithmetic must be done as it is written.
#pragma once

#include <vector>

#include "ingot/graph.h"
#include "ops/elementwise.h"

namespace ingot {

/// Whether the function, with a result of this type, jumps: a rounding, a comparison, a remainder or a cast from float.
bool is_threshold(Function function, DType result);

/// By value, whether it reaches a threshold through elementwise operators and copies alone.
std::vector<bool> feeds_threshold(const Graph& graph);

}  // namespace ingot
