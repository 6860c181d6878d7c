// Finding the layers that lose accuracy in FP16 or INT8, and keeping those in FP32.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ingot/context.h"
#include "ingot/quantize.h"

namespace ingot {

// An error is the L2 norm of the difference over that of the FP32 result, and infinite where only one of them is
// finite. For integer outputs it is the share of elements that differ.

/// How far one kernel's result is from FP32.
struct LayerError {
  LayerInfo layer;
  /// Other convolutions and matrix products that run in the same kernel, and so share this row.
  std::vector<std::string> fused_with;
  std::string tensor;  ///< The result's name in the reference graph.
  /// What the error would be if all before the layer were exact, and its inputs were only rounded as they are stored.
  /// NaN where an overflow before it leaves that unknown.
  double own = 0;
  double accumulated = 0;
  /// If the rounding of its inputs makes most of `own`, the layer that wrote them; else empty.
  std::string rounded_by;
  /// Elements that FP16 cannot hold. A device that computes FP16 as FP32 reports those that a GPU would lose.
  int64_t overflows = 0;
  /// The layer to pin for those, which may be one that is fused with this.
  std::string overflows_in;
};

struct INGOT_API Comparison {
  std::vector<LayerError> layers;         ///< In running order.
  std::map<std::string, double> outputs;  ///< The error of each.

  /// Layers that overflow, in running order, and then those with the largest own errors.
  std::vector<LayerError> worst(size_t count) const;
};

/// Runs `engine` with the kernels and fusion that it always has, and `reference`, the graph that it was built or
/// quantised from, with the plain FP32 operators.
INGOT_API Comparison compare(const Graph& reference, const Engine& engine, const TensorMap& inputs,
                             const ContextOptions& options = {});

struct PinnedLayers {
  std::vector<std::string> names;
  double error = 0;  ///< Of the worst output, over all batches, with those layers in FP32.
};

/// Finds layers to keep in FP32 so that nothing overflows and no output's error is above `max_error`. None of them can
/// be left out. `build` makes an engine with the named layers in FP32: it passes them as `EngineOptions::fp32_layers`,
/// and for INT8 as `QuantizeOptions::float_layers` too. `open_batches` starts the data anew on each call.
/// Throws if even FP32 throughout does not meet the bound.
INGOT_API PinnedLayers pin_layers(const Graph& reference,
                                  const std::function<Engine(const std::vector<std::string>& fp32_layers)>& build,
                                  const std::function<Batches()>& open_batches, double max_error,
                                  const ContextOptions& options = {});

}  // namespace ingot
