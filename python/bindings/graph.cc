#include "bindings.h"

namespace ingot::python {
namespace {

using Settings = std::map<std::string, Attributes::Setting>;

/// In Python a free size is `None`, and -1 is accepted too.
using OpenShape = std::vector<std::optional<int64_t>>;

Shape closed(const OpenShape& sizes) {
  Shape shape;
  for (const auto& size : sizes) shape.push_back(size.value_or(kFree));
  return shape;
}

template <class Handle>
std::optional<Handle> unless_empty(const Handle& handle) {
  return handle ? std::optional(handle) : std::nullopt;
}

std::vector<Value> add_node(Graph& graph, std::string_view op, const std::vector<std::optional<Value>>& inputs,
                            const nb::kwargs& settings) {
  std::vector<Value> values;
  for (const auto& input : inputs) values.push_back(input.value_or(Value()));
  Attributes attributes;
  for (const auto& [key, given] : settings) {
    const auto name = nb::cast<std::string>(key);
    Attributes::Setting setting;
    if (PyBool_Check(given.ptr())) {
      setting = int64_t{nb::cast<bool>(given)};
    } else if (!nb::try_cast(given, setting)) {
      throw Error(ErrorCode::invalid_argument,
                  "attribute '" + name + "' must be a number, a list of numbers, text or a graph");
    }
    attributes.set(name, std::move(setting));
  }
  return graph.add(op, values, attributes);
}

Graph import_file(const Path& path, const std::optional<Path>& weights, const std::map<std::string, OpenShape>& shapes,
                  const std::vector<std::string>& planar_inputs, const std::vector<std::string>& outputs,
                  const std::vector<std::string>& inputs) {
  ImportOptions options{
      .weights = weights.value_or(Path()).text, .planar_inputs = planar_inputs, .outputs = outputs, .inputs = inputs};
  for (const auto& [name, shape] : shapes) options.shapes[name] = closed(shape);
  return import_model(path.text, options);
}

void bind_handles(nb::class_<Value>& value, nb::class_<Node>& node) {
  value.def_prop_ro("name", &Value::name)
      .def_prop_ro("dtype", [](const Value& self) { return to_string(self.dtype()); })
      .def_prop_ro(
          "shape", [](const Value& self) { return self.has_shape() ? std::optional(self.shape()) : std::nullopt; },
          "A free size is -1. None if even the rank is unknown.")
      .def_prop_ro(
          "constant", [](const Value& self) { return unless_empty(self.constant().clone()); },
          "A copy of the elements, if they are known before the network runs.")
      .def_prop_ro("producer", [](const Value& self) { return unless_empty(self.producer()); })
      .def_prop_ro("graph", &Value::graph)
      .def(
          "rename", [](const Value& self, const std::string& name) { return Value(self.rename(name)); }, "name"_a)
      .def("__repr__", [](const Value& self) {
        return "<Value '" + self.name() + "': " + std::string(to_string(self.dtype())) +
               (self.has_shape() ? to_string(self.shape()) : "") + ">";
      });

  node.def_prop_ro("name", &Node::name)
      .def_prop_ro("op", &Node::op)
      .def_prop_ro("attributes",
                   [](const Node& self) {
                     return Settings(self.attributes().entries().begin(), self.attributes().entries().end());
                   })
      .def_prop_ro("inputs",
                   [](const Node& self) {
                     std::vector<std::optional<Value>> inputs;
                     for (const Value& input : self.inputs()) inputs.push_back(unless_empty(input));
                     return inputs;
                   })
      .def_prop_ro("outputs", &Node::outputs)
      .def("__repr__", [](const Node& self) { return "<Node '" + self.name() + "': " + self.op() + ">"; });
}

}  // namespace

void bind_graph(nb::module_& module) {
  nb::class_<Graph> graph(module, "Graph", "A network. Every call checks types and shapes.");
  nb::class_<Value> value(module, "Value", "A tensor in a graph: an input, a constant or the result of a node.");
  nb::class_<Node> node(module, "Node", "One use of an operator.");
  bind_handles(value, node);

  graph.def(nb::init<>())
      .def(
          "input",
          [](Graph& self, const std::string& name, const OpenShape& shape, nb::handle dtype) {
            return self.input(name, closed(shape), parse_dtype(dtype));
          },
          "name"_a, "shape"_a, "dtype"_a = "float32", "A tensor that the caller supplies. A free size is None or -1.")
      .def(
          "constant", [](Graph& self, const Tensor& array) { return self.constant(array.clone()); }, "array"_a,
          "Weights, which are copied.")
      .def("output", nb::overload_cast<const std::string&, const Value&>(&Graph::output), "name"_a, "value"_a)
      .def("clear_outputs", &Graph::clear_outputs)
      .def("add", &add_node, "op"_a, "inputs"_a, "attributes"_a, "Adds any operator by name, and returns its results.")
      .def("begin_layer", &Graph::begin_layer, "name"_a, "Names the nodes that are added from now on.")
      .def_prop_ro("inputs", &Graph::inputs)
      .def_prop_ro("outputs", &Graph::outputs)
      .def_prop_ro("nodes", &Graph::nodes)
      .def("__contains__", &Graph::contains, "tensor_name"_a)
      .def("__getitem__", &Graph::value, "tensor_name"_a)
      .def_prop_ro(
          "metadata", [](const Graph& self) { return metadata_dict(self.metadata()); }, "A copy.")
      .def("set_metadata", &Graph::set_metadata, "key"_a, "text"_a, "Empty text removes the entry.")
      .def("clone", &Graph::clone)
      .def("__str__", &Graph::to_string);

  module.def("import_model", &import_file, "path"_a, nb::kw_only(), "weights"_a = nb::none(), "shapes"_a = nb::dict(),
             "planar_inputs"_a = nb::tuple(), "outputs"_a = nb::tuple(), "inputs"_a = nb::tuple(), Unlocked(),
             "Reads an .onnx, .pt2, .xml, .tflite, .prototxt or .uff file.");
  module.def(
      "_import_onnx",
      [](const nb::bytes& data, const std::vector<std::string>& inputs) {
        return unlocked([&, bytes = span_of(data)] { return import_onnx_bytes(bytes, {.inputs = inputs}); });
      },
      "data"_a, "inputs"_a);
  module.def(
      "_import_torch",
      [](const std::string& json, const nb::dict& weights) {
        return unlocked([&, tensors = tensors_of(weights)] { return import_torch_program(json, tensors); });
      },
      "json"_a, "weights"_a);
  module.def("_is_torch_operator_supported", &is_torch_operator_supported, "target"_a);
}

}  // namespace ingot::python
