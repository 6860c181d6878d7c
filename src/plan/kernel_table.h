// What the backends' kernel tables have in common.
#pragma once

#include "ingot/ops.h"
#include "plan/schedule.h"

namespace ingot {

/// Gives a kernel's row the parts of a small graph that the kernel runs. The tests draw them at random.
class Example {
 public:
  virtual ~Example() = default;
  virtual int64_t size(int64_t least, int64_t most) = 0;
  virtual Value input(const Shape& shape, DType dtype) = 0;
  virtual Value weights(const Shape& shape, DType dtype) = 0;

  Value input(const Shape& shape) { return input(shape, DType::float32); }
  Value weights(const Shape& shape) { return weights(shape, DType::float32); }
  Value picture(int64_t channels, DType dtype = DType::float32) {
    return input({size(1, 2), channels, size(5, 14), size(5, 14)}, dtype);
  }
  /// Of either sign, into an axis of that length.
  Value indices(const Shape& shape, int64_t length);
};

/// How quickly one tier of kernels works on a device.
struct Rates {
  double flops_per_microsecond = 0;
  double bytes_per_microsecond = 0;
  double start_microseconds = 0;

  /// For a layer that is bound by its products, or by the tensors that it reads and writes.
  double microseconds(const Schedule& schedule, const Layer& layer) const;
};

}  // namespace ingot
