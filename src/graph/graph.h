// What the library's own code may do with a graph, beyond the public API.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/data.h"
#include "graph/op.h"
#include "ingot/graph.h"

namespace ingot {

/// Values are numbered from 0 in each graph, as are nodes, so that passes can keep tables in vectors.
inline int index_of(const Value& value) { return detail::GraphAccess::index(value); }
inline int index_of(const Node& node) { return detail::GraphAccess::index(node); }
/// -1 for an input that is left out. Valid until the graph grows.
inline std::span<const int> input_indices(const Node& node) {
  const detail::NodeData& data = detail::GraphAccess::data(node);
  return detail::GraphAccess::owner(node)->inputs_of(data);
}
inline size_t output_count(const Node& node) { return detail::GraphAccess::data(node).output_count; }
int value_count(const Graph& graph);

/// Starts to fetch the graph's many small parts into the cache, side by side. A pass would wait for each in turn.
void prefetch(const Graph& graph);

/// Whether `test` holds for a node. They are tried in running order, and no list of them is made.
template <class Test>
bool any_node(const Graph& graph, Test&& test) {
  const auto& data = detail::GraphAccess::owner(graph);
  Node node = detail::GraphAccess::handle<Node>(data, 0);
  for (int index = 0; index < std::ssize(data->nodes); ++index) {
    detail::GraphAccess::seek(node, index);
    if (test(std::as_const(node))) return true;
  }
  return false;
}
template <class Visit>
void for_each_node(const Graph& graph, Visit&& visit) {
  any_node(graph, [&](const Node& node) {
    visit(node);
    return false;
  });
}

/// Visits each that a node reads, once for each reader.
template <class Visit>
void for_each_constant(const Graph& graph, Visit&& visit) {
  const detail::GraphData& data = *detail::GraphAccess::owner(graph);
  for (const int input : data.links) {
    if (input >= 0 && data.values[input].facts->constant) visit(data.values[input].facts->constant);
  }
}

/// The addresses of the constants that would be freed if these graphs let go of them.
std::set<const void*> constants_held_only_by(const Graph& first, const Graph& second);
/// Changes the graph itself: each constant at one of these addresses becomes that tensor, if it is as large.
void replace_constants(Graph& graph, const std::map<const void*, Tensor>& equals);

/// What a graph counts for against `Limits::memory_bytes`, without its tensors' elements and its subgraphs.
size_t described_bytes(const Graph& graph);
size_t described_bytes(std::string_view attribute, const Attributes::Setting& setting);

inline const OpDef& definition(const Node& node) { return *detail::GraphAccess::data(node).op; }
inline Op op_of(const Node& node) { return definition(node).id; }
/// What an operator's rules may ask. It is valid for as long as the attributes and the inputs' graph.
OpQuery query_of(const Attributes& attributes, const std::vector<Value>& inputs);
OpQuery query_of(const Node& node);
inline const TensorType& type_of(const Value& value) { return detail::GraphAccess::data(value).facts->type; }
/// Whether the rank and every size are known.
bool has_static_shape(const Value& value);
/// False if the graph made the name up.
bool has_given_name(const Value& value);
/// Renames `value` even if another tensor has the name; that one gets a made-up name.
void take_name(const Value& value, const std::string& name);
/// The same with the name of a value in another graph.
void take_name(const Value& value, const Value& model);
/// The value of `graph` that has the name of `model`, or none.
Value namesake(const Graph& graph, const Value& model);

/// Nodes that are added to `graph` from now on take the name of `node`.
void begin_layer_of(const Graph& graph, const Node& node);

/// Adds an entry to `Graph::states`.
void mark_state(const Value& input, const Value& output);
/// An input whose rank may be unknown. An empty name is made up.
Value add_input(Graph& graph, const std::string& name, const TensorType& type);
std::vector<Value> add_node(const Graph& graph, const OpDef& op, const std::vector<Value>& inputs,
                            const Attributes& attributes);
inline std::vector<Value> add_node(const Graph& graph, Op op, const std::vector<Value>& inputs,
                                   const Attributes& attributes = {}) {
  return add_node(graph, definition(op), inputs, attributes);
}
/// Adds an operator to the graph of its first input, and returns its first result.
Value add_op(Op op, const std::vector<Value>& inputs, const Attributes& attributes = {});
/// A Reshape of a tensor whose sizes are known, unless it has that shape. It reads through a Reshape before it.
Value reshape_to(const Value& x, const Shape& shape);
/// An int64 vector in the graph of `beside`.
Value ints_like(const Value& beside, const Ints& values);
/// A scalar with the type and in the graph of `beside`.
Value scalar_like(const Value& beside, double value);

/// "'conv1' (Conv)", for messages.
std::string describe(const Node& node);
/// "float32[?, 3]".
std::string to_string(const TensorType& type);
/// Exact enough to tell any two settings apart. Subgraphs are printed in full.
std::string to_string(const Attributes& attributes);

/// Runs `graph` node by node with the reference operators. `observe` is shown each node's results.
std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> inputs,
                              const std::function<void(const Node&, const std::vector<Tensor>&)>& observe = {});

}  // namespace ingot
