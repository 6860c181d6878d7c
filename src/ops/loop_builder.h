// Builds the loops of importers and decompositions.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace ingot {

using Values = std::vector<Value>;

/// What one pass of a loop works on. All of it is in the graph of `iteration`, to which the pass adds its nodes.
struct Pass {
  Value iteration, condition;
  Values carried, captured;
};

struct PassResults {
  Values carried;
  Values scanned = {};
  Value condition = {};  ///< No value means to go on.
};

/// A short loop of known length needs no segment of its own: its passes are added in order to the graph of `trips`.
bool is_unrolled(const Value& trips, const Value& condition);

/// Gives the carried values after the last pass, and then each scanned one stacked on a new first axis. `trips` or
/// `condition` may be left out, and so may any of `captured`. `add_pass` may be called several times.
Values add_loop(const Value& trips, const Value& condition, const Values& carried, const Values& captured,
                const std::function<PassResults(const Pass&)>& add_pass);

/// An input of `subgraph` that stands for `outer`, or the constant itself. Inputs are added to `arguments`.
Value pass_into(Graph& subgraph, const Value& outer, Values& arguments);
/// Makes `values` the outputs of `subgraph`, and returns it without the nodes that they do not need.
Graph finish_subgraph(Graph subgraph, const Values& values);

}  // namespace ingot
