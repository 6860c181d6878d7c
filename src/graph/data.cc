#include "graph/data.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "base/error.h"
#include "graph/graph.h"
#include "ingot/library.h"

namespace ingot::detail {
namespace {

size_t value_bytes(const TensorType& type) {
  constexpr size_t kSmallBlocks = 256;  // its entries in the table of names, and what its lists and tensors point to
  return sizeof(ValueData) + sizeof(Facts) + kSmallBlocks + (type.shape ? 2 * type.shape->size() * sizeof(int64_t) : 0);
}

/// Each input counts for more than its number, and with its name, since plans and descriptions keep a record of each.
size_t node_bytes(const NodeData& node, const GraphData& graph, std::span<const int> inputs) {
  constexpr size_t kInputBytes = 128;
  size_t bytes = 2 * sizeof(NodeData) + node.name->size();
  for (const auto& [name, setting] : node.attributes->entries()) bytes += described_bytes(name, setting);
  for (const int input : inputs) bytes += kInputBytes + (input < 0 ? 0 : graph.values[input].name->text.size());
  return bytes;
}

bool are_alike(const Facts& a, const Facts& b) {
  return &a == &b || (!a.constant && !b.constant && !a.partial && !b.partial && a.type == b.type);
}

std::vector<Facts> infer_results(const NodeData& node, const GraphData& graph, std::span<const int> inputs) {
  const OpQuery query = graph.query(*node.attributes, inputs);
  std::vector<Facts> results;
  for (TensorType& type : infer_types(*node.op, query)) results.push_back({std::move(type)});
  propagate_constants(node, query.inputs(), results);
  return results;
}

bool covers(const Facts& facts, const Facts& other) {
  const auto is_covered = [](int64_t size, int64_t own) { return size == 1 || size == own; };
  const std::optional<Shape>& shape = other.type.shape;
  return shape && shape->size() <= facts.type.shape->size() &&
         std::equal(shape->rbegin(), shape->rend(), facts.type.shape->rbegin(), is_covered);
}

/// For a copy of `model`, a node of `source`, that reads tensors of other shapes: the input whose facts are those of
/// its result too, if it is elementwise and there is one.
const ValueData* input_like_result(const GraphData& graph, std::span<const int> inputs, const GraphData& source,
                                   const NodeData& model) {
  const auto same_dtype = [&](int own, int other) {
    return own >= 0 && graph.values[own].facts->type.dtype == source.values[other].facts->type.dtype;
  };
  if (!model.op->broadcasts || !std::ranges::equal(inputs, source.inputs_of(model), same_dtype)) return nullptr;
  const DType dtype = source.values[model.first_output].facts->type.dtype;
  for (const int input : inputs) {
    const Facts& facts = *graph.values[input].facts;
    if (facts.constant || facts.partial || !facts.type.shape || facts.type.dtype != dtype) continue;
    if (std::ranges::all_of(inputs, [&](int other) { return covers(facts, *graph.values[other].facts); }))
      return &graph.values[input];
  }
  return nullptr;
}

}  // namespace

OpQuery GraphData::query(const Attributes& attributes, std::span<const int> given) const {
  std::vector<OpQuery::Input> known(given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] < 0) continue;
    const Facts& facts = *values[given[i]].facts;
    known[i] = {&facts.type, facts.constant ? &facts.constant : nullptr, facts.partial ? &facts.partial : nullptr};
  }
  return {attributes, std::move(known)};
}

int GraphData::add_value(FactsPtr facts, int producer) {
  if (producer < 0) charge.add(value_bytes(facts->type));
  values.push_back({nullptr, std::move(facts), producer});
  return static_cast<int>(values.size()) - 1;
}

