#include "quant/fingerprint.h"

#include <xxhash.h>

#include "base/dtype.h"
#include "base/error.h"
#include "graph/graph.h"

namespace ingot {
namespace {

/// Defaults are left out, so that an operator can gain an attribute.
std::string settings_text(const Node& node) {
  std::string text;
  for (const auto& [name, setting] : node.attributes().entries()) {
    if (const auto* subgraph = std::get_if<Graph>(&setting)) {
      text += fingerprint(*subgraph);
      continue;
    }
    const Attributes::Setting* fallback = definition(node).attributes.find(name);
    const std::string given = to_string(Attributes{{name, setting}});
    if (!fallback || given != to_string(Attributes{{name, *fallback}})) text += given + ' ';
  }
  return text;
}

}  // namespace

std::string fingerprint(const Graph& graph) {
  std::string text;
  // The tensors that carry data are numbered from 1. The rest are sizes, and constants computed from those or weights.
  std::vector<int> numbers(value_count(graph));
  int count = 0;
  const auto define = [&](const Value& value) {
    numbers[index_of(value)] = ++count;
    text += fmt::format("> {}\n", has_given_name(value) ? value.name() : "");
  };
  for (const Value& input : graph.inputs()) define(input);

  for (const Node& node : graph.nodes()) {
    if (node.op() == "Shape") continue;
    const bool takes_sizes = node.op() == "Reshape" || node.op() == "Expand" || node.op() == "Resize";
    std::vector<Value> inputs = node.inputs();
    if (takes_sizes) inputs.resize(1);
    std::string operands;
    bool carries_data = false;
    for (const Value& input : inputs) {
      if (input && input.constant() && !input.producer()) {
        const Tensor& weights = input.constant();
        operands += fmt::format(" {}:{:x}", to_string(type_of(input)), XXH3_64bits(weights.data(), weights.bytes()));
        carries_data = carries_data || weights.dtype() != DType::int64;
      } else if (input && numbers[index_of(input)] != 0) {
        operands += fmt::format(" %{}", numbers[index_of(input)]);
        carries_data = true;
      }
    }
    if (!carries_data) continue;
    text += fmt::format("{} {}{}\n", node.op(), settings_text(node), operands);
    for (const Value& output : node.outputs()) define(output);
  }
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace ingot
