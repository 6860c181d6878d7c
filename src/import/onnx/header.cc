#include "import/onnx/header.h"

#include <nlohmann/json.hpp>

namespace ingot::onnx {
namespace {

nlohmann::json declared_sizes(const PortProto& port) {
  auto sizes = nlohmann::json::array();
  const Shape shape = port.shape.value_or(Shape());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    sizes.push_back(shape[axis] != kFree            ? nlohmann::json(shape[axis])
                    : port.size_names[axis].empty() ? nlohmann::json()
                                                    : nlohmann::json(port.size_names[axis]));
  }
  return sizes;
}

}  // namespace

std::string describe_header(const ModelProto& model, const Scope& scope) {
  constexpr int64_t kFirstWithDefaults = 4;  // Before it, every initializer had to be an input too.
  nlohmann::json header = {{"producer_name", model.producer},  {"domain", model.domain},
                           {"description", model.description}, {"version", model.version},
                           {"graph_name", model.graph_name},   {"graph_description", model.graph_description}};
  std::set<std::string_view> weights;
  for (const StoredTensor& tensor : model.graph.initializers) weights.insert(name_of(tensor));
  for (const PortProto& port : model.graph.inputs) {
    const bool has_default = weights.contains(port.name);
    if (has_default && model.ir_version < kFirstWithDefaults) continue;
    header["shapes"][std::string(port.name)] = declared_sizes(port);
    if (const Value value = scope.find(port.name).value; has_default && value)
      header["defaults"][std::string(port.name)] = to_string(value.dtype());
  }
  for (const PortProto& port : model.graph.outputs) {
    const std::string name(port.name);
    if (port.shape) header["shapes"][name] = declared_sizes(port);
    if (scope.defines(port.name) && scope.find(port.name).keys) header["keys"][name] = *scope.find(port.name).keys;
  }
  return header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace ingot::onnx
