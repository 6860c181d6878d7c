#include "graph/graph.h"

#include "base/error.h"
#include "base/shape.h"
#include "base/stowage.h"
#include "base/text.h"
#include "graph/data.h"
#include "ingot/library.h"

namespace ingot {

using detail::Facts;
using detail::GraphAccess;
using detail::GraphData;
using detail::Name;
using detail::ValueData;

namespace {

std::string next_node_name(const GraphData& graph, std::string_view op) {
  return graph.layer ? *graph.layer : fmt::format("{}_{}", lower_case(op), graph.nodes.size());
}

}  // namespace

Graph::Graph() : data_(std::make_shared<GraphData>()) {}

Value add_input(Graph& graph, const std::string& name, const TensorType& type) {
  const auto& data = GraphAccess::owner(graph);
  if (!name.empty()) data->check_name(-1, name);
  if (type.shape)
    with_context([&] { return fmt::format("input '{}'", name); }, [&] { check_shape(*type.shape, type.dtype); });
  const int index = data->add_value(std::make_shared<Facts>(Facts{type}));
  data->invent_name(index, "input");
  data->give_name(index, name.empty() ? detail::NamePtr(data->values[index].name) : std::make_shared<Name>(name));
  data->values[index].is_input = true;
  data->inputs.push_back(index);
  return GraphAccess::handle<Value>(data, index);
}

Value Graph::input(const std::string& name, const Shape& shape, DType dtype) {
  data_->check_name(-1, name);
  return add_input(*this, name, {dtype, shape});
}

Value Graph::constant(const Tensor& tensor) {
  INGOT_CHECK(tensor, invalid_argument, "a constant needs a tensor");
  const int index = data_->add_value(
      std::make_shared<Facts>(Facts{{tensor.dtype(), tensor.shape()}, tensor.owns_data() ? tensor : tensor.clone()}));
  data_->invent_name(index, "constant");
  return GraphAccess::handle<Value>(data_, index);
}

Value Graph::output(const std::string& name, const Value& value) {
  const ValueData data = GraphAccess::data(value);
  INGOT_CHECK(GraphAccess::owner(value) == data_, invalid_argument, "'{}' belongs to another graph", value.name());
  if (value.name() == name && data.is_output) return value;
  data_->check_name(index_of(value), name);
  // The name of an input or output is already promised to the caller, so a second name takes a copy.
  Value result = value.name() != name && (data.is_input || data.is_output) ? add_op(Op::Identity, {value}) : value;
  take_name(result, name);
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
  detail::NodeData node{data->layer ? data->layer : std::make_shared<std::string>(next_node_name(*data, op.name)), &op};
  std::vector<int> indices;
  indices.reserve(inputs.size());
  with_context([&] { return fmt::format("'{}' ({})", *node.name, op.name); },
               [&] {
                 // Definitions live as long as the process, so their defaults need no owner.
                 node.attributes = attributes.entries().empty()
                                       ? std::shared_ptr<const Attributes>(std::shared_ptr<void>(), &op.attributes)
                                       : std::make_shared<Attributes>(complete_attributes(op, attributes));
                 for (const Value& input : inputs) {
                   INGOT_CHECK(!input || GraphAccess::owner(input) == data, invalid_argument,
                               "'{}' belongs to another graph", input.name());
                   indices.push_back(index_of(input));
                 }
               });
  const detail::NodeData& added = data->add_node(std::move(node), indices);
  std::vector<Value> outputs;
  outputs.reserve(added.output_count);
  for (int index = added.first_output; index < added.first_output + added.output_count; ++index) {
    data->invent_name(index, *added.name);
    outputs.push_back(GraphAccess::handle<Value>(data, index));
  }
  return outputs;
}

std::vector<Value> Graph::add(std::string_view op, const std::vector<Value>& inputs, const Attributes& attributes) {
  const OpDef* found = find_op(op);
  INGOT_CHECK(found, unsupported, "'{}': there is no operator '{}'; a custom one must be registered first",
              next_node_name(*data_, op), op);
  return add_node(*this, *found, inputs, attributes);
}

void Graph::begin_layer(const std::string& name) {
  data_->layer = name.empty() ? nullptr : std::make_shared<std::string>(name);
}

void begin_layer_of(const Graph& graph, const Node& node) {
  GraphAccess::owner(graph)->layer = GraphAccess::data(node).name;
}

std::vector<Value> Graph::inputs() const { return GraphAccess::handles<Value>(data_, data_->inputs); }
std::vector<Value> Graph::outputs() const { return GraphAccess::handles<Value>(data_, data_->outputs); }

std::vector<Node> Graph::nodes() const {
  std::vector<Node> nodes;
  nodes.reserve(data_->nodes.size());
  for (int i = 0; i < std::ssize(data_->nodes); ++i) nodes.push_back(GraphAccess::handle<Node>(data_, i));
  return nodes;
}

bool Graph::contains(std::string_view tensor_name) const { return data_->names.find(tensor_name) >= 0; }

Value Graph::value(std::string_view tensor_name) const {
  const int found = data_->names.find(tensor_name);
  INGOT_CHECK(found >= 0, invalid_argument, "there is no tensor called '{}'", tensor_name);
  return GraphAccess::handle<Value>(data_, found);
}

Graph Graph::clone() const { return Graph(std::make_shared<GraphData>(*data_)); }

int value_count(const Graph& graph) { return static_cast<int>(GraphAccess::owner(graph)->values.size()); }

std::set<const void*> constants_held_only_by(const Graph& first, const Graph& second) {
  // What is left of each count of references once those of the two graphs are taken off.
  std::map<const detail::Facts*, int64_t> facts;
  for (const Graph* graph : {&first, &second}) {
    for (const detail::ValueData& value : GraphAccess::owner(*graph)->values) {
      if (value.facts->constant) --facts.try_emplace(value.facts.get(), value.facts.use_count()).first->second;
    }
  }
  std::map<const void*, int64_t> tensors;
  for (const auto& [known, others] : facts) {
    const Tensor& constant = known->constant;
    if (!constant.owns_data()) continue;
    tensors.try_emplace(address_of(constant), detail::Stowage::holders(constant)).first->second -= others == 0 ? 1 : 0;
  }
  std::set<const void*> addresses;
  for (const auto& [address, others] : tensors) {
    if (others == 0) addresses.insert(address);
  }
  return addresses;
}

void replace_constants(Graph& graph, const std::map<const void*, Tensor>& equals) {
  for (detail::ValueData& value : GraphAccess::owner(graph)->values) {
    const Tensor& old = value.facts->constant;
    const auto found = equals.find(address_of(old));
    if (found == equals.end() || found->second.dtype() != old.dtype() || found->second.size() != old.size()) continue;
    value.facts =
        std::make_shared<detail::Facts>(detail::Facts{value.facts->type, found->second.reshaped(old.shape())});
  }
}

void prefetch(const Graph& graph) {
  const GraphData& data = *GraphAccess::owner(graph);
  // A shared object's count of references lies just before it.
  const auto fetch = [](const auto& part) {
    __builtin_prefetch(reinterpret_cast<const char*>(part.get()) - 8);
    __builtin_prefetch(reinterpret_cast<const char*>(part.get() + 1) - 1);
  };
  for (const detail::ValueData& value : data.values) fetch(value.name), fetch(value.facts);
  for (const detail::NodeData& node : data.nodes) fetch(node.name), fetch(node.attributes);
  for (const detail::ValueData& value : data.values) {
    if (value.facts->type.shape) __builtin_prefetch(value.facts->type.shape->data());
    __builtin_prefetch(value.facts->constant.shape().data());
    __builtin_prefetch(value.name->text.data());
  }
  for (const detail::NodeData& node : data.nodes) __builtin_prefetch(node.name->data());
}

size_t described_bytes(const Graph& graph) { return GraphAccess::owner(graph)->charge.bytes(); }

size_t described_bytes(std::string_view attribute, const Attributes::Setting& setting) {
  const auto contents = []<class Kind>(const Kind& value) -> size_t {
    if constexpr (requires { value.size(); }) return value.size() * sizeof(typename Kind::value_type);
    return 0;
  };
  return sizeof(Attributes::Entry) + attribute.size() + std::visit(contents, setting);
}

}  // namespace ingot
