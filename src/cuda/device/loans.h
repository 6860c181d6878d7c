// Memory and code that a caller's CUDA graph points to. The graph may outlive the plan, the context and the engine.
#pragma once

#include <memory>
#include <vector>

#include "cuda/device/api.h"

namespace ingot::cuda {

using Loan = std::vector<std::shared_ptr<const void>>;

/// Keeps `loan` until `graph`, and everything that was made from it, is gone.
void lend_to_graph(Handle graph, Loan loan);
/// Frees what graphs have given back. They do so on a thread of the driver's, which may not call the driver.
void free_returned_loans();

}  // namespace ingot::cuda
