#pragma once

#include "import/torch/program.h"

namespace ingot::torch {

/// Puts the nodes of each block under `torch.no_grad` or a disabled autocast in the place of its wrapper.
void inline_wrappers(Json& graph, int depth = 0);

}  // namespace ingot::torch
