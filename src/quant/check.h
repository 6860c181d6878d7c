// Compares a quantised network with FP32 on the calibration's own samples, and changes it until it is near enough.
#pragma once

#include "quant/calibration.h"

namespace ingot {

/// `graph` is simplified, and takes the samples of `data`. `Choices::settings` is left for the caller.
detail::Choices make_choices(const Graph& graph, const detail::CalibrationData& data, const QuantizeOptions& options);

}  // namespace ingot
