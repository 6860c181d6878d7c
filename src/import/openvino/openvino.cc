#include "import/openvino/openvino.h"

#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "base/text_file.h"
#include "import/common/importing.h"
#include "import/openvino/layer.h"
#include "ingot/library.h"

namespace ingot {
namespace openvino {
namespace {

const Converter* find_converter(std::string_view type) {
  static const auto table = [] {
    std::map<std::string_view, Converter> all;
    for (const Converters& family : {arithmetic_layers(), network_layers(), shape_layers()}) {
      for (const Converter& converter : family) all.emplace(converter.op, converter);
    }
    return all;
  }();
  const auto found = table.find(type);
  return found == table.end() ? nullptr : &found->second;
}

/// "?" and ranges such as "1..8" are free sizes, and "..." is any number of axes.
std::optional<Shape> declared_shape(const Element& layer) {
  const std::string_view text = layer.child("data")["shape"];
  if (text == "...") return std::nullopt;
  Shape shape;
  for (const std::string_view size : list_entries(text))
    shape.push_back(std::max(parse_integer(size).value_or(kFree), kFree));
  return shape;
}

Tensor read_constant(const Element& layer, std::string_view weights) {
  const Element& data = layer.child("data");
  const Shape shape = declared_shape(layer).value_or(Shape{kFree});
  const DType dtype = stored_type(data["element_type"]);
  INGOT_CHECK(is_static(shape), invalid_model, "its shape is not fixed");
  check_shape(shape, dtype);
  const bool in_nibbles = data["element_type"] == "i4" || data["element_type"] == "u4";
  const int64_t size =
      in_nibbles ? ceil_div(element_count(shape), 2) : element_count(shape) * static_cast<int64_t>(size_of(dtype));
  const int64_t offset = parse_integer(data["offset"]).value_or(-1);
  INGOT_CHECK(
      offset >= 0 && offset <= std::ssize(weights) - size, invalid_model,
      "the .bin file is missing, cut short or another model's: it has {} bytes, and this needs {} from offset {}",
      weights.size(), size, offset);
  const auto bytes = std::as_bytes(std::span(weights.substr(offset, size)));
  if (!in_nibbles)
    return Tensor::copy_of(dtype == DType::boolean ? DType::uint8 : dtype, shape, bytes).cast(working_type(dtype));
  Tensor tensor(dtype, shape);
  const int sign = dtype == DType::int8 ? 8 : 0;
  for (int64_t i = 0; i < tensor.size(); ++i)
    static_cast<uint8_t*>(tensor.data())[i] =
        static_cast<uint8_t>(((static_cast<int>(bytes[i / 2]) >> (i % 2 * 4) & 15) ^ sign) - sign);
  return tensor;
}

/// The tensor's names, or else the layer's.
std::vector<std::string> port_names(const Element& layer, const Element& port) {
  std::vector<std::string> names;
  for (const std::string_view entry : list_entries(port["names"])) {
    std::string& name = names.emplace_back(entry);
    for (size_t at = 0; (at = name.find("\\,", at)) != std::string::npos; ++at) name.erase(at, 1);
  }
  if (names.empty())
    names.push_back(fmt::format("{}{}", layer["name"],
                                layer.child("output").children.size() > 1 ? fmt::format(":{}", port["id"]) : ""));
  return names;
}

class NetReader {
 public:
  NetReader(const Element& net, std::string_view weights, const ImportOptions& options)
      : net_(net), weights_(weights), options_(options) {
    INGOT_CHECK(net.tag == "net", invalid_model, "is not OpenVINO's IR: its root is <{}>", excerpt(net.tag));
    INGOT_CHECK(net["version"] == "10" || net["version"] == "11", unsupported,
                "IR version '{}' is unsupported; 10 and 11 are", excerpt(net["version"]));
    INGOT_CHECK(std::ssize(layers()) <= limits().nodes, limit_exceeded, "is past the limit of {} nodes",
                limits().nodes);
    for (const Element& edge : net.child("edges").children)
      sources_[{edge["to-layer"], edge["to-port"]}] = {edge["from-layer"], edge["from-port"]};
  }

  Graph read() {
    UnsupportedLayers unsupported;
    for (const Element& layer : layers()) {
      const std::string_view type = layer["type"];
      if (type != "Parameter" && type != "Const" && type != "Result" && !find_converter(type))
        unsupported.add(type, layer["name"]);
    }
    unsupported.report();
    add_inputs();
    // Writers list each layer after those that it reads.
    for (const Element& layer : layers())
      with_context([&] { return fmt::format("layer '{}' ({})", excerpt(layer["name"]), layer["type"]); },
                   [&] { add_layer(layer); });
    INGOT_CHECK(!graph_.outputs().empty(), invalid_model, "has no outputs");
    graph_.begin_layer("");
    for (const char* group : {"model_info", "framework"}) {
      for (const Element& entry : net_.child("rt_info").child(group).children)
        graph_.set_metadata(entry.tag == "info" ? std::string(entry["name"]) : entry.tag, std::string(entry["value"]));
    }
    return graph_;
  }

