// A dense layer's weights, held only in the form that its kernel reads.
#pragma once

#include "cpu/steps/step.h"

namespace ingot::cpu {

/// A tensor with the same bits as `weights`, a float32 matrix. Empty if packing would lose some.
Tensor stow_weights(const Tensor& weights, const Target& target);

/// What `StepContext::pack` made of a stowed tensor by this recipe, or null.
std::shared_ptr<const Buffer> stowed_form(const Tensor& tensor, const std::string& recipe);

}  // namespace ingot::cpu
