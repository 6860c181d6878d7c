// The storage behind Graph, Node and Value. Append-only, so nodes are always in an order that can run, and references
// stay valid while the graph grows.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/memory.h"
#include "graph/op.h"

namespace ingot::detail {

struct ValueData {
  std::string name;
  bool name_given = false;
  bool is_input = false;
  bool is_output = false;
  TensorType type;
  Tensor constant;
  Tensor partial;  ///< An int64 tensor of sizes, some of them `kUnknownElement`.
  int producer = -1;
};

struct NodeData {
  std::string name;
  const OpDef* op = nullptr;
  Attributes attributes;
  std::vector<int> inputs;  ///< -1 for one that is left out.
  std::vector<int> outputs;
};

struct GraphData {
  /// An estimate of all that is below but the tensors' elements. It starts with what the empty containers take.
  MemoryCharge charge{2048};
  std::deque<ValueData> values;
  std::deque<NodeData> nodes;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::unordered_map<std::string, int> names;
  std::string layer;

  /// Gives value `index` an unused name that starts with `stem`.
  void invent_name(int index, const std::string& stem);
  /// Gives value `index` this name. A tensor that has it gets a made-up one.
  void give_name(int index, const std::string& name);
  /// Throws if `name` cannot be given to value `index`.
  void check_name(int index, const std::string& name) const;
};

struct GraphAccess {
  using Data = std::shared_ptr<GraphData>;

  template <class Handle>
  static Handle handle(const Data& graph, int index) {
    Handle result;
    if (index >= 0) {
      result.graph_ = graph;
      result.index_ = index;
    }
    return result;
  }
  template <class Handle>
  static std::vector<Handle> handles(const Data& graph, const std::vector<int>& indices) {
    std::vector<Handle> result;
    result.reserve(indices.size());
    for (const int index : indices) result.push_back(handle<Handle>(graph, index));
    return result;
  }
  static Graph graph(Data data) { return Graph(std::move(data)); }
  static const Data& owner(const Graph& graph) { return graph.data_; }
  static const Data& owner(const Value& value) { return value.graph_; }
  static int index(const Value& value) { return value.index_; }
  static int index(const Node& node) { return node.index_; }
  /// These throw for an empty handle.
  static ValueData& data(const Value& value);
  static NodeData& data(const Node& node);
};

/// Works out the results of `node` if they are small and follow from what is known, so that shape arithmetic is settled
/// as the graph is built.
void propagate_constants(const NodeData& node, const GraphData& graph, std::vector<ValueData>& results);

}  // namespace ingot::detail
