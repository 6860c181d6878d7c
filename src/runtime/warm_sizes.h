#pragma once

#include "runtime/specialize.h"

namespace ingot {

/// Sizes of a graph's inputs whose plans, between them, need the code of every batch and every length. A length is a
/// free axis other than the first, in inputs that have only one. Other sizes stay as in `inputs`.
std::vector<std::vector<KnownInput>> sizes_to_warm(const Graph& graph, const std::vector<KnownInput>& inputs);

}  // namespace ingot
