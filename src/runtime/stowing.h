#pragma once

#include <functional>

#include "runtime/backend.h"

namespace ingot {

/// Has the backend stow the large weights of the program's dense layers, a few at a time so that few are held twice at
/// once. `model` is the graph that the program was made from, and each time `replace_model` is to take its place.
void stow_dense_weights(const Backend& backend, PlanOptions options, Graph& program, Graph model,
                        const std::function<void(const Graph&)>& replace_model);

}  // namespace ingot
