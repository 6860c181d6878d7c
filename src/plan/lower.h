// From a static graph to a schedule: the steps that every backend shares.
#pragma once

#include <functional>

#include "graph/constant_cache.h"
#include "plan/schedule.h"

namespace ingot {

struct LoweringRules {
  /// Whether the kernel for the only layer of this schedule takes an epilogue.
  std::function<bool(const Schedule&)> takes_epilogue;
  Precision precision = Precision::fp32;
  std::span<const std::string> fp32_layers = {};
  /// The most tensors that one expression may read.
  size_t most_operands = 8;
  bool unfolds_computed_filters = false;
  bool multiplies_bytes = false;  ///< Of two activations.
  /// Whether a depthwise convolution by computed filters may leave the channels first, if they already are.
  bool convolves_planes = false;
  /// Whether any expression may go on past a Quantize. Otherwise only one that a table of 256 bytes could do.
  bool fuses_past_codes = false;
  int64_t attention_depth_multiple = 1;
};

/// A backend finds in the result:
/// - Conv, ConvInteger and Pool of up to three spatial axes as two-dimensional and `channels_last`, with numeric pads.
///   Weights stay [out, in / groups, height, width], and the bias has moved into the epilogue. A Pool whose window is
///   the whole picture has become a Reduce, and a small one of float32 leaves the channels first if they are.
/// - No float32 ConvTranspose of up to three spatial axes; no BatchNorm, Squeeze, Unsqueeze or Identity.
/// - Elementwise nodes fused into expressions, in which every value is float32 or bool, except that the accumulator and
///   operands may be of any type that a Cast or Dequantize reads, and the result of any that a Cast or Quantize writes.
///   8-bit codes may also pass from a Quantize to a Dequantize. Arithmetic on other types is `work::Arithmetic`.
/// - Reshape for every plain copy. `plan_memory` makes views of those that it can.
Schedule lower(const Graph& graph, const LoweringRules& rules, ConstantCache& cache);

/// The node by itself, for asking a kernel table about it.
Schedule single_layer(const Node& node, const LoweringRules& rules);

}  // namespace ingot