 private:
  /// A layer's id and a port's.
  using PortId = std::pair<std::string_view, std::string_view>;

  const CountedVector<Element>& layers() const { return net_.child("layers").children; }

  /// The one that the caller uses, or else the first.
  std::string chosen_name(const std::vector<std::string>& names) const {
    const auto used = std::ranges::find_if(names, [&](const std::string& name) {
      return std::ranges::count(options_.inputs, name) + std::ranges::count(options_.outputs, name) +
                 options_.shapes.count(name) >
             0;
    });
    return used == names.end() ? names[0] : *used;
  }

  void add_inputs() {
    std::vector<const Element*> inputs;
    std::vector<std::string> names;
    for (const Element& layer : layers()) {
      if (layer["type"] != "Parameter") continue;
      inputs.push_back(&layer);
      std::vector<std::string> known = port_names(layer, layer.child("output").child("port"));
      known.insert(std::ranges::count(known, layer["name"]) > 0 ? known.begin() : known.end(),
                   std::string(layer["name"]));
      names.push_back(chosen_name(known));
    }
    const auto given = given_shapes(options_, names);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const DType dtype = stored_type(inputs[i]->child("data")["element_type"]);
      const Value input = add_input(graph_, names[i], {dtype, settled_shape(declared_shape(*inputs[i]), given[i])});
      values_[{(*inputs[i])["id"], inputs[i]->child("output").child("port")["id"]}] =
          as_type(input, working_type(dtype));
    }
  }

  Values inputs_of(const Element& layer) {
    Values inputs;
    for (const Element& port : layer.child("input").children) {
      inputs.push_back(values_[sources_[{layer["id"], port["id"]}]]);
      INGOT_CHECK(inputs.back(), invalid_model, "no layer before it gives its input {}", inputs.size() - 1);
    }
    return inputs;
  }

  void add_layer(const Element& source) {
    const std::string_view type = source["type"];
    if (type == "Parameter") return;
    graph_.begin_layer(std::string(source["name"]));
    Layer layer(source, inputs_of(source));
    if (type == "Result") return add_output(source, layer.input());
    const Converter* converter = find_converter(type);
    const Values results = !converter        ? Values{graph_.constant(read_constant(source, weights_))}
                           : converter->many ? converter->many(layer)
                                             : Values{converter->one(layer)};
    if (converter) layer.expect_attributes_read();
    const auto& ports = source.child("output").children;
    INGOT_CHECK(ports.size() <= results.size(), invalid_model, "has {} outputs, but gives {}", ports.size(),
                results.size());
    for (size_t i = 0; i < ports.size(); ++i) {
      if (!results[i]) continue;
      const std::string_view precision = ports[i]["precision"];
      const Value value =
          precision.empty() || !converter ? results[i] : as_type(results[i], working_type(stored_type(precision)));
      values_[{source["id"], ports[i]["id"]}] = value;
      if (const std::string name = chosen_name(port_names(source, ports[i])); !graph_.contains(name))
        name_result(value, name);
    }
  }

  void add_output(const Element& result, const Value& value) {
    const std::string_view precision = result.child("input").child("port")["precision"];
    const Value typed = precision.empty() ? value : as_type(value, stored_type(precision));
    const std::vector<std::string_view> stated = list_entries(result["output_names"]);
    const std::string name = stated.empty() ? value.name() : chosen_name({stated.begin(), stated.end()});
    const bool is_named = graph_.contains(name) && typed == value;
    graph_.output(is_named ? graph_.value(name) : name_result(typed, name));
  }

  const Element& net_;
  std::string_view weights_;
  const ImportOptions& options_;
  std::map<PortId, PortId> sources_;
  std::map<PortId, Value> values_;
  Graph graph_;
};

}  // namespace
}  // namespace openvino

Graph parse_openvino(std::string_view xml, std::string_view weights, const ImportOptions& options) {
  MemoryCharge charge;
  const openvino::Element net = openvino::parse_xml(xml, charge);
  return openvino::NetReader(net, weights, options).read();
}

std::string openvino_weights_path(const std::string& path) {
  return std::filesystem::path(path).replace_extension(".bin");
}

Graph import_openvino(const std::string& path, const ImportOptions& options) {
  const Bytes xml = read_file(path);
  std::error_code absent;
  const Bytes weights =
      std::filesystem::exists(openvino_weights_path(path), absent) ? read_file(openvino_weights_path(path)) : Bytes();
  return with_context(path, [&] { return parse_openvino(xml.text(), weights.text(), options); });
}

}  // namespace ingot
