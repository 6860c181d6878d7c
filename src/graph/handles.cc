// Value and Node: views into a graph's storage.
#include "base/error.h"
#include "base/shape.h"
#include "graph/data.h"
#include "graph/graph.h"

namespace ingot {

using detail::GraphAccess;

void GraphAccess::refuse_empty(const char* handle) { fail(ErrorCode::invalid_argument, "the {} is empty", handle); }

const std::string& Value::name() const { return GraphAccess::data(*this).name->text; }
DType Value::dtype() const { return type_of(*this).dtype; }
bool Value::has_shape() const { return type_of(*this).shape.has_value(); }
const Tensor& Value::constant() const { return GraphAccess::data(*this).facts->constant; }
Node Value::producer() const { return GraphAccess::handle<Node>(graph_, GraphAccess::data(*this).producer); }

const Value& Value::rename(const std::string& name) const {
  GraphAccess::data(*this);
  graph_->check_name(index_, name);
  take_name(*this, name);
  return *this;
}

const Shape& Value::shape() const {
  INGOT_CHECK(has_shape(), unsupported, "the rank of '{}' is not known before the network runs", name());
  return *type_of(*this).shape;
}

Graph Value::graph() const {
  GraphAccess::data(*this);
  return GraphAccess::graph(graph_);
}

const std::string& Node::name() const { return *GraphAccess::data(*this).name; }
const std::string& Node::op() const { return definition(*this).name; }
const Attributes& Node::attributes() const { return *GraphAccess::data(*this).attributes; }
std::vector<Value> Node::inputs() const {
  const detail::NodeData& node = GraphAccess::data(*this);
  return GraphAccess::handles<Value>(graph_, graph_->inputs_of(node));
}

std::vector<Value> Node::outputs() const {
  std::vector<Value> outputs(GraphAccess::data(*this).output_count);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = output(i);
  return outputs;
}

Value Node::input(size_t position) const {
  const detail::NodeData& node = GraphAccess::data(*this);
  const std::span<const int> inputs = graph_->inputs_of(node);
  return GraphAccess::handle<Value>(graph_, position < inputs.size() ? inputs[position] : -1);
}

Value Node::output(size_t position) const {
  const detail::NodeData& node = GraphAccess::data(*this);
  INGOT_CHECK(position < static_cast<size_t>(node.output_count), invalid_argument, "{} has no output {}",
              describe(*this), position);
  return GraphAccess::handle<Value>(graph_, node.first_output + static_cast<int>(position));
}

bool has_static_shape(const Value& value) { return value.has_shape() && is_static(value.shape()); }
bool has_given_name(const Value& value) { return GraphAccess::data(value).name_given; }
void take_name(const Value& value, const std::string& name) {
  GraphAccess::owner(value)->give_name(index_of(value), std::make_shared<detail::Name>(name));
}

void take_name(const Value& value, const Value& model) {
  GraphAccess::owner(value)->give_name(index_of(value), GraphAccess::data(model).name);
}

Value namesake(const Graph& graph, const Value& model) {
  const auto& data = GraphAccess::owner(graph);
  return GraphAccess::handle<Value>(data, data->names.find(*GraphAccess::data(model).name));
}

OpQuery query_of(const Attributes& attributes, const std::vector<Value>& inputs) {
  std::vector<int> indices(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) indices[i] = index_of(inputs[i]);
  return GraphAccess::owner(inputs.at(0).graph())->query(attributes, indices);
}

OpQuery query_of(const Node& node) { return GraphAccess::owner(node)->query(node.attributes(), input_indices(node)); }

Value add_op(Op op, const std::vector<Value>& inputs, const Attributes& attributes) {
  INGOT_CHECK(!inputs.empty() && inputs[0], invalid_argument, "{}: input 0 is missing", definition(op).name);
  return add_node(inputs[0].graph(), op, inputs, attributes).at(0);
}

Value reshape_to(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (x.constant()) return x.graph().constant(x.constant().reshaped(shape));
  if (const Node before = x.producer(); before && op_of(before) == Op::Reshape)
    return reshape_to(before.input(0), shape);
  return add_op(Op::Reshape, {x, ints_like(x, shape)}, {{attr::allow_zero, 1}});
}

Value ints_like(const Value& beside, const Ints& values) { return beside.graph().constant(ints_tensor(values)); }

Value scalar_like(const Value& beside, double value) {
  return beside.graph().constant(Tensor::scalar(value).cast(beside.dtype()));
}

}  // namespace ingot
