// A dense layer's weights, held only in the form that its kernel reads.
#pragma once

#include <functional>

#include "cpu/steps/step.h"

namespace ingot::cpu {

/// A tensor with the same bits as `weights`, a float32 matrix, packed for a product with `input`. Empty if packing
/// would lose some.
Tensor stow_weights(const Tensor& weights, const std::function<Shape()>& input, const Target& target);

}  // namespace ingot::cpu
