// Graphs are append-only, so a pass builds a new one. Every node that it adds is checked like any other.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace ingot {

/// Who reads each value of a graph.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// A node that reads the value twice is listed twice.
  std::span<const Node> readers(const Value& value) const {
    return {readers_.data() + starts_[index_of(value)], readers_.data() + starts_[index_of(value) + 1]};
  }
  bool is_output(const Value& value) const { return is_output_[index_of(value)]; }
  /// The reader of a value that is read once and is not an output; else no node.
  Node sole_reader(const Value& value) const;

 private:
  std::vector<Node> readers_;
  std::vector<int> starts_;  ///< By value, in `readers_`.
  std::vector<bool> is_output_;
};

/// Carries a source graph over to a target graph, node by node.
class Rewriter {
 public:
  /// The target starts with the source's inputs.
  explicit Rewriter(const Graph& source);
  /// Adds to an existing graph. The caller `replace`s the source's inputs.
  Rewriter(const Graph& source, Graph target);

  Graph& target() { return target_; }
  /// What stands for a source value in the target. Known values become plain constants; no value stays so.
  Value operator[](const Value& source);
  std::vector<Value> operator[](std::vector<Value> sources);
  bool has(const Value& source) const { return mapped_[index_of(source)] >= 0; }
  /// Whether constants stand for all its inputs.
  bool reads_only_constants(const Node& node) const;

  /// Adds `node` as it is, unless its results are constants.
  void copy(const Node& node);
  /// Adds `node` with other inputs, which are the target's.
  void copy(const Node& node, const std::vector<Value>& inputs);
  /// The same with other attributes too.
  void copy(const Node& node, const std::vector<Value>& inputs, const Attributes& attributes);
  /// Makes `value` stand for `source`, and gives it that name if it has none of its own.
  void replace(const Value& source, const Value& value);
  /// Marks the outputs and returns the target, without the nodes that no output needs. Nothing may follow.
  Graph finish();

 private:
  int index_for(int source);
  void add_copy(const Node& node, std::span<const int> inputs);

  Graph source_;
  Graph target_;
  std::vector<int> mapped_;
  std::vector<int> inputs_;  ///< Of the node being copied.
};

/// Offers each node to `rewrite(node, rewriter)`, which either `replace`s the node's results and returns true, or
/// returns false to have it copied. Nodes that it adds take the name of the node on offer.
template <class Rewrite>
Graph rewrite_nodes(const Graph& graph, Rewrite&& rewrite) {
  Rewriter rewriter(graph);
  for_each_node(graph, [&](const Node& node) {
    begin_layer_of(rewriter.target(), node);
    if (!rewrite(node, rewriter)) rewriter.copy(node);
  });
  return rewriter.finish();
}

/// `graph` without the nodes that no output needs. Unused inputs stay. It is copied only if others hold it.
Graph remove_dead_nodes(Graph graph);

}  // namespace ingot
