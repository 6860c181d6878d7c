// Rounding and clipping shift the mean of a layer's results, and every later layer inherits the shift. This measures it
// on the quantised network's own activations, and takes it out one layer after the other.
#pragma once

#include <span>

#include "quant/quantizer.h"

namespace ingot {

class BiasCorrector {
 public:
  /// `layers` are all that may be integer ones. It uses as many of the batches as fit its memory.
  BiasCorrector(const Graph& exact, const std::vector<Node>& layers, std::span<const TensorMap> batches,
                size_t largest_tensor_bytes, const ContextOptions& options);

  /// For `Choices::shifts`. `quantized` was made without any.
  detail::Choices::Shifts shifts(const Quantizer::Result& quantized) const;

 private:
  Uses uses_;
  std::span<const TensorMap> batches_;
  ContextOptions options_;
  std::map<std::string, std::vector<CountedVector<double>>> exact_means_;  ///< For each batch.
};

}  // namespace ingot
