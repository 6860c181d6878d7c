#include "plan/expression.h"

#include "base/error.h"
#include "base/text.h"

namespace ingot {

Instruction instruction_for(Op op, const Attributes& attributes) {
  Instruction step;
  step.function = elementwise_function(op).value_or(op == Op::Quantize ? Function::quantize : Function::dequantize);
  const FunctionInfo& function = info(step.function);
  if (!function.alpha.empty()) step.alpha = attributes.real(function.alpha);
  if (!function.beta.empty()) step.beta = attributes.real(function.beta);
  return step;
}

void add_to_accumulator(Expression& expression, int operand, DType dtype) {
  Expression longer = {{Function::accumulator, dtype},
                       {Function::operand, dtype, {operand, -1, -1}},
                       {Function::add, dtype, {0, 1, -1}}};
  // An epilogue's first instruction is the accumulator, whose readers now get the sum.
  for (size_t i = 1; i < expression.size(); ++i) {
    Instruction& step = longer.emplace_back(expression[i]);
    for (int argument = 0; argument < info(step.function).arity; ++argument) step.arguments[argument] += 2;
  }
  expression = std::move(longer);
}

std::vector<int> readers_of(const Expression& expression, int position) {
  std::vector<int> readers;
  for (int i = position + 1; i < std::ssize(expression); ++i) {
    for (int argument = 0; argument < info(expression[i].function).arity; ++argument) {
      if (expression[i].arguments[argument] == position) readers.push_back(i);
    }
  }
  return readers;
}

std::string to_string(const Expression& expression) {
  // A result that is read twice is written out once and then referred to by position, to keep the text short.
  std::vector<std::string> texts;
  for (const Instruction& step : expression) {
    const FunctionInfo& function = info(step.function);
    std::vector<std::string> arguments;
    for (int i = 0; i < function.arity; ++i) {
      std::string& text = texts[step.arguments[i]];
      arguments.push_back(text);
      if (text.back() == ')') text = fmt::format("%{}", step.arguments[i]);
    }
    texts.push_back(step.function == Function::accumulator ? "acc"
                    : step.function == Function::operand   ? fmt::format("operand{}", step.arguments[0])
                    : step.function == Function::literal
                        ? fmt::format("{:g}", step.alpha)
                        : fmt::format("{}({})", function.identifier, join(arguments, ", ")));
  }
  return texts.empty() ? "acc" : texts.back();
}

Tensor evaluate(const Expression& expression, const Tensor& accumulator, std::span<const Tensor> operands) {
  std::vector<Tensor> results;
  for (const Instruction& step : expression) {
    const FunctionInfo& function = info(step.function);
    std::vector<Tensor> inputs(function.arity);
    for (int i = 0; i < function.arity; ++i) inputs[i] = results[step.arguments[i]];
    Attributes attributes;
    if (!function.alpha.empty()) attributes.set(function.alpha, step.alpha);
    if (!function.beta.empty()) attributes.set(function.beta, step.beta);
    if (step.function == Function::cast) attributes.set(attr::to, std::string(to_string(step.dtype)));
    if (step.function == Function::quantize || step.function == Function::dequantize) {
      const DType integers = step.function == Function::quantize ? step.dtype : inputs[0].dtype();
      inputs.push_back(Tensor::scalar(static_cast<float>(step.alpha)));
      inputs.push_back(Tensor::scalar(step.beta).cast(integers));
    }
    results.push_back(step.function == Function::accumulator ? accumulator.cast(step.dtype)
                      : step.function == Function::operand   ? operands[step.arguments[0]].cast(step.dtype)
                      : step.function == Function::literal   ? Tensor::scalar(step.alpha).cast(step.dtype)
                                                             : evaluate(function.op, inputs, attributes)[0]);
  }
  return results.empty() ? accumulator : results.back();
}

}  // namespace ingot
