// The library only quotes the strings. Its arrays and objects allocate in their destructors, which would end the
// process if memory ran out there.
#include "import/onnx/header.h"

#include <map>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

namespace ingot::onnx {
namespace {

/// The values are JSON.
using Members = std::map<std::string_view, std::string>;

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string json_array(const auto& values) { return fmt::format("[{}]", fmt::join(values, ",")); }

std::string json_object(const Members& members) {
  std::vector<std::string> texts;
  for (const auto& [name, value] : members) texts.push_back(json_string(name) + ':' + value);
  return fmt::format("{{{}}}", fmt::join(texts, ","));
}

std::string declared_sizes(const PortProto& port) {
  std::vector<std::string> sizes;
  const Shape shape = port.shape.value_or(Shape());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    sizes.push_back(shape[axis] != kFree            ? std::to_string(shape[axis])
                    : port.size_names[axis].empty() ? "null"
                                                    : json_string(port.size_names[axis]));
  }
  return json_array(sizes);
}

}  // namespace

std::string describe_header(const ModelProto& model, const Scope& scope) {
  constexpr int64_t kFirstWithDefaults = 4;  // Before it, every initializer had to be an input too.
  Members header = {
      {"producer_name", json_string(model.producer)},  {"domain", json_string(model.domain)},
      {"description", json_string(model.description)}, {"version", std::to_string(model.version)},
      {"graph_name", json_string(model.graph_name)},   {"graph_description", json_string(model.graph_description)}};
  std::map<std::string_view, Members> by_port;
  std::set<std::string_view> weights;
  for (const StoredTensor& tensor : model.graph.initializers) weights.insert(name_of(tensor));
  for (const PortProto& port : model.graph.inputs) {
    const bool has_default = weights.contains(port.name);
    if (has_default && model.ir_version < kFirstWithDefaults) continue;
    by_port["shapes"][port.name] = declared_sizes(port);
    if (const Value value = scope.find(port.name).value; has_default && value)
      by_port["defaults"][port.name] = json_string(to_string(value.dtype()));
  }
  for (const PortProto& port : model.graph.outputs) {
    if (port.shape) by_port["shapes"][port.name] = declared_sizes(port);
    if (scope.defines(port.name) && scope.find(port.name).keys)
      by_port["keys"][port.name] = json_array(*scope.find(port.name).keys);
  }
  for (const auto& [name, members] : by_port) header[name] = json_object(members);
  return json_object(header);
}

}  // namespace ingot::onnx
