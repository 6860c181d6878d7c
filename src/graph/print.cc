// Graphs as text.
#include <fmt/core.h>

#include "base/text.h"
#include "graph/graph.h"

namespace ingot {
namespace {

struct SettingPrinter {
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{}", value); }
  std::string operator()(const std::string& value) const { return '"' + value + '"'; }
  std::string operator()(const Graph& graph) const { return "{\n" + graph.to_string() + "}"; }
  template <class T>
  std::string operator()(const std::vector<T>& values) const {
    std::vector<std::string> parts;
    parts.reserve(values.size());
    for (const T value : values) parts.push_back((*this)(value));
    return "[" + join(parts, ", ") + "]";
  }
};

std::string typed_name(const Value& value) { return value.name() + ": " + to_string(type_of(value)); }

}  // namespace

std::string describe(const Node& node) { return fmt::format("'{}' ({})", node.name(), node.op()); }

std::string to_string(const TensorType& type) {
  return std::string(to_string(type.dtype)) + (type.shape ? to_string(*type.shape) : "[...]");
}

std::string to_string(const Attributes& attributes) {
  std::vector<std::string> parts;
  for (const auto& [name, setting] : attributes.entries()) {
    parts.push_back(name + "=" + std::visit(SettingPrinter(), setting));
  }
  return join(parts, " ");
}

std::string Graph::to_string() const {
  std::string text;
  for (const Value& input : inputs()) text += fmt::format("input {}\n", typed_name(input));
  for (const Node& node : nodes()) {
    std::vector<std::string> results;
    std::vector<std::string> operands;
    for (const Value& output : node.outputs()) results.push_back(typed_name(output));
    for (const Value& input : node.inputs()) {
      const bool weights = input && input.constant() && !input.producer();
      operands.push_back(!input ? "-" : weights ? ingot::to_string(type_of(input)) : input.name());
    }
    const std::string settings = ingot::to_string(node.attributes());
    text += fmt::format("{} = {}({}){}{}\n", join(results, ", "), node.op(), join(operands, ", "),
                        settings.empty() ? "" : " ", settings);
  }
  for (const Value& output : outputs()) text += fmt::format("output {}\n", typed_name(output));
  return text;
}

}  // namespace ingot
