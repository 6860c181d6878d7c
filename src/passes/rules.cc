#include "passes/rules.h"

#include <algorithm>
#include <set>
#include <string>
#include <unordered_map>

#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/stowage.h"
#include "graph/rewriter.h"
#include "passes/thresholds.h"

namespace ingot {
namespace {

/// A folded result may have this many elements even if its inputs have fewer.
constexpr int64_t kMostGrownElements = 1 << 16;
/// Constants up to this size are told apart by their contents, larger ones by their address.
constexpr size_t kMostComparedBytes = 4096;

/// It repeats a small constant for each time that it is read, so it is counted.
using Signature = std::basic_string<char, std::char_traits<char>, CountedAllocator<char>>;

/// Equal for nodes that are sure to give equal results.
Signature signature(const Node& node) {
  Signature text(node.op() + ' ' + to_string(node.attributes()));
  for (const Value& input : node.inputs()) {
    if (!input || !input.constant()) {
      text += fmt::format(" %{}", index_of(input));
      continue;
    }
    const Tensor& tensor = input.constant();
    text += ' ' + to_string(type_of(input));
    if (tensor.bytes() <= kMostComparedBytes) {
      text.append(static_cast<const char*>(tensor.data()), tensor.bytes());
    } else {
      text += fmt::format("@{}", address_of(tensor));
    }
  }
  return text;
}

/// An operator that may not be folded may have effects, and a subgraph's text does not show its weights.
bool can_be_shared(const Node& node) {
  return (definition(node).foldable || op_of(node) == Op::Dequantize) && !has_subgraphs(node);
}

class Sweep {
 public:
  /// What to use for the results of `node`, which has just been added.
  std::vector<Value> settle(Node node, std::span<const Rule> rules) {
    while (true) {
      if (std::vector<Value> constants = fold_constants(node); !constants.empty()) return constants;
      if (const Value better = first_offer(node, rules)) {
        if (better.constant() || !better.producer() || index_of(better.producer()) < index_of(node)) return {better};
        node = better.producer();
      } else {
        return can_be_shared(node) ? seen_.emplace(signature(node), node).first->second.outputs() : node.outputs();
      }
    }
  }

 private:
  static Value first_offer(const Node& node, std::span<const Rule> rules) {
    if (node.outputs().size() != 1) return {};
    for (const Rule rule : rules) {
      if (Value value = rule(node)) return value;
    }
    return {};
  }

  std::unordered_map<Signature, Node, std::hash<std::string_view>> seen_;
};

Attributes with_rewritten_subgraphs(const Attributes& attributes, Graph (*rewrite)(const Graph&)) {
  Attributes result = attributes;
  for (const auto& [name, setting] : attributes.entries()) {
    if (const auto* subgraph = std::get_if<Graph>(&setting)) result.set(name, rewrite(*subgraph));
  }
  return result;
}

}  // namespace

bool has_subgraphs(const Node& node) {
  return std::ranges::any_of(node.attributes().entries(),
                             [](const auto& entry) { return std::holds_alternative<Graph>(entry.second); });
}

std::vector<Value> fold_constants(const Node& node) {
  std::vector<Value> results = node.outputs();
  if (std::ranges::all_of(results, [](const Value& result) { return bool(result.constant()); })) return results;
  if (!definition(node).foldable || has_subgraphs(node)) return {};

  std::vector<Tensor> inputs;
  std::set<const void*> distinct;
  int64_t given = 0;
  for (const Value& input : node.inputs()) {
    if (input && !input.constant()) return {};
    const Tensor& tensor = inputs.emplace_back(input ? input.constant() : Tensor());
    if (distinct.insert(address_of(tensor)).second) given += tensor.size();
  }
  for (const Value& result : results) {
    if (has_static_shape(result) && element_count(result.shape()) > std::max(given, kMostGrownElements)) return {};
  }

  std::vector<Tensor> outputs;
  try {
    outputs = evaluate(definition(node), node.attributes(), inputs);
  } catch (const Error&) {
    return {};  // The node may be in a branch that is never taken. If it does run, it fails then.
  }
  for (size_t i = 0; i < results.size(); ++i) results[i] = results[i].graph().constant(outputs[i]);
  return results;
}

Graph apply_rules(const Graph& graph, std::span<const Rule> rules, Graph (*rewrite_subgraph)(const Graph&),
                  std::span<const Rule> inexact_rules) {
  std::vector<Rule> all_rules(rules.begin(), rules.end());
  all_rules.insert(all_rules.end(), inexact_rules.begin(), inexact_rules.end());
  const std::vector<bool> must_be_exact = feeds_threshold(graph);
  Sweep sweep;
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    const std::vector<Value> outputs = node.outputs();
    if (std::ranges::all_of(outputs, [](const Value& output) { return bool(output.constant()); })) return true;
    const Attributes attributes = with_rewritten_subgraphs(node.attributes(), rewrite_subgraph);
    const Node added =
        add_node(rewriter.target(), definition(node), rewriter[node.inputs()], attributes).at(0).producer();
    const std::vector<Value> results = sweep.settle(added, must_be_exact[index_of(outputs[0])] ? rules : all_rules);
    for (size_t i = 0; i < outputs.size(); ++i) rewriter.replace(outputs[i], results[i]);
    return true;
  });
}

}  // namespace ingot
