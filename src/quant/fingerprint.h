#pragma once

#include <string>

#include "ingot/graph.h"

namespace ingot {

/// A hash, in hexadecimal, of what a network computes: its operators, their wiring, the names of its tensors and its
/// weights. Input sizes and the shape arithmetic that follows from them are left out, so that a calibration serves for
/// any batch size. Calibration caches keep it, so it must stay the same in every release.
std::string fingerprint(const Graph& graph);

}  // namespace ingot
