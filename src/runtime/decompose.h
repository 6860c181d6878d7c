#pragma once

#include <functional>

#include "graph/constant_cache.h"
#include "graph/graph.h"

namespace ingot {

/// Puts simpler operators in the place of each node that has such a form, has known sizes, and has no kernel. Returns
/// `graph` itself if there is none.
Graph decompose(const Graph& graph, const std::function<bool(const Node&)>& has_kernel, ConstantCache& cache);

}  // namespace ingot
