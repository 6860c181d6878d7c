#include "runtime/steady_loop.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"
#include "ops/loop_builder.h"
#include "runtime/specialize.h"

namespace ingot {
namespace {

/// Keeps a segment quick to plan, and the passes that run past a loop's end cheap.
int64_t passes_worth_joining(const Graph& body) {
  constexpr int64_t kMostNodes = 512;
  constexpr int64_t kMostElements = 8 << 20;
  const std::vector<Node> nodes = body.nodes();
  int64_t elements = 1;
  for (const Node& node : nodes) {
    if (is_one_of(op_of(node), {Op::Custom, Op::FreshNoise})) return 1;
    const bool reads_weights = node.input(1) && node.input(1).constant();
    elements += element_count(node.output().shape()) + (reads_weights ? node.input(1).constant().size() : 0);
  }
  const int64_t most = std::min(kMostNodes / (std::ssize(nodes) + 1), kMostElements / elements);
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(most, 1))));
}

Values add_pass(const Graph& body, const Values& arguments, const Graph& target) {
  Rewriter rewriter(body, target);
  size_t position = 0;
  for (const Value& input : body.inputs()) rewriter.replace(input, arguments[position++]);
  for (const Node& node : body.nodes()) rewriter.copy(node);
  return rewriter[body.outputs()];
}

}  // namespace

std::optional<SteadyBody> steady_body(const Node& loop) {
  const auto carried = static_cast<size_t>(attr::carried(loop));
  std::vector<KnownInput> inputs = {{{DType::int64, Shape()}}, {{DType::boolean, Shape()}, Tensor::scalar(true)}};
  while (inputs.size() < loop.inputs().size()) {
    const Value given = loop.input(inputs.size());
    if (!has_static_shape(given)) return std::nullopt;
    inputs.push_back({type_of(given), inputs.size() < 2 + carried ? Tensor() : given.constant()});
  }
  Graph graph;
  try {
    graph = specialize(attr::body(loop), inputs);
  } catch (const Error&) {
    check_interrupt();
    return std::nullopt;  // It may never run. If it does, it fails then.
  }
  const Values outputs = graph.outputs();
  if (!is_one_stage(graph) || element_count(outputs[0].shape()) != 1) return std::nullopt;
  for (size_t i = 0; i < carried; ++i) {
    if (type_of(outputs[1 + i]) != inputs[2 + i].type) return std::nullopt;
  }
  const bool always_holds = outputs[0].constant() && outputs[0].constant().values<bool>()[0];
  return SteadyBody{graph, !loop.input(1) || always_holds, passes_worth_joining(graph)};
}

Graph join_passes(const Node& loop, const SteadyBody& body, int64_t passes) {
  const auto carried = static_cast<size_t>(attr::carried(loop));
  Graph joined;
  Values arguments;
  for (const Value& input : body.graph.inputs()) arguments.push_back(add_input(joined, input.name(), type_of(input)));
  const Value first = arguments[0];
  Values results;
  std::vector<Values> scanned(body.graph.outputs().size() - 1 - carried);
  for (int64_t pass = 1; pass <= passes; ++pass) {
    results = add_pass(body.graph, arguments, joined);
    joined.begin_layer(loop.name());
    for (size_t i = 0; i < scanned.size(); ++i) scanned[i].push_back(unsqueeze(results[1 + carried + i], {0}));
    const Value goes_on = body.only_counts ? Value() : reshape_to(results[0], {});
    arguments[0] = goes_on ? arguments[0] + cast(goes_on, DType::int64) : first + static_cast<double>(pass);
    for (size_t i = 0; i < carried; ++i)
      arguments[2 + i] = goes_on ? add_op(Op::Where, {goes_on, results[1 + i], arguments[2 + i]}) : results[1 + i];
  }
  for (size_t i = 0; i < scanned.size(); ++i) results[1 + carried + i] = concat(scanned[i], 0);
  results.push_back(arguments[0]);
  return finish_subgraph(joined, results);
}

}  // namespace ingot
