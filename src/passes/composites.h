// Finds the operations that exporters spell out in so many nodes that only the whole graph shows them.
#pragma once

#include <functional>
#include <optional>

#include "graph/rewriter.h"

namespace ingot {

struct Composite {
  /// The nodes that a user might pin, which then stay as they are.
  std::vector<Node> members;
  /// Adds the operator, and `replace`s what it computes.
  std::function<void(Rewriter&)> add;
};

// Each is given the last node of its pattern.
std::optional<Composite> match_attention(const Node& last, const Uses& uses);
std::optional<Composite> match_lstm_cell(const Node& last, const Uses& uses);
std::optional<Composite> match_gru_cell(const Node& last, const Uses& uses);

}  // namespace ingot