const NodeData& GraphData::add_node(NodeData node, std::span<const int> given, const GraphData* source,
                                    const NodeData* model) {
  INGOT_CHECK(std::ssize(nodes) < limits().nodes, limit_exceeded, "the graph is past the limit of {} nodes",
              limits().nodes);
  while (!given.empty() && given.back() < 0) given = given.first(given.size() - 1);
  const bool repeats_model =
      model && std::ranges::equal(given, source->inputs_of(*model), [&](int own, int other) {
        return own < 0 || other < 0 ? own == other : are_alike(*values[own].facts, *source->values[other].facts);
      });
  std::span<const ValueData> modelled;
  if (repeats_model) {
    modelled = std::span(source->values).subspan(model->first_output, model->output_count);
  } else if (const ValueData* input = model ? input_like_result(*this, given, *source, *model) : nullptr) {
    modelled = {input, 1};
  }
  std::vector<Facts> inferred;
  with_context([&] { return fmt::format("'{}' ({})", *node.name, node.op->name); },
               [&] {
                 if (modelled.empty()) inferred = infer_results(node, *this, given);
                 size_t bytes = node_bytes(node, *this, given);
                 for (const ValueData& result : modelled)
                   bytes += value_bytes(result.facts->type) + 2 * node.name->size();
                 for (const Facts& result : inferred) bytes += value_bytes(result.type) + 2 * node.name->size();
                 charge.add(bytes);
               });
  node.first_input = static_cast<int>(links.size());
  node.input_count = static_cast<int>(given.size());
  node.first_output = static_cast<int>(values.size());
  node.output_count = static_cast<int>(modelled.size() + inferred.size());
  links.insert(links.end(), given.begin(), given.end());
  for (const ValueData& result : modelled) add_value(result.facts, static_cast<int>(nodes.size()));
  for (Facts& result : inferred) add_value(std::make_shared<Facts>(std::move(result)), static_cast<int>(nodes.size()));
  return nodes.emplace_back(std::move(node));
}

void GraphData::prune() {
  std::vector<bool> needed(nodes.size());
  const auto need = [&](std::span<const int> wanted) {
    for (const int value : wanted) {
      if (value >= 0 && values[value].producer >= 0 && !values[value].facts->constant)
        needed[values[value].producer] = true;
    }
  };
  need(outputs);
  for (size_t i = nodes.size(); i-- > 0;) {
    if (needed[i]) need(inputs_of(nodes[i]));
  }

  std::vector<ValueData> kept;
  kept.reserve(values.size());
  std::vector<int> places(values.size(), -1);
  const auto keep = [&](int value, int producer = -1) {
    if (value < 0) return value;
    if (places[value] >= 0) return places[value];
    kept.push_back(std::move(values[value]));
    kept.back().producer = producer;
    kept.back().name_given = true;
    return places[value] = static_cast<int>(kept.size()) - 1;
  };
  for (int& input : inputs) input = keep(input);
  int node_count = 0;
  int link_count = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!needed[i]) continue;
    NodeData& node = nodes[i];
    for (const int input : inputs_of(node)) links[link_count++] = keep(input);
    node.first_input = link_count - node.input_count;
    for (int output = 0; output < node.output_count; ++output) keep(node.first_output + output, node_count);
    node.first_output = places[node.first_output];
    if (std::cmp_less(node_count, i)) nodes[node_count] = std::move(node);
    ++node_count;
  }
  for (int& output : outputs) output = keep(output);
  nodes.resize(node_count);
  links.resize(link_count);
  values = std::move(kept);
  names.renumber(places);
  layer = nullptr;
}

void GraphData::invent_name(int index, const std::string& stem) {
  const fmt::format_int number(index);
  std::string text;
  text.reserve(stem.size() + 1 + number.size());
  text.append(stem).append(1, ':').append(number.data(), number.size());
  NamePtr name = std::make_shared<Name>(std::move(text));
  while (names.find(*name) >= 0) name = std::make_shared<Name>(name->text + '\'');
  values[index].name = names.set(name, index);
  values[index].name_given = false;
}

void GraphData::check_name(int index, const std::string& name) const {
  INGOT_CHECK(!name.empty(), invalid_argument, "a tensor's name cannot be empty");
  const int holder = names.find(name);
  INGOT_CHECK(holder < 0 || holder == index || !(values[holder].name_given || values[holder].is_output),
              invalid_argument, "there is already a tensor called '{}'", name);
}

void GraphData::give_name(int index, const NamePtr& name) {
  charge.add(2 * name->text.size());
  if (values[index].name) names.set(values[index].name, -1);
  if (const int holder = names.find(*name); holder >= 0) invent_name(holder, name->text);
  values[index].name = names.set(name, index);
  values[index].name_given = true;
}

void GraphData::inherit_name(int index, const NamePtr& name, const std::string& stem) {
  if (values[index].name_given) return;
  const int holder = names.find(*name);
  if (holder < 0 && !values[index].name) {
    values[index].name = names.set(name, index);
    values[index].name_given = true;
    return;
  }
  if (!values[index].name) invent_name(index, stem);
  if (holder < 0 || !values[holder].name_given) give_name(index, name);
}

}  // namespace ingot::detail
