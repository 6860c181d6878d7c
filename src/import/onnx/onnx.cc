// The main graph of an ONNX model: its inputs, the check of its operators, and its outputs.
#include "import/onnx/onnx.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "import/common/importing.h"
#include "import/onnx/rules.h"

namespace ingot {
namespace onnx {
namespace {

constexpr int64_t kNewestOpset = 29;

/// Looks into subgraphs, and into the functions that are called.
void check_operators(const ModelState& state, std::vector<const NodeProto*> nodes) {
  UnsupportedLayers unsupported;
  std::set<const GraphProto*> seen;
  const auto look_into = [&](const GraphProto* graph) {
    if (!graph || !seen.insert(graph).second) return;
    for (const NodeProto& node : graph->nodes) nodes.push_back(&node);
  };
  for (size_t next = 0; next < nodes.size();) {
    const NodeProto& node = *nodes[next++];
    for (const AttributeProto& attribute : node.attributes) look_into(attribute.graph.get());
    if (const FunctionProto* function = state.function_for(node)) {
      look_into(&function->body);
    } else if (!find_rule(node)) {
      unsupported.add(qualified_op(node), node.name);
    }
  }
  unsupported.report();
}

const ElementType& port_type(const PortProto& port) {
  INGOT_CHECK(port.container.empty(), unsupported, "it is {}, and only tensors are supported", port.container);
  const ElementType& type = element_type(port.element_type);
  INGOT_CHECK(!type.is_packed(), unsupported, "the element type {} is supported only inside a model", type.name);
  return type;
}

std::optional<Shape> settled_shape(const std::optional<Shape>& declared, std::optional<Shape> given) {
  if (!declared || !given) return declared ? declared : given;
  INGOT_CHECK(fits(*given, *declared), invalid_argument, "shape {} does not fit the model's {}", to_string(*given),
              to_string(*declared));
  std::transform(given->begin(), given->end(), declared->begin(), given->begin(),
                 [](int64_t a, int64_t b) { return a == kFree ? b : a; });
  return given;
}

/// An input that has an initializer is a weight.
void add_inputs(Scope& scope, const GraphProto& proto, const ImportOptions& options) {
  std::set<std::string_view> weights;
  for (const StoredTensor& tensor : proto.initializers) weights.insert(name_of(tensor));
  std::vector<const PortProto*> ports;
  std::vector<std::string> names;
  for (const PortProto& port : proto.inputs) {
    if (weights.contains(port.name)) continue;
    ports.push_back(&port);
    names.emplace_back(port.name);
  }
  const std::vector<std::optional<Shape>> shapes = given_shapes(options, names);
  Graph graph = scope.graph();
  for (size_t i = 0; i < ports.size(); ++i) {
    const auto [type, shape] = with_context(fmt::format("input '{}'", names[i]), [&] {
      return std::pair(&port_type(*ports[i]), settled_shape(ports[i]->shape, shapes[i]));
    });
    const Value input = add_input(graph, names[i], {type->dtype.value(), shape});
    graph.begin_layer(names[i]);
    scope.define(ports[i]->name, {as_type(input, type->working_dtype()), type});
  }
}

void add_output(const Scope& scope, const PortProto& port) {
  Graph graph = scope.graph();
  const std::string name(port.name);
  const Item& item = scope.find(port.name);
  const ElementType* type = port.element_type != 0 || !port.container.empty() ? &port_type(port) : item.type;
  INGOT_CHECK(item.value, unsupported, "only tensors are supported");
  Value value = graph.value(name);
  if (type && type->is_short_float() && value.dtype() == DType::float32) {
    graph.begin_layer(name);
    value = cast(item.value, type->dtype.value());
    take_name(value, name);
  }
  graph.output(value);
}

}  // namespace
}  // namespace onnx

Graph parse_onnx(std::string_view bytes, const ImportOptions& options, const std::string& path) {
  const onnx::ModelProto model = onnx::parse_model(bytes);
  if (const auto standard = model.opsets.find("");
      standard != model.opsets.end() && standard->second > onnx::kNewestOpset) {
    log_message(LogLevel::warning, fmt::format("the model has ONNX opset {}, and is read by the rules of opset {}",
                                               standard->second, onnx::kNewestOpset));
  }
  onnx::ModelState state(model, path);
  const onnx::Names wanted(options.outputs.begin(), options.outputs.end());
  const std::vector<const onnx::NodeProto*> nodes = onnx::nodes_in_order(model.graph, wanted);
  onnx::check_operators(state, nodes);

  Graph graph;
  onnx::Scope scope(state, graph);
  onnx::add_inputs(scope, model.graph, options);
  scope.add_initializers(model.graph);
  for (const onnx::NodeProto* node : nodes) scope.add_node(*node);
  INGOT_CHECK(!model.graph.outputs.empty() || !wanted.empty(), invalid_model, "the model has no outputs");
  for (const onnx::PortProto& port : model.graph.outputs) {
    if (!wanted.empty() && std::find(wanted.begin(), wanted.end(), port.name) == wanted.end()) continue;
    with_context(fmt::format("output '{}'", port.name), [&] { onnx::add_output(scope, port); });
  }
  graph.begin_layer("");
  return graph;
}

Graph import_onnx(const std::string& path, const ImportOptions& options) {
  const Bytes bytes = read_file(path);
  return with_context(path, [&] { return parse_onnx(bytes.text(), options, path); });
}

}  // namespace ingot
