#pragma once

#include <functional>

#include "graph/constant_cache.h"
#include "ingot/graph.h"

namespace ingot {

/// Merges narrow convolutions that read the same windows of one tensor, such as a detector's box and class heads. Their
/// time goes into loading that tensor, so one costs about as much as each did.
Graph merge_sibling_convolutions(const Graph& graph, const std::function<bool(const Node&)>& stays_apart,
                                 ConstantCache& cache);

/// Makes one convolution of the sum of two pointwise ones that widen their inputs, as at the start of a ResNet's stage.
/// It reads those side by side, and spares storing one wide result and reading it back.
Graph merge_summed_convolutions(const Graph& graph, const std::function<bool(const Node&)>& stays_apart,
                                ConstantCache& cache);

/// Merges the dense layers that make an attention's queries, keys and values of one tensor. It reads their results
/// where they lie.
Graph merge_attention_projections(const Graph& graph, const std::function<bool(const Node&)>& stays_apart,
                                  ConstantCache& cache);

}  // namespace ingot
