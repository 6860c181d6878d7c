#include "cpu/steps/program.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"

namespace ingot::cpu {
namespace {

/// A product with a third argument adds that.
bool adds(const Instruction& instruction) {
  return instruction.function == Function::mul && instruction.arguments[2] >= 0;
}

template <class Described>
auto arguments_of(Described& instruction) {
  return std::span(instruction.arguments).first(adds(instruction) ? 3 : info(instruction.function).arity);
}

/// `x * gate(x)` becomes the gate alone, marked by a second argument.
void merge_gate(const Expression& expression, Instruction& product) {
  for (const int side : {0, 1}) {
    const Instruction& gate = expression[product.arguments[side]];
    const int x = product.arguments[1 - side];
    if ((gate.function == Function::sigmoid || gate.function == Function::hard_sigmoid) &&
        gate.arguments == std::array{x, -1, -1}) {
      product = gate;
      product.arguments[1] = x;
      return;
    }
  }
}

/// Small powers become products, gates are merged, and casts that loads and stores make anyway are dropped.
Expression simplified(Expression expression) {
  std::vector<int> alias(expression.size());
  for (int i = 0; i < std::ssize(expression); ++i) {
    Instruction& instruction = expression[i];
    for (int& argument : arguments_of(instruction)) argument = alias[argument];
    const int x = instruction.arguments[0];
    alias[i] = instruction.function == Function::cast && instruction.dtype != DType::boolean ? x : i;
    if (instruction.function == Function::mul) merge_gate(expression, instruction);
    if (instruction.function != Function::pow) continue;
    const Instruction& exponent = expression[instruction.arguments[1]];
    if (exponent.function != Function::literal) continue;
    if (exponent.alpha == 2) instruction = {Function::mul, instruction.dtype, {x, x, -1}};
    if (exponent.alpha == 0.5) instruction = {Function::sqrt, instruction.dtype, {x, -1, -1}};
  }
  expression.resize(alias.back() + 1);
  return without_dead_code(std::move(expression));
}

/// Each sum with a product that nothing else reads becomes one pass.
Expression with_products_in_sums(Expression expression) {
  std::vector<int> readings(expression.size());
  for (const Instruction& instruction : expression) {
    for (const int argument : arguments_of(instruction)) ++readings[argument];
  }
  for (Instruction& sum : expression) {
    for (int side = 0; side < 2 && sum.function == Function::add; ++side) {
      const Instruction& product = expression[sum.arguments[side]];
      if (product.function != Function::mul || adds(product) || readings[sum.arguments[side]] > 1) continue;
      sum = {Function::mul, sum.dtype, {product.arguments[0], product.arguments[1], sum.arguments[1 - side]}};
    }
  }
  return without_dead_code(std::move(expression));
}

/// By instruction, `Operation::stays_short`. Sums and products get such an argument second.
std::vector<bool> short_values(Expression& expression, const Program& program) {
  using enum Function;
  constexpr Function kVectorised[] = {add, sub, mul, div, min, max, prelu, equal, less, less_or_equal, where};
  std::vector<bool> is_short(expression.size());
  for (size_t i = 0; i + 1 < expression.size(); ++i) {
    const Instruction& step = expression[i];
    is_short[i] =
        step.function == literal || (step.function == operand && !program.operands[step.arguments[0]].varies_by_column);
  }
  for (Instruction& step : expression) {
    if ((step.function == add || step.function == mul) && is_short[step.arguments[0]])
      std::swap(step.arguments[0], step.arguments[1]);
    const bool reads_short = std::ranges::count(kVectorised, step.function) > 0;
    for (bool is_first = true; const int argument : arguments_of(step)) {
      if (std::exchange(is_first, false) || !reads_short) is_short[argument] = false;
    }
  }
  return is_short;
}

OperandAccess operand_access(const StepContext& context, int slot, const Shape& result, int first_column_axis) {
  const Shape& shape = context.slot(slot).shape;
  OperandAccess access{.slot = slot, .varies_by_column = element_count(shape, first_column_axis, rank_of(shape)) > 1};
  if (element_count(shape, 0, first_column_axis) == 1) return access;
  const Shape strides = context.strides(slot);
  int64_t divisor = 1;
  for (int axis = first_column_axis - 1; axis >= 0; divisor *= result[axis--]) {
    if (shape[axis] == 1) continue;
    OperandAccess::Term* last = access.terms.empty() ? nullptr : &access.terms.back();
    if (last && last->divisor * last->size == divisor && last->stride * last->size == strides[axis]) {
      last->size *= shape[axis];
    } else {
      access.terms.push_back({divisor, shape[axis], strides[axis]});
    }
  }
  return access;
}

bool allows_flattening(const OperandAccess& access, int64_t rows, int64_t columns) {
  if (access.terms.empty()) return !access.varies_by_column;
  return access.varies_by_column && access.terms[0].size == rows && access.terms[0].stride == columns;
}

/// Orders the instructions and gives each a register. With one row, nothing is kept for the next.
void allocate_registers(Expression expression, bool has_rows, Program& program) {
  const std::vector<bool> is_short = short_values(expression, program);
  const int count = static_cast<int>(expression.size());
  std::vector<bool> invariant(count);
  std::vector<int> last_use(count, count);
  std::vector<int> order(count);
  for (int i = 0; i < count; ++i) {
    const Instruction& instruction = expression[i];
    order[i] = i;
    invariant[i] = instruction.function != Function::accumulator;
    if (instruction.function == Function::operand) {
      const OperandAccess& access = program.operands[instruction.arguments[0]];
      // A zero point must not come between the steps that the store of codes computes.
      invariant[i] = access.terms.empty() && (has_rows || (is_8bit(program.result_type) && !access.varies_by_column));
    }
    for (const int argument : arguments_of(instruction)) {
      invariant[i] = invariant[i] && invariant[argument];
      last_use[argument] = i;
    }
    // Half of the registers are left for the rest of a very long expression.
    invariant[i] = invariant[i] && program.row_invariant_count < Program::kMostRegisters / 2;
    program.row_invariant_count += invariant[i] ? 1 : 0;
  }
  std::stable_partition(order.begin(), order.end(), [&](int i) { return invariant[i]; });

  std::vector<int> registers(count);
  std::vector<int> spare;
  const auto release = [&](int value, int reader) {
    if (invariant[value] || last_use[value] != reader) return;
    spare.push_back(registers[value]);
    last_use[value] = count;
  };
  program.operations.reserve(count);
  for (const int i : order) {
    const Instruction& instruction = expression[i];
    Operation operation{.function = instruction.function,
                        .dtype = instruction.dtype,
                        .alpha = static_cast<float>(instruction.alpha),
                        .beta = static_cast<float>(instruction.beta),
                        .gates = info(instruction.function).arity == 1 && instruction.arguments[1] >= 0,
                        .adds = adds(instruction),
                        .stays_short = is_short[i]};
    if (instruction.function == Function::operand) operation.arguments[0] = instruction.arguments[0];
    int position = 0;
    for (const int argument : arguments_of(instruction)) {
      operation.arguments[position++] = registers[argument];
      if (!is_short[argument]) release(argument, i);
    }
    if (position > 0) std::fill(operation.arguments + position, std::end(operation.arguments), operation.arguments[0]);
    if (spare.empty()) spare.push_back(program.registers++);
    operation.result = registers[i] = spare.back();
    spare.pop_back();
    // The result must not overwrite a vector that all its columns read.
    for (const int argument : arguments_of(instruction)) release(argument, i);
    program.operations.push_back(operation);
  }
  program.result = registers.back();
  INGOT_CHECK(program.registers <= Program::kMostRegisters, unsupported, "the expression keeps {} values at once",
              program.registers);
}

int count_quantizing(const Program& program) {
  const auto varying = std::span(program.operations).subspan(program.row_invariant_count);
  if (varying.empty() || !is_8bit(program.result_type)) return 0;
  // Whether the operation that far before the last is this function, and gives the next its first argument.
  const auto leads_on = [&](size_t distance, Function function) {
    if (distance >= varying.size()) return false;
    const Operation* operation = &varying.back() - distance;
    return operation->function == function && !operation->adds && operation->result == operation[1].arguments[0];
  };
  const Operation& last = varying.back();
  if (last.function == Function::quantize && program.result_fits)
    return last.alpha == 1 && leads_on(1, Function::mul) ? 2 : 1;
  const auto gives_zero = [&](const Operation& operation) { return operation.result == last.arguments[1]; };
  const bool is_spelled_out = last.function == Function::add && leads_on(1, Function::round) &&
                              leads_on(2, Function::div) && std::ranges::none_of(varying.last(3).first(2), gives_zero);
  return is_spelled_out ? 3 : 0;
}

}  // namespace

Expression without_dead_code(Expression expression) {
  constexpr int kDead = -1;
  std::vector<int> position(expression.size(), kDead);
  position.back() = 0;
  for (size_t i = expression.size(); i-- > 0;) {
    if (position[i] == kDead) continue;
    for (const int argument : arguments_of(expression[i])) position[argument] = 0;
  }
  int kept = 0;
  for (size_t i = 0; i < expression.size(); ++i) {
    if (position[i] == kDead) continue;
    position[i] = kept;
    for (int& argument : arguments_of(expression[kept++] = expression[i])) argument = position[argument];
  }
  expression.resize(kept);
  return expression;
}

Program compile_program(const StepContext& context, const Layer& layer, const Expression& expression,
                        int first_column_axis) {
  const Slot& result = context.slot(layer.outputs[0]);
  const int64_t rows = element_count(result.shape, 0, first_column_axis);
  const int64_t columns = element_count(result.shape, first_column_axis, rank_of(result.shape));
  Expression code = simplified(expression);
  Program program{
      .result_type = result.dtype, .result_fits = code.back().dtype == result.dtype, .flat_columns = columns};
  program.operands.reserve(layer.operands.size());
  for (const int slot : layer.operands) {
    program.operands.push_back(operand_access(context, slot, result.shape, first_column_axis));
  }
  for (Instruction& instruction : code) {
    if (instruction.function != Function::operand) continue;
    const OperandAccess& access = program.operands[instruction.arguments[0]];
    instruction.dtype = context.slot(access.slot).dtype;
    // A single column is dense if it has a value for every row.
    if (columns == 1 && !access.terms.empty()) program.operands[instruction.arguments[0]].varies_by_column = true;
    if (!allows_flattening(access, rows, columns)) program.flat_columns = 0;
  }
  allocate_registers(with_products_in_sums(std::move(code)), rows > 1, program);
  program.quantizing_count = count_quantizing(program);
  return program;
}

}  // namespace ingot::cpu
