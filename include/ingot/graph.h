// A network as a graph of typed tensors. ops.h has the functions that add operators to it.
#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ingot/tensor.h"

namespace ingot {

class Attributes;
class Graph;
class Node;

namespace detail {
struct GraphData;
struct GraphAccess;
}  // namespace detail

/// Text that travels with a network, by key. Keys that start with "ingot." are Ingot's own.
using Metadata = std::map<std::string, std::string, std::less<>>;

/// A tensor in a graph: an input, a constant or the result of a node. A handle that keeps its graph alive.
class INGOT_API Value {
 public:
  /// No value, for an optional input that is left out. It converts to false.
  Value() = default;
  explicit operator bool() const { return graph_ != nullptr; }
  bool operator==(const Value&) const = default;

  const std::string& name() const;
  /// Gives the tensor a name that no other in its graph has.
  const Value& rename(const std::string& name) const;
  DType dtype() const;
  /// False for the rare tensor whose number of axes is not known before the network runs. Its `shape` is an error.
  bool has_shape() const;
  /// Sizes that depend on a free dimension are `kFree`.
  const Shape& shape() const;
  /// The elements, if they are known before the network runs.
  const Tensor& constant() const;
  /// The node that computes it; none for inputs and constants.
  Node producer() const;
  Graph graph() const;

 private:
  friend struct detail::GraphAccess;
  std::shared_ptr<detail::GraphData> graph_;
  int index_ = -1;
};

/// One use of an operator. A handle that keeps its graph alive.
class INGOT_API Node {
 public:
  Node() = default;
  explicit operator bool() const { return graph_ != nullptr; }
  bool operator==(const Node&) const = default;

  /// The layer's name. A layer that an importer turned into several nodes gives its name to each.
  const std::string& name() const;
  /// The operator's name, as in docs/operators.md.
  const std::string& op() const;
  const Attributes& attributes() const;
  std::vector<Value> inputs() const;
  std::vector<Value> outputs() const;
  /// No value if that input is left out.
  Value input(size_t position) const;
  Value output(size_t position = 0) const;

 private:
  friend struct detail::GraphAccess;
  std::shared_ptr<detail::GraphData> graph_;
  int index_ = -1;
};

/// A network. Every call checks types and shapes, and a call that throws leaves the graph as it was.
/// Copies refer to the same graph; `clone` makes an independent one.
class INGOT_API Graph {
 public:
  Graph();

  /// A tensor that the caller supplies. Any of its sizes may be `kFree`.
  Value input(const std::string& name, const Shape& shape, DType dtype = DType::float32);
  /// Weights. The graph shares a tensor that owns its elements, so leave those unchanged; it copies any other.
  Value constant(const Tensor& tensor);
  /// Makes `value` an output called `name`.
  Value output(const std::string& name, const Value& value);
  /// Makes `value` an output under the name it has.
  Value output(const Value& value);
  /// Leaves the graph with no outputs, so that others can be chosen.
  void clear_outputs();

  /// Adds any operator by name, custom ones too, and returns its results.
  std::vector<Value> add(std::string_view op, const std::vector<Value>& inputs, const Attributes& attributes);
  /// Names the nodes that are added from now on. An empty name returns to numbered names.
  void begin_layer(const std::string& name);

  std::vector<Value> inputs() const;
  std::vector<Value> outputs() const;
  /// Every node, each after those it reads from.
  std::vector<Node> nodes() const;
  bool contains(std::string_view tensor_name) const;
  /// The tensor of that name.
  Value value(std::string_view tensor_name) const;

  /// What the model's file says of it. Optimising, quantising and saving keep it.
  const Metadata& metadata() const;
  /// Empty text removes the entry.
  void set_metadata(const std::string& key, const std::string& text);
  /// The inputs that each context feeds back by itself, from zeros at first, each with the output that gives it.
  std::map<std::string, std::string> states() const;

  Graph clone() const;
  /// One line per input, node and output.
  std::string to_string() const;

 private:
  friend struct detail::GraphAccess;
  explicit Graph(std::shared_ptr<detail::GraphData> data) : data_(std::move(data)) {}
  std::shared_ptr<detail::GraphData> data_;
};

/// A node's settings, by name: `{{"axis", 1}, {"mode", "linear"}, {"strides", Ints{2, 2}}}`.
class INGOT_API Attributes {
 public:
  using Ints = std::vector<int64_t>;
  using Reals = std::vector<double>;
  using Setting = std::variant<int64_t, double, std::string, Ints, Reals, Graph>;
  using Entry = std::pair<std::string, Setting>;

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries);

  Attributes& set(std::string_view name, Setting setting);
  /// Null if there is none of that name.
  const Setting* find(std::string_view name) const;

  /// Each of these throws if the attribute is absent or of another kind.
  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Ints& integers(std::string_view name) const;
  const Reals& reals(std::string_view name) const;
  const Graph& graph(std::string_view name) const;

  /// In order of name.
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
};

using Ints = Attributes::Ints;

}  // namespace ingot
