// The windows of layers.
#pragma once

#include <cstdint>

#include "cpu/kernels/geometry.h"
#include "plan/schedule.h"

namespace ingot::cpu {

/// Whether the layer is a two-dimensional, channels-last convolution or Pool.
bool has_planar_window(const Layer& layer);
/// Whether it multiplies by constant weights: such a convolution, or a matrix product with a constant matrix.
bool has_constant_weights(const Layer& layer);
Axis axis_of(const Window& window, int i);
/// For either. A matrix product is a pointwise convolution over one row of pixels.
Geometry geometry_of(const Schedule& schedule, const Layer& layer);

}  // namespace ingot::cpu
