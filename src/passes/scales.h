#pragma once

#include "ingot/graph.h"

namespace ingot {

/// Folds constant scales and shifts into the weights and bias of the Conv, ConvTranspose or MatMul before them, and
/// shortens other runs of them to one Mul and one Add. A tensor that has another reader, or is an output, ends a run.
Graph fold_scales(const Graph& graph);

}  // namespace ingot
