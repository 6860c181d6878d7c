// Kernels for the types that expressions do not hold: int32, int64 and float64, and bool as bytes.
#pragma once

#include "cpu/device/topology.h"
#include "ingot/tensor.h"
#include "ops/elementwise.h"

namespace ingot::cpu {

/// Each argument has `count` elements in a row. The result may be one of them.
using TypedMap = void (*)(const void* const* arguments, void* result, int64_t count);

/// Sums `length` rows of `columns` elements, which are `step` apart. An exclusive sum leaves each row's own out.
using RunningSum = void (*)(const void* input, void* output, int64_t length, int64_t step, int64_t columns,
                            bool exclusive);

struct TypedKernels {
  /// These give null if they have no kernel for the types. `dtype` is that of the last argument.
  TypedMap (*map)(Function function, DType dtype, DType result);
  RunningSum (*running_sum)(DType dtype);
  /// c = a b, for dense matrices of float64 that are not empty.
  void (*multiply)(const double* a, const double* b, double* c, int64_t rows, int64_t depth, int64_t columns);
};

const TypedKernels& typed_kernels(Isa isa);

}  // namespace ingot::cpu
