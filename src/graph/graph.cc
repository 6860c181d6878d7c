#include "graph/graph.h"

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "graph/data.h"
#include "ingot/library.h"

namespace ingot {

using detail::GraphAccess;
using detail::GraphData;
using detail::NodeData;
using detail::ValueData;

namespace {

/// A name stands in its value and in the table of names.
size_t name_bytes(const std::string& name) { return 2 * name.size(); }

size_t value_bytes(const TensorType& type, const std::string& stem) {
  constexpr size_t kSmallBlocks = 256;  // its entry in the table of names, and what its lists and tensors point to
  return sizeof(ValueData) + kSmallBlocks + name_bytes(stem) +
         (type.shape ? 2 * type.shape->size() * sizeof(int64_t) : 0);
}

/// Each input counts for more than its number, and with its name, since plans and descriptions keep a record of each.
size_t node_bytes(const NodeData& node, const GraphData& graph, const std::vector<ValueData>& results) {
  constexpr size_t kInputBytes = 128;
  size_t bytes = sizeof(NodeData) + node.name.size();
  for (const auto& [name, setting] : node.attributes.entries()) bytes += described_bytes(name, setting);
  for (const int input : node.inputs) bytes += kInputBytes + (input < 0 ? 0 : graph.values[input].name.size());
  for (const ValueData& result : results) bytes += value_bytes(result.type, node.name);
  return bytes;
}

}  // namespace

void GraphData::invent_name(int index, const std::string& stem) {
  std::string name = fmt::format("{}:{}", stem, index);
  while (!names.emplace(name, index).second) name += '\'';
  values[index].name = std::move(name);
  values[index].name_given = false;
}

void GraphData::check_name(int index, const std::string& name) const {
  INGOT_CHECK(!name.empty(), invalid_argument, "a tensor's name cannot be empty");
  const auto holder = names.find(name);
  if (holder == names.end() || holder->second == index) return;
  const ValueData& other = values[holder->second];
  INGOT_CHECK(!other.name_given && !other.is_output, invalid_argument, "there is already a tensor called '{}'", name);
}

void GraphData::give_name(int index, const std::string& name) {
  charge.add(name_bytes(name));
  std::string wanted = name;  // `name` may be a tensor's own, which changes below
  names.erase(values[index].name);
  if (const auto holder = names.find(wanted); holder != names.end()) invent_name(holder->second, wanted);
  names[wanted] = index;
  values[index].name = std::move(wanted);
  values[index].name_given = true;
}

namespace {

std::string next_node_name(const GraphData& graph, std::string_view op) {
  return graph.layer.empty() ? fmt::format("{}_{}", lower_case(op), graph.nodes.size()) : graph.layer;
}

Value append_value(const std::shared_ptr<GraphData>& graph, ValueData value, const std::string& stem) {
  const int index = static_cast<int>(graph->values.size());
  graph->values.push_back(std::move(value));
  graph->invent_name(index, stem);
  return GraphAccess::handle<Value>(graph, index);
}

/// Fills in `node`'s inputs and attributes, counts its memory, and returns its results.
std::vector<ValueData> check_node(NodeData& node, const std::shared_ptr<GraphData>& graph,
                                  const std::vector<Value>& inputs, const Attributes& attributes) {
  node.attributes = complete_attributes(*node.op, attributes);
  std::vector<OpQuery::Input> known;
  for (const Value& input : inputs) {
    node.inputs.push_back(index_of(input));
    known.emplace_back();
    if (!input) continue;
    INGOT_CHECK(GraphAccess::owner(input) == graph, invalid_argument, "'{}' belongs to another graph", input.name());
    const ValueData& data = GraphAccess::data(input);
    known.back() = {&data.type, data.constant ? &data.constant : nullptr, data.partial ? &data.partial : nullptr};
  }
  while (!node.inputs.empty() && node.inputs.back() < 0) {
    node.inputs.pop_back();
    known.pop_back();
  }
  std::vector<ValueData> results;
  for (TensorType& type : infer_types(*node.op, OpQuery(node.attributes, std::move(known)))) {
    results.emplace_back().type = std::move(type);
    results.back().producer = static_cast<int>(graph->nodes.size());
  }
  propagate_constants(node, *graph, results);
  graph->charge.add(node_bytes(node, *graph, results));
  return results;
}

}  // namespace

Graph::Graph() : data_(std::make_shared<GraphData>()) {}

Value add_input(Graph& graph, const std::string& name, const TensorType& type) {
  const auto& data = GraphAccess::owner(graph);
  if (!name.empty()) data->check_name(-1, name);
  if (type.shape) with_context(fmt::format("input '{}'", name), [&] { check_shape(*type.shape, type.dtype); });
  data->charge.add(value_bytes(type, ""));
  ValueData input;
  input.type = type;
  input.is_input = true;
  Value value = append_value(data, std::move(input), "input");
  data->give_name(index_of(value), name.empty() ? value.name() : name);
  data->inputs.push_back(index_of(value));
  return value;
}

Value Graph::input(const std::string& name, const Shape& shape, DType dtype) {
  data_->check_name(-1, name);
  return add_input(*this, name, {dtype, shape});
}

Value Graph::constant(const Tensor& tensor) {
  INGOT_CHECK(tensor, invalid_argument, "a constant needs a tensor");
  ValueData value;
  value.type = {tensor.dtype(), tensor.shape()};
  value.constant = tensor.owns_data() ? tensor : tensor.clone();
  data_->charge.add(value_bytes(value.type, ""));
  return append_value(data_, std::move(value), "constant");
}

Value Graph::output(const std::string& name, const Value& value) {
  const ValueData& data = GraphAccess::data(value);
  INGOT_CHECK(GraphAccess::owner(value) == data_, invalid_argument, "'{}' belongs to another graph", data.name);
  if (data.name == name && data.is_output) return value;
  data_->check_name(index_of(value), name);
  // The name of an input or output is already promised to the caller, so a second name takes a copy.
  Value result = data.name != name && (data.is_input || data.is_output) ? add_op(Op::Identity, {value}) : value;
  data_->give_name(index_of(result), name);
  GraphAccess::data(result).is_output = true;
  data_->outputs.push_back(index_of(result));
  return result;
}

Value Graph::output(const Value& value) { return output(value.name(), value); }

void Graph::clear_outputs() {
  for (const int index : data_->outputs) data_->values[index].is_output = false;
  data_->outputs.clear();
}

std::vector<Value> add_node(const Graph& graph, const OpDef& op, const std::vector<Value>& inputs,
                            const Attributes& attributes) {
  const std::shared_ptr<GraphData>& data = GraphAccess::owner(graph);
  NodeData node{next_node_name(*data, op.name), &op};
  INGOT_CHECK(std::ssize(data->nodes) < limits().nodes, limit_exceeded, "the graph is past the limit of {} nodes",
              limits().nodes);
  std::vector<Value> outputs;
  for (ValueData& result : with_context(fmt::format("'{}' ({})", node.name, op.name),
                                        [&] { return check_node(node, data, inputs, attributes); })) {
    outputs.push_back(append_value(data, std::move(result), node.name));
    node.outputs.push_back(index_of(outputs.back()));
  }
  data->nodes.push_back(std::move(node));
  return outputs;
}

std::vector<Value> Graph::add(std::string_view op, const std::vector<Value>& inputs, const Attributes& attributes) {
  const OpDef* found = find_op(op);
  INGOT_CHECK(found, unsupported, "'{}': there is no operator '{}'; a custom one must be registered first",
              next_node_name(*data_, op), op);
  return add_node(*this, *found, inputs, attributes);
}

void Graph::begin_layer(const std::string& name) { data_->layer = name; }

std::vector<Value> Graph::inputs() const { return GraphAccess::handles<Value>(data_, data_->inputs); }
std::vector<Value> Graph::outputs() const { return GraphAccess::handles<Value>(data_, data_->outputs); }

std::vector<Node> Graph::nodes() const {
  std::vector<Node> nodes;
  nodes.reserve(data_->nodes.size());
  for (int i = 0; i < std::ssize(data_->nodes); ++i) nodes.push_back(GraphAccess::handle<Node>(data_, i));
  return nodes;
}

bool Graph::contains(std::string_view tensor_name) const { return data_->names.contains(std::string(tensor_name)); }

Value Graph::value(std::string_view tensor_name) const {
  const auto found = data_->names.find(std::string(tensor_name));
  INGOT_CHECK(found != data_->names.end(), invalid_argument, "there is no tensor called '{}'", tensor_name);
  return GraphAccess::handle<Value>(data_, found->second);
}

Graph Graph::clone() const { return Graph(std::make_shared<GraphData>(*data_)); }

int value_count(const Graph& graph) { return static_cast<int>(GraphAccess::owner(graph)->values.size()); }

size_t described_bytes(const Graph& graph) { return GraphAccess::owner(graph)->charge.bytes(); }

size_t described_bytes(std::string_view attribute, const Attributes::Setting& setting) {
  const auto contents = []<class Kind>(const Kind& value) -> size_t {
    if constexpr (requires { value.size(); }) return value.size() * sizeof(typename Kind::value_type);
    return 0;
  };
  return sizeof(Attributes::Entry) + attribute.size() + std::visit(contents, setting);
}

}  // namespace ingot
