// Puts Quantize and Dequantize nodes where `Placement` says, with the steps that a calibration gives.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "quant/steps.h"
#include "quant/weights.h"

namespace ingot {

/// Makes any number of quantised forms of one simplified graph, and shares their weights.
class Quantizer {
 public:
  Quantizer(Graph graph, const detail::CalibrationData& data, const QuantizeOptions& options)
      : graph_(std::move(graph)), data_(data), options_(options), steps_(graph_, data, options) {}

  const Graph& graph() const { return graph_; }
  const QuantizeOptions& options() const { return options_; }

  struct Result {
    Graph graph;
    /// The integer layers, as nodes of `graph()`, in order.
    std::vector<Node> layers;
    /// Tensors that would be 8-bit if the calibration had their range.
    std::vector<std::string> without_range;
  };
  /// The layers of `options.float_layers` stay float too.
  Result make(const detail::Choices& choices);

 private:
  class Rewrite;

  Graph graph_;
  const detail::CalibrationData& data_;
  const QuantizeOptions& options_;
  StepChooser steps_;
  /// By the layer and its input's factors.
  std::map<std::pair<int, CountedVector<float>>, QuantizedWeights> weights_;
};

/// The tensor in which a layer's bias has been added: its own result, or that of the Add after a MatMul.
Value biased_result(const Node& layer, const Uses& uses);

}  // namespace ingot
