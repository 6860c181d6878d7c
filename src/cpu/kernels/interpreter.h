// Evaluates any expression on a block of a matrix, a few hundred elements per operation at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu/device/topology.h"
#include "ops/elementwise.h"

namespace ingot::cpu {

/// Where the elements of an operand are, seen as a matrix with the result's rows and columns.
struct OperandAccess {
  /// A row starts at the sum over the terms of `row / divisor % size * stride`.
  struct Term {
    int64_t divisor, size, stride;
  };
  int slot = -1;
  std::vector<Term> terms;
  bool varies_by_column = true;
};

struct Operation {
  Function function;
  DType dtype;  ///< Of the memory that it reads, or the type that it quantises to.
  int result = 0;
  /// Registers; the first stands in for those that are not needed. For `Function::operand`, a position in `operands`.
  int arguments[3] = {0, 0, 0};
  float alpha = 0;
  float beta = 0;
  bool gates = false;  ///< A sigmoid or hard sigmoid that is multiplied by its own argument.
  bool adds = false;   ///< A product, to which the third argument is added after rounding.
  /// A number for each row, that its readers can take as one vector. They have it as their second or third argument.
  bool stays_short = false;
};

/// Every value is a float32; a bool is 0 or 1.
struct Program {
  static constexpr int kMostRegisters = 256;

  /// Those that give the same values for every row come first, and keep their registers.
  std::vector<Operation> operations;
  size_t row_invariant_count = 0;
  /// The last ones, which the store computes: a quantisation to 8 bits, and a product that gives its steps; or one
  /// that is spelled out as round(x / scale) + zero.
  int quantizing_count = 0;
  std::vector<OperandAccess> operands;
  int registers = 0;
  int result = 0;
  DType result_type = DType::float32;
  /// Whether the result is known to be a value that `result_type` holds.
  bool result_fits = true;
  /// If not 0, the matrix has this many columns and each operand is a single value or as dense as the matrix, so
  /// that whole rows can be treated as one.
  int64_t flat_columns = 0;
};

/// A rectangle of the result. The pointers are to its first element, and pitches count elements.
struct Block {
  int64_t row, rows, column, columns;
  const void* accumulator;
  int64_t accumulator_pitch;
  void* output;
  int64_t output_pitch;
};

/// `addresses` has one entry per slot.
using Interpreter = void (*)(const Program& program, std::byte* const* addresses, const Block& block);
Interpreter interpreter(Isa isa);

/// Elements of any type to and from float32, by the rule of `Tensor::cast`.
void convert_to_floats(DType dtype, const void* from, float* to, int64_t count);
void convert_from_floats(DType dtype, const float* from, void* to, int64_t count);
/// The functions that have no vector form.
void apply_one_by_one(Function function, const float* a, const float* b, float* result, int64_t count);

}  // namespace ingot::cpu
