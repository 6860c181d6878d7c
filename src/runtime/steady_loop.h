// A loop whose every pass has the same shapes runs on the device alone, many passes to a segment.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace ingot {

struct SteadyBody {
  /// Static. It has the inputs and outputs of the Loop's body.
  Graph graph;
  bool only_counts = false;  ///< No condition can end it early.
  /// How many passes may be joined: they are small, and can be repeated.
  int64_t most_passes = 1;
};

/// Nothing if the shapes or branches in the body of `loop`, whose inputs are static, may differ from pass to pass.
std::optional<SteadyBody> steady_body(const Node& loop);

/// `passes` of it in a row, with each scanned result stacked on a new first axis, and then the next iteration's number.
/// Once the condition fails, the iteration and the carried inputs stay as they are, so the remaining passes repeat the
/// last one.
Graph join_passes(const Node& loop, const SteadyBody& body, int64_t passes);

}  // namespace ingot
