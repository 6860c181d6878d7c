#include "quant/fingerprint.h"

#include <xxhash.h>

#include <algorithm>

#include "base/error.h"
#include "graph/graph.h"

namespace ingot {
namespace {

/// Defaults are left out, so that an operator can gain an attribute.
std::string settings_text(const Node& node) {
  std::string text;
  for (const auto& [name, setting] : node.attributes().entries()) {
    if (const auto* subgraph = std::get_if<Graph>(&setting)) {
      text += name;
      for (const uint64_t hash : fingerprint(*subgraph)) text += fmt::format(" {:x}", hash);
      continue;
    }
    const Attributes::Setting* fallback = definition(node).attributes.find(name);
    const std::string given = to_string(Attributes{{name, setting}});
    if (!fallback || given != to_string(Attributes{{name, *fallback}})) text += given + ' ';
  }
  return text;
}

/// Empty for a node that only works on sizes. `hashes` is by value, with 0 for those that hold sizes.
std::string operands_text(const Node& node, const std::vector<uint64_t>& hashes) {
  if (op_of(node) == Op::Shape) return "";
  std::vector<Value> inputs = node.inputs();
  if (op_of(node) == Op::Reshape || op_of(node) == Op::Expand || op_of(node) == Op::Resize) inputs.resize(1);
  std::string text;
  bool carries_data = false;
  for (const Value& input : inputs) {
    if (input && input.constant() && !input.producer()) {
      const Tensor& weights = input.constant();
      text += fmt::format(" {}:{:x}", to_string(type_of(input)), XXH3_64bits(weights.data(), weights.bytes()));
      carries_data = carries_data || weights.dtype() != DType::int64;
    } else if (input && hashes[index_of(input)] != 0) {
      text += fmt::format(" {:x}", hashes[index_of(input)]);
      carries_data = true;
    }
  }
  return carries_data ? text : "";
}

bool holds_later_form(const Node& node) {
  return is_one_of(op_of(node), {Op::Recurrent, Op::DFT, Op::STFT, Op::Sample, Op::PackedMatMul}) ||
         std::ranges::any_of(node.attributes().entries(), [](const Attributes::Entry& entry) {
           const auto* subgraph = std::get_if<Graph>(&entry.second);
           return subgraph && std::ranges::any_of(subgraph->nodes(), holds_later_form);
         });
}

}  // namespace

std::set<uint64_t> fingerprint(const Graph& graph) {
  std::vector<uint64_t> hashes(value_count(graph));
  const auto define = [&](const std::vector<Value>& values, const std::string& origin) {
    for (size_t i = 0; i < values.size(); ++i) {
      const std::string text = fmt::format("{} {} {}", origin, i, has_given_name(values[i]) ? values[i].name() : "");
      hashes[index_of(values[i])] = XXH3_64bits(text.data(), text.size());
    }
  };
  for (const Value& input : graph.inputs()) define({input}, "input");
  for (const Node& node : graph.nodes()) {
    const std::string operands = operands_text(node, hashes);
    if (!operands.empty()) define(node.outputs(), node.op() + ' ' + settings_text(node) + operands);
  }

  std::set<uint64_t> needed;
  for (std::vector<Value> pending = graph.outputs(); !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (!value || hashes[index_of(value)] == 0 || !needed.insert(hashes[index_of(value)]).second) continue;
    if (value.producer()) std::ranges::copy(value.producer().inputs(), std::back_inserter(pending));
  }
  return needed;
}

std::set<uint64_t> format1_fingerprint(const Graph& graph) {
  const std::vector<Node> nodes = graph.nodes();
  std::set<std::string> layers;
  for (const Node& node : nodes) {
    if (holds_later_form(node)) layers.insert(node.name());
  }
  if (layers.empty()) return fingerprint(graph);
  Graph before = graph.clone();
  before.clear_outputs();
  std::vector<bool> follows(value_count(before));
  for (const Value& input : before.inputs()) before.output(input);
  for (const Node& node : before.nodes()) {
    const bool is_after = layers.contains(node.name()) ||
                          std::ranges::any_of(node.inputs(), [&](const Value& x) { return x && follows[index_of(x)]; });
    for (const Value& result : node.outputs()) {
      follows[index_of(result)] = is_after;
      if (!is_after) before.output(result);
    }
  }
  std::set<uint64_t> hashes = fingerprint(before);
  const std::set<uint64_t> needed = fingerprint(graph);
  std::erase_if(hashes, [&](uint64_t hash) { return !needed.contains(hash); });
  return hashes;
}

}  // namespace ingot
