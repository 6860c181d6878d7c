// Runs a graph on several batches side by side, a part at a time, so that a tensor can be changed before it is read.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/rewriter.h"
#include "ingot/context.h"

namespace ingot {

class StagedRun {
 public:
  StagedRun(const Graph& graph, std::span<const TensorMap> batches, const ContextOptions& options);

  /// Runs the nodes up to the one that computes `name`, which must be yet to run. Returns that tensor of each batch;
  /// later nodes see what the caller writes to them.
  std::vector<Tensor> advance_to(const std::string& name);

 private:
  bool is_read_from(const Value& value, size_t position) const;
  /// The nodes before `end` that have not run, with `wanted` and all that later nodes read as outputs.
  Graph next_part(size_t end, const Value& wanted) const;

  Graph graph_;
  Uses uses_;
  std::vector<Node> nodes_;
  ContextOptions options_;
  size_t done_ = 0;
  std::vector<TensorMap> alive_;  ///< For each batch, what the nodes from `done_` on read.
};

}  // namespace ingot
