#include "quant/staged_run.h"
#include "runtime/context_access.h"

#include <algorithm>

namespace ingot {

StagedRun::StagedRun(const Graph& graph, std::span<const TensorMap> batches, const ContextOptions& options)
    : graph_(graph), uses_(graph), nodes_(graph.nodes()), options_(options), alive_(batches.begin(), batches.end()) {}

bool StagedRun::is_read_from(const Value& value, size_t position) const {
  const std::span<const Node> readers = uses_.readers(value);
  return !readers.empty() && static_cast<size_t>(index_of(readers.back())) >= position;
}

Graph StagedRun::next_part(size_t end, const Value& wanted) const {
  Rewriter rewriter(graph_, Graph());
  for (const auto& [name, first] : alive_[0]) {
    const Value value = graph_.value(name);
    const std::span<const Node> readers = uses_.readers(value);
    const auto is_in_part = [&](const Node& node) {
      return static_cast<size_t>(index_of(node)) >= done_ && static_cast<size_t>(index_of(node)) < end;
    };
    if (std::ranges::none_of(readers, is_in_part)) continue;
    const bool varies = std::ranges::any_of(alive_, [&, &name = name, &first = first](const TensorMap& batch) {
      return batch.at(name).shape() != first.shape();
    });
    rewriter.replace(
        value, add_input(rewriter.target(), name, varies ? type_of(value) : TensorType{first.dtype(), first.shape()}));
  }
  for (size_t i = done_; i < end; ++i) rewriter.copy(nodes_[i]);
  for (size_t i = done_; i < end; ++i) {
    for (const Value& result : nodes_[i].outputs()) {
      if (result == wanted || (!result.constant() && is_read_from(result, end)))
        rewriter.target().output(result.name(), rewriter[result]);
    }
  }
  return rewriter.target();
}

std::vector<Tensor> StagedRun::advance_to(const std::string& name) {
  const Value wanted = graph_.value(name);
  const size_t end = index_of(wanted.producer()) + 1;
  const Engine part(next_part(end, wanted));
  Context context = detail::ContextAccess::quiet(part, options_);
  std::vector<Tensor> results;
  for (TensorMap& batch : alive_) {
    TensorMap inputs;
    for (const Port& port : part.inputs()) inputs[port.name] = batch.at(port.name);
    batch.merge(context.run(inputs));
    results.push_back(batch.at(name));
    std::erase_if(batch, [&](const auto& entry) { return !is_read_from(graph_.value(entry.first), end); });
  }
  done_ = end;
  return results;
}

}  // namespace ingot
