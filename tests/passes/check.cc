#include "passes/check.h"

#include "base/dtype.h"
#include "base/text.h"

namespace ingot::test {

std::string operators_after(Graph (*pass)(const Graph&), const Value& result, double tolerance) {
  Graph graph = result.graph();
  graph.output("result", result);
  const Graph rewritten = pass(graph);
  const TensorMap inputs = random_inputs(graph, 2);
  const TensorMap got = reference_outputs(rewritten, inputs);
  EXPECT_EQ(got.size(), graph.outputs().size());
  for (const auto& [name, want] : reference_outputs(graph, inputs)) {
    EXPECT_TRUE(is_close(got.at(name), want, is_float(want.dtype()) ? tolerance : 0)) << rewritten.to_string();
  }
  std::vector<std::string> operators;
  for (const Node& node : rewritten.nodes()) operators.push_back(node.op());
  return join(operators, " ");
}

}  // namespace ingot::test
