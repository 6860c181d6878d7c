#include "passes/thresholds.h"

#include <algorithm>

#include "base/dtype.h"
#include "graph/graph.h"
#include "passes/quantized.h"
#include "passes/rules.h"

namespace ingot {

bool is_threshold(Function function, DType result) {
  using enum Function;
  constexpr Function kJumps[] = {floor, ceil, round, sign, mod, fmod, equal, less, less_or_equal};
  return function == cast ? !is_float(result) : std::ranges::count(kJumps, function) > 0;
}

std::vector<bool> feeds_threshold(const Graph& graph) {
  std::vector<bool> feeds(value_count(graph));
  const std::vector<Node> nodes = graph.nodes();
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const std::optional<Function> function = elementwise_function(op_of(*node));
    const bool passes_on = function || definition(*node).moves_data || selects_elements(*node);
    const bool reaches = has_subgraphs(*node) || (function && is_threshold(*function, node->output().dtype())) ||
                         (passes_on && feeds[index_of(node->output())]);
    if (!reaches) continue;
    for (const Value& input : node->inputs()) {
      if (input && is_float(input.dtype())) feeds[index_of(input)] = true;
    }
  }
  return feeds;
}

}  // namespace ingot
