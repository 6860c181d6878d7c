#include "import/onnx/model.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "import/common/wire.h"
#include "ingot/library.h"

namespace ingot::onnx {
namespace {

GraphProto parse_graph(std::string_view message, int depth);

/// The last string or message with that number.
std::string_view field_bytes(std::string_view message, uint32_t number) {
  std::string_view bytes;
  for_each_field(message, [&](const WireField& field) {
    if (field.number() == number) bytes = field.bytes();
  });
  return bytes;
}

std::string_view plain_domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

void parse_opset(std::string_view message, Opsets& opsets) {
  int64_t& version = opsets[plain_domain(field_bytes(message, 1))];
  for_each_field(message, [&](const WireField& field) {
    if (field.number() == 2) version = field.integer();
  });
}

AttributeProto parse_attribute(std::string_view message, int depth) {
  using Kind = AttributeProto::Kind;
  constexpr int64_t kSparseTensor = 11;
  AttributeProto attribute;
  int64_t type = 0;
  for_each_field(message, [&](const WireField& field) {
    const uint32_t number = field.number();
    if (number == 1) attribute.name = field.bytes();
    if (number == 2 || number == 7) field.append_to(attribute.reals);
    if (number == 3 || number == 8) field.append_to(attribute.integers);
    if (number == 4 || number == 9) attribute.texts.push_back(field.bytes());
    if (number == 5 || number == 22) attribute.tensor = {field.bytes(), number == 22};
    if (number == 6) attribute.graph = std::make_shared<GraphProto>(parse_graph(field.bytes(), depth + 1));
    if (number == 20) type = field.integer();
    if (number == 21) attribute.reference = field.bytes();
    // The oldest files state no type. Fields 2 to 9 are in the order of the kinds.
    if (number >= 2 && number <= 9 && type == 0) type = number - 1;
  });
  attribute.kind = type == kSparseTensor                               ? Kind::tensor
                   : type >= 0 && type < static_cast<int>(Kind::other) ? static_cast<Kind>(type)
                                                                       : Kind::other;
  // Writers may leave out a value that is protobuf's default.
  if (attribute.kind == Kind::real) attribute.reals.resize(1);
  if (attribute.kind == Kind::integer) attribute.integers.resize(1);
  if (attribute.kind == Kind::text) attribute.texts.resize(1);
  if (attribute.kind == Kind::graph && !attribute.graph) attribute.graph = std::make_shared<GraphProto>();
  return attribute;
}

NodeProto parse_node(std::string_view message, int depth) {
  NodeProto node;
  for_each_field(message, [&](const WireField& field) {
    const uint32_t number = field.number();
    if (number == 1) node.inputs.push_back(field.bytes());
    if (number == 2) node.outputs.push_back(field.bytes());
    if (number == 3) node.name = field.bytes();
    if (number == 4) node.op = field.bytes();
    if (number == 5) node.attributes.push_back(parse_attribute(field.bytes(), depth));
    if (number == 7) node.domain = plain_domain(field.bytes());
    if (number == 8) node.overload = field.bytes();
  });
  for (const std::string_view output : node.outputs) {
    if (node.name.empty()) node.name = output;
  }
  std::remove_copy(node.inputs.begin(), node.inputs.end(), std::back_inserter(node.reads), "");
  for (const AttributeProto& attribute : node.attributes) {
    if (!attribute.graph) continue;
    node.reads.insert(node.reads.end(), attribute.graph->outer_names.begin(), attribute.graph->outer_names.end());
  }
  return node;
}

Shape parse_shape(std::string_view message, Names& names) {
  Shape shape;
  for_each_field(message, [&](const WireField& axis) {
    if (axis.number() != 1) return;
    shape.push_back(kFree);
    names.push_back(field_bytes(axis.bytes(), 2));
    for_each_field(axis.bytes(), [&](const WireField& field) {
      if (field.number() == 1) shape.back() = std::max(field.integer(), kFree);
    });
  });
  return shape;
}

PortProto parse_port(std::string_view message) {
  PortProto port{.name = field_bytes(message, 1)};
  for_each_field(field_bytes(message, 2), [&](const WireField& type) {
    if (type.number() == 4) port.container = "a sequence";
    if (type.number() == 5) port.container = "a map";
    if (type.number() == 8) port.container = "a sparse tensor";
    if (type.number() == 9) port.container = "an optional";
    if (type.number() != 1) return;
    for_each_field(type.bytes(), [&](const WireField& field) {
      if (field.number() == 1) port.element_type = field.integer();
      if (field.number() == 2) port.shape = parse_shape(field.bytes(), port.size_names);
    });
  });
  return port;
}

Names find_outer_names(const GraphProto& graph) {
  std::unordered_set<std::string_view> known;
  for (const PortProto& input : graph.inputs) known.insert(input.name);
  for (const StoredTensor& tensor : graph.initializers) known.insert(name_of(tensor));
  for (const NodeProto& node : graph.nodes) known.insert(node.outputs.begin(), node.outputs.end());
  Names outer;
  const auto read = [&](const Names& names) {
    std::copy_if(names.begin(), names.end(), std::back_inserter(outer),
                 [&](std::string_view name) { return known.insert(name).second; });
  };
  for (const NodeProto& node : graph.nodes) read(node.reads);
  read(names_of(graph.outputs));
  return outer;
}

GraphProto parse_graph(std::string_view message, int depth) {
  const Limits limit = limits();
  INGOT_CHECK(depth <= limit.nesting, limit_exceeded, "subgraphs are nested past the limit of {}", limit.nesting);
  GraphProto graph;
  for_each_field(message, [&](const WireField& field) {
    const uint32_t number = field.number();
    if (number == 1) graph.nodes.push_back(parse_node(field.bytes(), depth));
    if (number == 5 || number == 15) graph.initializers.push_back({field.bytes(), number == 15});
    if (number == 11) graph.inputs.push_back(parse_port(field.bytes()));
    if (number == 12) graph.outputs.push_back(parse_port(field.bytes()));
    INGOT_CHECK(std::ssize(graph.nodes) <= limit.nodes, limit_exceeded, "the graph is past the limit of {} nodes",
                limit.nodes);
  });
  if (depth > 0) graph.outer_names = find_outer_names(graph);
  return graph;
}

FunctionProto parse_function(std::string_view message) {
  FunctionProto function;
  for_each_field(message, [&](const WireField& field) {
    const uint32_t number = field.number();
    if (number == 1) function.name = field.bytes();
    if (number == 4) function.body.inputs.push_back({field.bytes()});
    if (number == 5) function.body.outputs.push_back({field.bytes()});
    if (number == 7) function.body.nodes.push_back(parse_node(field.bytes(), 0));
    if (number == 9) parse_opset(field.bytes(), function.opsets);
    if (number == 10) function.domain = plain_domain(field.bytes());
    if (number == 11) function.defaults.push_back(parse_attribute(field.bytes(), 0));
    if (number == 13) function.overload = field.bytes();
  });
  return function;
}

}  // namespace

ModelProto parse_model(std::string_view bytes) {
  ModelProto model;
  bool has_graph = false;
  for_each_field(bytes, [&](const WireField& field) {
    const uint32_t number = field.number();
    if (number == 2) model.producer = field.bytes();
    if (number == 1) model.ir_version = field.integer();
    if (number == 4) model.domain = field.bytes();
    if (number == 5) model.version = field.integer();
    if (number == 6) model.description = field.bytes();
    if (number == 7) {
      model.graph = parse_graph(field.bytes(), 0);
      model.graph_name = field_bytes(field.bytes(), 2);
      model.graph_description = field_bytes(field.bytes(), 10);
    }
    if (number == 14) model.metadata.emplace_back(field_bytes(field.bytes(), 1), field_bytes(field.bytes(), 2));
    if (number == 8) parse_opset(field.bytes(), model.opsets);
    if (number == 25) model.functions.push_back(parse_function(field.bytes()));
    has_graph = has_graph || number == 7;
  });
  INGOT_CHECK(has_graph, invalid_model, "cut short, or not an ONNX model: it has no graph");
  INGOT_CHECK(!model.opsets.empty(), invalid_model, "cut short, or not an ONNX model: it names no opset");
  return model;
}

std::string_view name_of(const StoredTensor& tensor) {
  return field_bytes(tensor.sparse ? field_bytes(tensor.message, 1) : tensor.message, 8);
}

Names names_of(const CountedVector<PortProto>& ports) {
  Names names;
  for (const PortProto& port : ports) names.push_back(port.name);
  return names;
}

std::vector<const NodeProto*> nodes_in_order(const GraphProto& graph, const Names& wanted) {
  std::unordered_map<std::string_view, size_t> producers;
  std::set<size_t> roots;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view output : graph.nodes[i].outputs) producers.emplace(output, i);
    if (wanted.empty()) roots.insert(roots.end(), i);
  }
  for (const std::string_view name : wanted) {
    if (producers.contains(name)) roots.insert(producers[name]);
  }

  // Depth first, on a stack of our own: a chain of nodes can be longer than the call stack is deep.
  enum class State : uint8_t { unseen, open, done };
  std::vector<State> states(graph.nodes.size());
  std::vector<const NodeProto*> order;
  std::vector<std::pair<size_t, size_t>> stack;
  const auto visit = [&](size_t index) {
    INGOT_CHECK(states[index] != State::open, invalid_model, "'{}' depends on its own result", graph.nodes[index].name);
    if (states[index] == State::done) return;
    states[index] = State::open;
    stack.emplace_back(index, 0);
  };
  for (const size_t root : roots) {
    for (visit(root); !stack.empty();) {
      const auto [index, next] = stack.back();
      const NodeProto& node = graph.nodes[index];
      if (next == node.reads.size()) {
        states[index] = State::done;
        order.push_back(&node);
        stack.pop_back();
        continue;
      }
      ++stack.back().second;
      if (const auto found = producers.find(node.reads[next]); found != producers.end()) visit(found->second);
    }
  }
  return order;
}

}  // namespace ingot::onnx
