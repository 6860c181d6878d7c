// Lowers a graph, plans its memory, and runs the schedule with the reference operators inside the planned arena.
#pragma once

#include "graph/graph.h"
#include "plan/lower.h"
#include "plan/memory.h"
#include "support/support.h"

namespace ingot::test {

using Names = std::vector<std::string>;

struct Lowered {
  Schedule schedule;
  MemoryPlan memory;

  std::vector<std::string> operators() const {
    std::vector<std::string> names;
    for (const Layer& layer : schedule.layers) names.push_back(layer.operators());
    return names;
  }
};

Lowered lower_and_check(const Graph& graph, bool concurrent = false, bool fuses_past_codes = false);

Value conv_to(const Value& x, int64_t channels, int64_t size = 3);

}  // namespace ingot::test
