#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ingot/graph.h"

namespace ingot {

/// Runs a Loop node on its `inputs`: (trips?, condition?, carried..., captured...). `body` runs the attribute `body`
/// once. What it returns must stay unchanged until its next call has returned, since that call reads it.
std::vector<Tensor> run_loop(const Attributes& attributes, std::span<const Tensor> inputs,
                             const std::function<std::vector<Tensor>(std::span<const Tensor>)>& body);

}  // namespace ingot
