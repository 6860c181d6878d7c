// From a graph with free dimensions and branches to the static pieces that backends compile.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"
#include "runtime/backend.h"

namespace ingot {

/// What is known about one input of a graph.
struct KnownInput {
  TensorType type;
  Tensor value;  ///< Empty unless the graph is to be specialised to it.
};

FreeAxes free_axes_of(const Graph& graph);

/// For each input, whether a node reads it as a parameter, so that a plan holds for only one value of it.
std::vector<bool> parameter_inputs(const Graph& graph);

/// `graph` for these inputs, with constants folded and each If whose condition is known replaced by its branch. Inputs
/// with a value stay in the list, unread.
Graph specialize(const Graph& graph, std::span<const KnownInput> inputs);

/// A specialised graph, cut where a shape or a branch depends on values. A run keeps a list of tensors: the graph's
/// inputs, then the outputs of `now`, then those of each dynamic node.
struct Stages {
  struct DynamicNode {
    Node node;
    std::vector<int> inputs;  ///< Positions in the list; -1 for a constant or an input that is left out.
  };

  /// Static. It has the graph's inputs; and its outputs too, if there is no `later`.
  Graph now;
  std::vector<DynamicNode> dynamic_nodes;
  /// The rest, which has the graph's outputs.
  std::optional<Graph> later;
  std::vector<int> later_inputs;
};

/// Whether no shape or branch in a specialised graph depends on values.
bool is_one_stage(const Graph& graph);
Stages split_into_stages(const Graph& graph);

}  // namespace ingot
