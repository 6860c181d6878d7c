#pragma once

#include <functional>

#include "graph/constant_cache.h"
#include "ingot/graph.h"

namespace ingot {

/// Merges narrow convolutions that read the same windows of one tensor, such as a detector's box and class heads. Their
/// time goes into loading that tensor, so one costs about as much as each did.
Graph merge_sibling_convolutions(const Graph& graph, const std::function<bool(const Node&)>& stays_apart,
                                 ConstantCache& cache);

}  // namespace ingot
