#include "runtime/specialize.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "graph/rewriter.h"

namespace ingot {
namespace {

/// A table's first rows, such as those of the positions in a text, without a copy. Empty for any other node.
Tensor first_rows(const Node& node, const std::vector<Tensor>& inputs) {
  if (op_of(node) != Op::Gather || attr::axis(node) != 0 || inputs[1].size() > inputs[0].shape().at(0)) return {};
  int64_t next = 0;
  if (!std::ranges::all_of(to_counted_ints(inputs[1]), [&](int64_t row) { return row == next++; })) return {};
  const auto table = std::make_shared<Tensor>(inputs[0]);
  Shape shape = inputs[1].shape();
  shape.insert(shape.end(), table->shape().begin() + 1, table->shape().end());
  return Tensor::wrap(table->dtype(), std::move(shape), table->data(), table);
}

/// Copies the nodes of `source`, whose inputs the rewriter has already replaced.
void inline_nodes(const Graph& source, Rewriter& rewriter) {
  for_each_node(source, [&](const Node& node) {
    if (node.output().constant()) return;
    const OpDef& op = definition(node);
    const bool is_decided_branch = op.id == Op::If && rewriter[node.input(0)].constant();
    if (!is_decided_branch && !(op.foldable && rewriter.reads_only_constants(node))) return rewriter.copy(node);
    const std::vector<Value> inputs = rewriter[node.inputs()];
    std::vector<Value> results;
    if (is_decided_branch) {
      const Ints condition = to_ints(inputs[0].constant());
      INGOT_CHECK(condition.size() == 1, invalid_argument, "{}: the condition is not one value", describe(node));
      const Graph& branch = (condition[0] ? attr::then_branch : attr::else_branch)(node);
      Rewriter inner(branch, rewriter.target());
      size_t position = 1;
      for (const Value& input : branch.inputs()) inner.replace(input, inputs.at(position++));
      inline_nodes(branch, inner);
      results = inner[branch.outputs()];
    } else {
      std::vector<Tensor> tensors;
      tensors.reserve(inputs.size());
      for (const Value& input : inputs) tensors.push_back(input ? input.constant() : Tensor());
      const auto fold = [&] {
        const Tensor rows = first_rows(node, tensors);
        return rows ? std::vector{rows} : evaluate(op, node.attributes(), tensors);
      };
      for (const Tensor& result : with_context(describe(node), fold)) {
        results.push_back(rewriter.target().constant(result));
      }
    }
    for (size_t i = 0; i < results.size(); ++i) rewriter.replace(node.output(i), results[i]);
  });
}

enum class Stage { now, between, later };

/// For a node whose inputs are all there now.
Stage own_stage(const Node& node) {
  if (definition(node).dynamic) return Stage::between;
  for (const int position : definition(node).parameters) {
    if (node.input(position) && !node.input(position).constant()) return Stage::later;
  }
  for (size_t i = 0; i < output_count(node); ++i) {
    if (!has_static_shape(node.output(i))) return Stage::between;
  }
  return Stage::now;
}

Stage stage_of(const Node& node, const std::vector<Stage>& stages) {
  for (const Value& input : node.inputs()) {
    if (input && input.producer() && stages[index_of(input.producer())] != Stage::now) return Stage::later;
  }
  return own_stage(node);
}

}  // namespace

FreeAxes free_axes_of(const Graph& graph) {
  FreeAxes axes = FreeAxes::none;
  for (const Value& input : graph.inputs()) {
    if (has_static_shape(input)) continue;
    if (!input.has_shape() || std::count(input.shape().begin() + 1, input.shape().end(), kFree) > 0)
      return FreeAxes::any;
    axes = FreeAxes::first;
  }
  return axes;
}

std::vector<bool> parameter_inputs(const Graph& graph) {
  std::vector<bool> is_parameter(value_count(graph));
  for (const Node& node : graph.nodes()) {
    if (definition(node).dynamic) continue;
    for (const int position : definition(node).parameters) {
      if (node.input(position)) is_parameter[index_of(node.input(position))] = true;
    }
  }
  std::vector<bool> result;
  for (const Value& input : graph.inputs()) result.push_back(is_parameter[index_of(input)]);
  return result;
}

Graph specialize(const Graph& graph, std::span<const KnownInput> inputs) {
  prefetch(graph);
  Rewriter rewriter(graph, Graph());
  size_t position = 0;
  for (const Value& input : graph.inputs()) {
    const KnownInput& known = inputs[position++];
    const Value declared = add_input(rewriter.target(), input.name(), known.type);
    rewriter.replace(input, known.value ? rewriter.target().constant(known.value) : declared);
  }
  inline_nodes(graph, rewriter);
  for (const Value& output : graph.outputs()) {
    // An input that is also an output keeps its name only if it is passed on itself, not its value.
    if (!output.producer() && !output.constant()) rewriter.replace(output, rewriter.target().value(output.name()));
  }
  return rewriter.finish();
}

bool is_one_stage(const Graph& graph) {
  return !any_node(graph, [](const Node& node) { return own_stage(node) != Stage::now; });
}

Stages split_into_stages(const Graph& graph) {
  if (is_one_stage(graph)) return {graph};
  const std::vector<Node> nodes = graph.nodes();
  std::vector<Stage> stages;
  stages.reserve(nodes.size());
  for (const Node& node : nodes) stages.push_back(stage_of(node, stages));

  std::vector<int> position(value_count(graph), -1);
  int count = 0;
  for (const Value& input : graph.inputs()) position[index_of(input)] = count++;

  const Uses uses(graph);
  Rewriter now(graph);
  for (const Node& node : nodes) {
    if (stages[index_of(node)] != Stage::now) continue;
    now.copy(node);
    for (const Value& result : node.outputs()) {
      const std::span<const Node> readers = uses.readers(result);
      const bool waited_for = std::any_of(readers.begin(), readers.end(),
                                          [&](const Node& reader) { return stages[index_of(reader)] != Stage::now; });
      if (!waited_for && !uses.is_output(result)) continue;
      now.target().output(now[result]);
      position[index_of(result)] = count++;
    }
  }

  Stages result{now.target()};
  Rewriter later(graph, Graph());
  const auto hand_over = [&](const std::vector<Value>& values) {
    for (const Value& value : values) {
      if (!value || later.has(value) || position[index_of(value)] < 0) continue;
      later.replace(value, add_input(later.target(), value.name(), type_of(value)));
      result.later_inputs.push_back(position[index_of(value)]);
    }
  };
  for (const Node& node : nodes) {
    if (stages[index_of(node)] == Stage::between) {
      Stages::DynamicNode& step = result.dynamic_nodes.emplace_back(Stages::DynamicNode{node});
      for (const Value& input : node.inputs()) step.inputs.push_back(input ? position[index_of(input)] : -1);
      for (const Value& output : node.outputs()) position[index_of(output)] = count++;
    } else if (stages[index_of(node)] == Stage::later) {
      hand_over(node.inputs());
      later.copy(node);
    }
  }
  hand_over(graph.outputs());
  result.later = later.finish();
  return result;
}

}  // namespace ingot
