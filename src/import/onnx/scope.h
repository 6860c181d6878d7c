// The names that a graph, a subgraph or a function's body can see, and the import of its nodes.
#pragma once

#include <functional>
#include <set>
#include <tuple>
#include <unordered_map>

#include "import/onnx/tensors.h"
#include "ops/loop_builder.h"

namespace ingot::onnx {

/// The constant operands of a PackedMatMul.
struct PackedWeights {
  Tensor codes, scales, zero_points;
  int64_t bits, depth;
};

/// What an ONNX name stands for. Sequences and optionals exist only while importing; an empty optional holds nothing.
struct Item {
  Item() = default;
  Item(Value value, const ElementType* type = nullptr)  // NOLINT(google-explicit-constructor)
      : value(std::move(value)), type(type) {}

  Value value;
  const ElementType* type = nullptr;             ///< The model's own type, if the value is held in a wider one.
  std::optional<CountedVector<Value>> sequence;  ///< Counted, as every name for it holds a copy.
  Value stacked;  ///< A sequence whose length only a run settles, with its elements along the first axis.
  /// In a loop's body, the loop's input that stands before `sequence`, which holds only what this pass has appended.
  const Item* hidden_start = nullptr;
  std::shared_ptr<const Ints> keys;             ///< The classes of a ZipMap, whose scores are `value`.
  std::shared_ptr<const PackedWeights> packed;  ///< The same matrix in a few bits a weight, if it came so.
};

using Items = CountedVector<Item>;

/// What all the scopes of a model share.
class ModelState {
 public:
  ModelState(const ModelProto& model, std::string path);

  /// The model's own function that `node` calls, or null.
  const FunctionProto* function_for(const NodeProto& node) const;
  /// Throws once too many nodes have been imported, which functions that call each other can bring about.
  void count_node();

  const ModelProto& model;
  TensorReader tensors;

 private:
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*> functions_;
  int64_t nodes_ = 0;
};

class Scope {
 public:
  /// The model's main graph. Only here do tensors get the model's names.
  Scope(ModelState& state, Graph graph);

  ModelState& state() const { return *state_; }
  Graph graph() const { return graph_; }
  /// Throws if the model does not import `domain`.
  int64_t opset(std::string_view domain) const;
  /// `attribute`, or the caller's that it refers to. Null if the caller has none.
  const AttributeProto* resolve(const AttributeProto& attribute) const;

  const Item& find(std::string_view name) const;
  void define(std::string_view name, const Item& item);
  bool defines(std::string_view name) const { return items_.contains(name); }
  void add_initializers(const GraphProto& proto, const std::set<std::string_view>& replaced = {});
  void add_node(const NodeProto& node);

  /// The tensors behind `names`, with sequences spread out.
  Values capture(const Names& names) const;
  /// Imports a subgraph into `target`, where `captured` stand for what `capture(outer_names)` gave.
  Items add_subgraph(const GraphProto& proto, const Items& arguments, const Graph& target, const Names& outer_names,
                     const Values& captured) const;
  /// Imports a subgraph into this scope's own graph.
  Items inline_subgraph(const GraphProto& proto, const Items& arguments) const;

 private:
  /// An empty scope, one level deeper.
  Scope nested(Graph graph) const;
  Items add_body(const GraphProto& proto, const Items& arguments);
  Items call_function(const FunctionProto& function, const NodeProto& node) const;
  Items lower(const NodeProto& node);

  ModelState* state_;
  Graph graph_;
  const Opsets* opsets_;
  int depth_ = 0;
  std::string prefix_;  ///< Of the names of a function's layers.
  std::map<std::string_view, const AttributeProto*> caller_attributes_;
  std::unordered_map<std::string_view, Item> items_;
};

}  // namespace ingot::onnx
