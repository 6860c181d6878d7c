#include "graph/rewriter.h"

#include <algorithm>

#include "base/error.h"

namespace ingot {
namespace {

/// Outputs keep their names, whichever values stand for them.
void mark_outputs(const Graph& source, Rewriter& rewriter) {
  Graph& target = rewriter.target();
  target.begin_layer("");
  std::vector<Value> values = rewriter[source.outputs()];
  std::vector<bool> promised(value_count(target));
  for (const Value& input : target.inputs()) promised[index_of(input)] = true;
  size_t position = 0;
  for (const Value& output : source.outputs()) {
    Value value = values[position++];
    if (value.name() != output.name()) {
      if (promised[index_of(value)]) value = add_op(Op::Identity, {value});
      take_name(value, output.name());
    }
    promised.resize(value_count(target));
    promised[index_of(value)] = true;
    target.output(value);
  }
}

}  // namespace

Uses::Uses(const Graph& graph) : readers_(value_count(graph)), is_output_(value_count(graph)) {
  for (const Node& node : graph.nodes()) {
    for (const Value& input : node.inputs()) {
      if (input) readers_[index_of(input)].push_back(node);
    }
  }
  for (const Value& output : graph.outputs()) is_output_[index_of(output)] = true;
}

Node Uses::sole_reader(const Value& value) const {
  return readers(value).size() == 1 && !is_output(value) ? readers(value)[0] : Node();
}

Rewriter::Rewriter(const Graph& source, Graph target)
    : source_(source), target_(std::move(target)), mapped_(value_count(source)) {}

Rewriter::Rewriter(const Graph& source) : Rewriter(source, Graph()) {
  for (const Value& input : source.inputs())
    mapped_[index_of(input)] = add_input(target_, input.name(), type_of(input));
}

Value Rewriter::operator[](const Value& source) {
  if (!source) return {};
  if (!has(source)) {
    INGOT_CHECK(source.constant(), internal, "'{}' is read before it is computed", source.name());
    replace(source, target_.constant(source.constant()));
  }
  return mapped_[index_of(source)];
}

std::vector<Value> Rewriter::operator[](const std::vector<Value>& sources) {
  std::vector<Value> values;
  values.reserve(sources.size());
  for (const Value& source : sources) values.push_back((*this)[source]);
  return values;
}

void Rewriter::copy(const Node& node) {
  const std::vector<Value> outputs = node.outputs();
  if (std::all_of(outputs.begin(), outputs.end(), [](const Value& output) { return bool(output.constant()); })) return;
  copy(node, (*this)[node.inputs()], node.attributes());
}

void Rewriter::copy(const Node& node, const std::vector<Value>& inputs, const Attributes& attributes) {
  target_.begin_layer(node.name());
  const std::vector<Value> results = add_node(target_, definition(node), inputs, attributes);
  for (size_t i = 0; i < results.size(); ++i) replace(node.output(i), results[i]);
}

void Rewriter::replace(const Value& source, const Value& value) {
  mapped_[index_of(source)] = value;
  // Made-up names are kept too, so that a tensor is called the same in every form of the graph.
  if (!has_given_name(value) && !(target_.contains(source.name()) && has_given_name(target_.value(source.name())))) {
    take_name(value, source.name());
  }
}

Graph Rewriter::finish() {
  mark_outputs(source_, *this);
  return remove_dead_nodes(target_);
}

Graph remove_dead_nodes(const Graph& graph) {
  const std::vector<Node> nodes = graph.nodes();
  std::vector<bool> needed(nodes.size());
  const auto need = [&](const std::vector<Value>& values) {
    for (const Value& value : values) {
      if (value && !value.constant() && value.producer()) needed[index_of(value.producer())] = true;
    }
  };
  need(graph.outputs());
  for (size_t i = nodes.size(); i-- > 0;) {
    if (needed[i]) need(nodes[i].inputs());
  }
  Rewriter rewriter(graph);
  for (const Node& node : nodes) {
    if (needed[index_of(node)]) rewriter.copy(node);
  }
  mark_outputs(graph, rewriter);
  return rewriter.target();
}

}  // namespace ingot
