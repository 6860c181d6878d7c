#pragma once

#include "ingot/graph.h"

namespace ingot {

/// Folds constant scales and shifts into the Conv, ConvTranspose, MatMul or BatchNorm before them, and writes each
/// BatchNorm that is left as arithmetic. A tensor that has another reader, or is an output, ends a run of them.
///
/// Those operators round their own results, so a fold adds an error of the kind that is there already. Other scales and
/// shifts stay as written: (x - c) * a is exact near c, and x * a - c * a is not.
Graph fold_scales(const Graph& graph);

}  // namespace ingot
