// What the fusions and the products' own files know of each other.
#pragma once

#include "cpu/steps/geometry.h"
#include "cpu/table.h"

namespace ingot::cpu {

bool takes_depthwise(const Schedule& schedule, const Layer& layer);

/// Whether its step is a `BlockedProduct`, or one by Winograd's method.
inline bool is_blocked_product(const Schedule& schedule, const Layer& layer) {
  return has_constant_weights(layer) && !takes_depthwise(schedule, layer) &&
         kernel_for(schedule, layer).tier == Tier::tuned;
}

template <class Work>
bool ends_in(const Layer& layer) {
  return layer.is<work::Chain>() && layer.parts.back().is<Work>();
}
/// The step of the last layer, to which each of the others in turn hands its rows.
RowStepPtr make_rows(const StepContext& context, std::span<const Layer> chain);

/// By Winograd's method where that is quicker. `pool`, if not null, is a Pool layer that it applies to its result.
StepPtr make_convolution(const StepContext& context, const Layer& layer, const Layer* pool);
RowStepPtr make_depthwise(const StepContext& context, const Layer& layer, RowStepPtr producer = nullptr);
RowStepPtr make_float_product(const StepContext& context, const Layer& layer, RowStepPtr producer);

}  // namespace ingot::cpu
