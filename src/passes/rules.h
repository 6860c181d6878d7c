// Local rewrites. A rule looks at a node and at what feeds it, and offers a value that equals the node's result. It
// removes nothing, so it need not know who else reads a tensor: what is left unread is dropped afterwards.
#pragma once

#include <span>

#include "graph/graph.h"

namespace ingot {

/// Takes a node with one result. Returns no value if it does not apply; else it may have added nodes to the graph.
using Rule = Value (*)(const Node& node);

/// One sweep over `graph`. Each node is folded if its inputs are constants, merged with an earlier one like it, or
/// offered to `rules`, and so is the node that a rule puts in its place. Subgraphs go through `rewrite_subgraph`.
/// `inexact_rules` round otherwise than the graph does, so they are not offered a node that feeds a threshold.
Graph apply_rules(const Graph& graph, std::span<const Rule> rules, Graph (*rewrite_subgraph)(const Graph&),
                  std::span<const Rule> inexact_rules = {});

bool has_subgraphs(const Node& node);

/// The node's results as constants. Empty if an input is not known, or if the results would dwarf the inputs.
std::vector<Value> fold_constants(const Node& node);

// canonical.cc
Value drop_neutral_arithmetic(const Node& node);
Value drop_needless_cast(const Node& node);
Value expand_small_power(const Node& node);
Value merge_bounds(const Node& node);

// movement.cc
Value drop_idle_movement(const Node& node);
Value merge_transposes(const Node& node);
Value merge_reshapes(const Node& node);
Value reshape_by_own_sizes(const Node& node);
Value fold_pad_into_conv(const Node& node);

// norms.cc
Value recognize_norm(const Node& node);
Value recognize_instance_norm(const Node& node);
Value recognize_group_norm(const Node& node);

// zero_points.cc
Value take_out_zero_point(const Node& node);

// recognize.cc
Value recognize_gated_activation(const Node& node);
Value recognize_softmax(const Node& node);

}  // namespace ingot
