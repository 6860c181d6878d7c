#include "graph/rewriter.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "graph/data.h"

namespace ingot {
using detail::GraphAccess;
using detail::GraphData;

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

Uses::Uses(const Graph& graph) : starts_(value_count(graph) + 2), is_output_(value_count(graph)) {
  for (const int input : GraphAccess::owner(graph)->links) {
    if (input >= 0) ++starts_[input + 2];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  readers_.resize(starts_.back());
  for_each_node(graph, [&](const Node& node) {
    for (const int input : input_indices(node)) {
      if (input >= 0) readers_[starts_[input + 1]++] = node;
    }
  });
  for (const Value& output : graph.outputs()) is_output_[index_of(output)] = true;
}

Node Uses::sole_reader(const Value& value) const {
  return readers(value).size() == 1 && !is_output(value) ? readers(value)[0] : Node();
}

Rewriter::Rewriter(const Graph& source, Graph target)
    : source_(source), target_(std::move(target)), mapped_(value_count(source), -1) {
  const GraphData& from = *GraphAccess::owner(source_);
  GraphData& to = *GraphAccess::owner(target_);
  if (!to.values.empty()) return;
  to.metadata = from.metadata;
  const auto with_room = [](size_t size) { return size + size / 4; };
  to.values.reserve(with_room(from.values.size()));
  to.nodes.reserve(with_room(from.nodes.size()));
  to.links.reserve(with_room(from.links.size()));
  to.names.reserve(with_room(from.values.size()));
}

Rewriter::Rewriter(const Graph& source) : Rewriter(source, Graph()) {
  for (const Value& input : source.inputs())
    mapped_[index_of(input)] = index_of(add_input(target_, input.name(), type_of(input)));
}

int Rewriter::index_for(int source) {
  if (source < 0) return -1;
  if (mapped_[source] >= 0) return mapped_[source];
  const detail::ValueData& value = GraphAccess::owner(source_)->values[source];
  INGOT_CHECK(value.facts->constant, internal, "'{}' is read before it is computed", value.name->text);
  GraphData& target = *GraphAccess::owner(target_);
  mapped_[source] = target.add_value(value.facts);
  target.inherit_name(mapped_[source], value.name, "constant");
  return mapped_[source];
}

Value Rewriter::operator[](const Value& source) {
  return GraphAccess::handle<Value>(GraphAccess::owner(target_), index_for(index_of(source)));
}

std::vector<Value> Rewriter::operator[](std::vector<Value> sources) {
  for (Value& source : sources) source = (*this)[source];
  return sources;
}

bool Rewriter::reads_only_constants(const Node& node) const {
  const GraphData& target = *GraphAccess::owner(target_);
  return std::ranges::all_of(input_indices(node), [&](int input) {
    return input < 0 || mapped_[input] < 0 || target.values[mapped_[input]].facts->constant;
  });
}

void Rewriter::add_copy(const Node& node, std::span<const int> inputs) {
  const GraphData& source = *GraphAccess::owner(source_);
  GraphData& target = *GraphAccess::owner(target_);
  const detail::NodeData& model = GraphAccess::data(node);
  target.layer = model.name;
  const int first = target.add_node(model, inputs, &source, &model).first_output;
  for (int i = 0; i < model.output_count; ++i) {
    mapped_[model.first_output + i] = first + i;
    // Made-up names are kept too, so that a tensor is called the same in every form of the graph.
    target.inherit_name(first + i, source.values[model.first_output + i].name, *model.name);
  }
}

void Rewriter::copy(const Node& node) {
  const detail::NodeData& data = GraphAccess::data(node);
  const auto results = std::span(GraphAccess::owner(source_)->values).subspan(data.first_output, data.output_count);
  if (std::ranges::all_of(results, [](const detail::ValueData& result) { return bool(result.facts->constant); }))
    return;
  inputs_.clear();
  for (const int input : input_indices(node)) inputs_.push_back(index_for(input));
  add_copy(node, inputs_);
}

void Rewriter::copy(const Node& node, const std::vector<Value>& inputs) {
  inputs_.clear();
  for (const Value& input : inputs) inputs_.push_back(index_of(input));
  add_copy(node, inputs_);
}

void Rewriter::copy(const Node& node, const std::vector<Value>& inputs, const Attributes& attributes) {
  begin_layer_of(target_, node);
  const std::vector<Value> results = add_node(target_, definition(node), inputs, attributes);
  for (size_t i = 0; i < results.size(); ++i) replace(node.output(i), results[i]);
}

void Rewriter::replace(const Value& source, const Value& value) {
  mapped_[index_of(source)] = index_of(value);
  GraphAccess::owner(value)->inherit_name(index_of(value), detail::NamePtr(GraphAccess::data(source).name), "");
}

Graph Rewriter::finish() {
  mark_outputs(source_, *this);
  return remove_dead_nodes(std::move(target_));
}

Graph remove_dead_nodes(Graph graph) {
  if (GraphAccess::owner(graph).use_count() > 1) graph = graph.clone();
  GraphAccess::owner(graph)->prune();
  return graph;
}

}  // namespace ingot
