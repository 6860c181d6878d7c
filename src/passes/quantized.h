// Reading quantised graphs, and which operators can work on their 8-bit tensors as they are.
#pragma once

#include <optional>
#include <vector>

#include "base/memory.h"
#include "ingot/graph.h"

namespace ingot {

/// An 8-bit tensor and what its integers stand for.
struct Quantized {
  Value integers;
  CountedVector<float> scales;         ///< One, or one for each index on `axis`. All are positive.
  CountedVector<int64_t> zero_points;  ///< As many as `scales`.
  int axis = 0;

  bool is_per_tensor() const { return scales.size() == 1; }
  /// Whether each integer stands for the same number in both.
  bool has_same_steps(const Quantized& other) const;
};

/// What a Quantize writes or a Dequantize reads, if that is 8-bit and its scale and zero point are constants.
/// `node` may be empty.
std::optional<Quantized> as_quantized(const Node& node);

/// Whether each element of the result is 0 or an element of the first input (for Concat, of any), and the same one
/// whether that input is quantised or not.
bool selects_elements(const Node& node);
/// Whether the node takes means, which it can do of an 8-bit tensor.
bool averages_elements(const Node& node);

}  // namespace ingot
