// How far a network's results are from FP32's, each by a measure that suits what it holds.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ingot/context.h"

namespace ingot {

/// `graph` with the tensors to judge as its outputs. The rows of a selection, such as a detector's boxes, change places
/// at the least change of a score, so what it selects from stands in for all that follows it.
Graph with_judged_outputs(const Graph& graph, const std::vector<Node>& integer_layers);

struct Finding {
  std::string tensor;
  std::string measure;
  double error = 0;
  double bound = 0;
  /// A squared error that goes with this one, but is steady on a few samples and adds up over layers.
  double noise = 0;

  double excess() const { return error / bound; }
};

class Judge {
 public:
  /// Tells from the `exact` results of some batches what each tensor holds. `max_error` replaces the default bounds.
  Judge(std::vector<TensorMap> exact, std::optional<double> max_error);

  size_t batches() const { return exact_.size(); }
  const TensorMap& example() const { return exact_[0]; }
  /// Runs the first of the batches. The findings are the same ones, in the same order, on every call.
  std::vector<Finding> assess(Context& context, std::span<const TensorMap> batches) const;

 private:
  /// A tensor as rows, whose columns lie on `axis`.
  struct Table {
    std::string name;
    int axis = -1;
    enum class Kind : uint8_t { plain, logits, probabilities, scores } kind = Kind::plain;
    std::vector<bool> is_score = {};  ///< By column.
  };
  struct Ratio;
  class Tally;

  Table recognize(const std::string& name) const;

  std::vector<TensorMap> exact_;
  std::optional<double> max_error_;
  std::vector<Table> tables_;
};

}  // namespace ingot
