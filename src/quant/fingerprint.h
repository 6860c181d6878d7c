#pragma once

#include <cstdint>
#include <set>

#include "ingot/graph.h"

namespace ingot {

/// For each tensor that the outputs need, a hash of all that it is computed from: operators, their wiring, the names of
/// tensors, and weights. So a part of a network has some of the hashes of the whole, and any other network has one that
/// the whole lacks. Input sizes and the shape arithmetic that follows from them are left out, so that a calibration
/// serves for any batch size. Calibration caches keep these hashes, so they must stay the same in every release.
std::set<uint64_t> fingerprint(const Graph& graph);

/// The part of it that comes before any operator that importers now keep whole. A cache of format 1 has hashes of other
/// operators in the place of those, and so of all that follows them.
std::set<uint64_t> format1_fingerprint(const Graph& graph);

}  // namespace ingot
