// The storage behind Graph, Node and Value. Append-only, so nodes are always in an order that can run. Names, types and
// attributes are shared with the graphs that are copied from it, and references to them stay valid while it grows.
#pragma once

#include <string>
#include <vector>

#include "base/memory.h"
#include "graph/name_table.h"
#include "graph/op.h"

namespace ingot::detail {

/// What is known of a tensor.
struct Facts {
  TensorType type;
  Tensor constant = {};
  Tensor partial = {};  ///< An int64 tensor of sizes, some of them `kUnknownElement`.
};
using FactsPtr = std::shared_ptr<const Facts>;

struct ValueData {
  NamePtr name;
  FactsPtr facts;
  int producer = -1;
  bool name_given = false;
  bool is_input = false;
  bool is_output = false;
};

struct NodeData {
  std::shared_ptr<const std::string> name;
  const OpDef* op = nullptr;
  std::shared_ptr<const Attributes> attributes;
  int first_input = 0, input_count = 0;  ///< In `GraphData::links`.
  int first_output = 0, output_count = 0;
};

struct GraphData {
  /// -1 for an input that is left out.
  std::span<const int> inputs_of(const NodeData& node) const {
    return std::span(links).subspan(node.first_input, node.input_count);
  }

  OpQuery query(const Attributes& attributes, std::span<const int> given) const;

  /// It has no name yet.
  int add_value(FactsPtr facts, int producer = -1);
  /// Checks the node and adds it with its results, which have no names yet. They are those of `model`, a node of
  /// `source`, if the same is known of both nodes' inputs.
  const NodeData& add_node(NodeData node, std::span<const int> given, const GraphData* source = nullptr,
                           const NodeData* model = nullptr);

  /// Gives value `index` an unused name that starts with `stem`.
  void invent_name(int index, const std::string& stem);
  /// Gives value `index` this name. A tensor that has it gets a made-up one.
  void give_name(int index, const NamePtr& name);
  /// The same if neither value has a name that was given; else one that has no name gets one from `stem`.
  void inherit_name(int index, const NamePtr& name, const std::string& stem);
  /// Throws if `name` cannot be given to value `index`.
  void check_name(int index, const std::string& name) const;

  /// Drops what no output needs, and numbers the rest in the order of use. Known values become plain constants, and
  /// made-up names count as given. No handle may outlive this.
  void prune();

  /// An estimate of all that is below but the tensors' elements. It starts with what the empty containers take.
  MemoryCharge charge{2048};
  std::vector<ValueData> values;
  std::vector<NodeData> nodes;
  std::vector<int> links;
  std::vector<int> inputs;
  std::vector<int> outputs;
  NameTable names;
  std::shared_ptr<Metadata> metadata;        ///< Null if there is none. Copied before a change if it is shared.
  std::shared_ptr<const std::string> layer;  ///< Null for numbered names.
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
  static std::vector<Handle> handles(const Data& graph, std::span<const int> indices) {
    std::vector<Handle> result(indices.size());
    for (size_t i = 0; i < indices.size(); ++i) result[i] = handle<Handle>(graph, indices[i]);
    return result;
  }
  static Graph graph(Data data) { return Graph(std::move(data)); }
  static const Data& owner(const Graph& graph) { return graph.data_; }
  static const Data& owner(const Value& value) { return value.graph_; }
  static const Data& owner(const Node& node) { return node.graph_; }
  static int index(const Value& value) { return value.index_; }
  static int index(const Node& node) { return node.index_; }
  /// Moves the handle on to another node of its graph.
  static void seek(Node& node, int index) { node.index_ = index; }
  static ValueData& data(const Value& value) {
    if (!value) refuse_empty("value");
    return value.graph_->values[value.index_];
  }
  static NodeData& data(const Node& node) {
    if (!node) refuse_empty("node");
    return node.graph_->nodes[node.index_];
  }
  [[noreturn]] static void refuse_empty(const char* handle);
};

/// Works out the results of `node` if they are small and follow from what is known, so that shape arithmetic is settled
/// as the graph is built.
void propagate_constants(const NodeData& node, std::span<const OpQuery::Input> known, std::span<Facts> results);

}  // namespace ingot::detail
