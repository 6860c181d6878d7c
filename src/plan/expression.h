// The one form of elementwise work, for epilogues and stand-alone kernels on every backend.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "ops/elementwise.h"

namespace ingot {

struct Instruction {
  Function function = Function::accumulator;
  /// The result's type as the graph has it. Floats are computed in float32, whatever type stores them.
  DType dtype = DType::float32;
  /// Positions of earlier instructions. For `Function::operand`, the first is a position in `Layer::operands`.
  std::array<int, 3> arguments = {-1, -1, -1};
  double alpha = 0;
  double beta = 0;

  bool operator==(const Instruction&) const = default;
};

/// Straight-line code, evaluated once per element; its last instruction is the result.
/// A convolution with bias, residual and ReLU is: accumulator, operand 0, add, operand 1, add, relu.
using Expression = std::vector<Instruction>;

/// The instruction for an elementwise operator, Quantize or Dequantize, without its type, arguments and scale.
Instruction instruction_for(Op op, const Attributes& attributes);

/// Makes the expression start by adding an operand to the accumulator, which has type `dtype`.
void add_to_accumulator(Expression& expression, int operand, DType dtype);

/// The instructions that read the result of one. One that reads it twice is listed twice.
std::vector<int> readers_of(const Expression& expression, int position);

/// "relu(add(acc, operand0))".
std::string to_string(const Expression& expression);

/// Evaluates with the reference operators. `operands` broadcast to the result.
Tensor evaluate(const Expression& expression, const Tensor& accumulator, std::span<const Tensor> operands);

}  // namespace ingot
