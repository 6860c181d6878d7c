// Turns an expression over strided tensors into the struct that kernels/io.cuh describes, and its run-time arguments.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/kernels/params.h"
#include "cuda/program.h"

namespace ingot::cuda {

/// A tensor, with a stride in elements for each axis that a kernel iterates over.
struct Strided {
  Address address;
  DType dtype = DType::float32;
  Shape strides;
  /// For a result that is spread, the runs of each axis. Its strides are those of the innermost ones.
  std::vector<Spread> runs = {};
  int64_t turn = 0;  ///< See `OperandView`.

  /// False for a constant that is the same in every row.
  bool varies_by_row() const;
  /// Whether `vector` elements of the last axis can be moved as one Pack.
  bool is_packed(const Shape& shape, int vector) const;
};

/// An expression at every point of `shape`, whose last axis is the columns.
struct ExpressionSpec {
  Shape shape;
  std::optional<Strided> result;
  std::vector<Strided> operands;
  Expression expression;  ///< Empty means the accumulator.
  int vector = 1;
  ResultTest test = ResultTest::for_overflow;
  std::optional<Flag> probe = {};
  /// Whether the accumulator comes from a product or a norm, whose last bits differ between devices anyway.
  bool follows_sums = false;

  /// Axis i becomes what axis `axes[i]` was.
  void permute(const Shape& axes);
  /// Gives each of the result's runs an axis, but for those of the last `kept` axes.
  void split_runs(int kept = 0);
  /// Adds a last axis of size 1.
  void add_unit_column();
  /// Makes the rows as long as the strides allow. The first axis stays, so that the kernel is the same at every batch.
  void merge_columns();
  /// The largest power of two up to `most` that divides the columns, and the runs that an operand turns.
  int dividing_vector(int most) const;
  /// The same for loads of up to 16 bytes, and at least four elements, from its operands.
  int widest_vector() const;
  int64_t rows() const;
  /// What one element takes in registers, of the operands that vary by row or of the others.
  int operand_bytes(bool by_row) const;
  /// The operands that have one number for a whole row, which `operand_bytes` leaves out.
  int numbers_per_row() const;
};

/// An expression that is just the tensor.
ExpressionSpec reading(const Shape& shape, const Strided& tensor);
/// The same for the slices along `axis` that `indices` pick. Those are operand 1, and the kernel adds their offset.
ExpressionSpec picking_slices(const Shape& shape, Strided data, Strided indices, int axis);

struct ExpressionCode {
  std::string text;
  Io io;  ///< Without its pointers.
};

/// `fast` allows a multiplication in place of Quantize's division.
ExpressionCode generate_expression(std::string_view name, const ExpressionSpec& spec, bool fast);

/// The type's name in kernels/common.cuh.
std::string type_name(DType dtype);
/// The type that kernels compute `stored` in.
DType computed_type(DType stored);
Divisor divisor(int64_t value);

}  // namespace ingot::cuda
