#pragma once

#include "cpu/kernels/interpreter.h"
#include "cpu/steps/step.h"

namespace ingot::cpu {

/// `expression` without the instructions that its result does not need.
Expression without_dead_code(Expression expression);

/// Compiles `expression`, whose operands are the layer's, for a matrix whose columns are the axes of the layer's
/// result from `first_column_axis` on. Across those axes each operand must be either dense or constant.
Program compile_program(const StepContext& context, const Layer& layer, const Expression& expression,
                        int first_column_axis);

}  // namespace ingot::cpu
