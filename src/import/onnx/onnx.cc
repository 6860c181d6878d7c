// The main graph of an ONNX model: its inputs, the check of its operators, and its outputs.
#include "import/onnx/onnx.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "import/common/importing.h"
#include "import/onnx/header.h"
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
  return element_type(port.element_type);
}

/// An input that has an initializer is a weight, unless the caller says that it will be given. Returns those that will.
std::set<std::string_view> add_inputs(Scope& scope, const GraphProto& proto, const ImportOptions& options) {
  std::set<std::string_view> weights;
  for (const StoredTensor& tensor : proto.initializers) weights.insert(name_of(tensor));
  std::vector<const PortProto*> ports;
  std::vector<std::string> names;
  for (const PortProto& port : proto.inputs) {
    if (weights.contains(port.name) && std::ranges::count(options.inputs, port.name) == 0) continue;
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
  std::set<std::string_view> given;
  for (const PortProto* port : ports) given.insert(port->name);
  return given;
}

void add_output(const Scope& scope, const PortProto& port) {
  Graph graph = scope.graph();
  const std::string name(port.name);
  const Item& item = scope.find(port.name);
  const ElementType* type =
      !item.keys && (port.element_type != 0 || !port.container.empty()) ? &port_type(port) : item.type;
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

namespace {

/// With a `path`, which locates external data, the bytes are from `read_file` and are used up.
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
  scope.add_initializers(model.graph, onnx::add_inputs(scope, model.graph, options));
  for (const onnx::NodeProto* node : nodes) scope.add_node(*node);
  INGOT_CHECK(!model.graph.outputs.empty() || !wanted.empty(), invalid_model, "the model has no outputs");
  for (const onnx::PortProto& port : model.graph.outputs) {
    if (!wanted.empty() && std::find(wanted.begin(), wanted.end(), port.name) == wanted.end()) continue;
    with_context(fmt::format("output '{}'", port.name), [&] { onnx::add_output(scope, port); });
  }
  graph.begin_layer("");
  for (const auto& [key, text] : model.metadata) graph.set_metadata(std::string(key), std::string(text));
  graph.set_metadata("ingot.onnx", onnx::describe_header(model, scope));
  return graph;
}

}  // namespace

Graph import_onnx_bytes(std::span<const std::byte> bytes, const ImportOptions& options) {
  return parse_onnx(Bytes{bytes, nullptr}.text(), options, "");
}

Graph import_onnx(const std::string& path, const ImportOptions& options) {
  const Bytes bytes = read_file(path);
  return with_context(path, [&] { return parse_onnx(bytes.text(), options, path); });
}

}  // namespace ingot
