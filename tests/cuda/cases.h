// Small graphs that between them reach every GPU kernel, tile edge and fusion.
#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "cuda/program.h"
#include "cuda/table.h"

namespace ingot::test {

struct GpuCase {
  std::string name;
  /// Adds inputs, and returns the value that becomes the output, if it marks none itself.
  std::function<Value(Graph&)> build;
  Precision precision = Precision::fp32;
  /// For `is_close`. FP16 cases allow a few roundings of 2^-11 each, BF16 cases of 2^-8, and FP32 cases those of
  /// summing in another order.
  double tolerance = 0;
  bool allow_tf32 = false;
  FreeAxes free_axes = FreeAxes::none;

  /// As the backend gets it.
  Graph graph() const;
  cuda::Program program(const cuda::Target& target, int multiprocessors, bool every_variant,
                        ConstantCache& cache) const;

  friend std::ostream& operator<<(std::ostream& stream, const GpuCase& test) { return stream << test.name; }
};

const std::vector<GpuCase>& gpu_cases();
const GpuCase& gpu_case(const std::string& name);
/// What a row of the kernel table gives as its example. Each row has some among `gpu_cases`.
GpuCase example_case(const cuda::Kernel& row, unsigned seed);
/// An integer pointwise convolution and a depthwise one after it, of seeded sizes, strides and padding.
GpuCase random_pair(unsigned seed);
/// Two or three 8-bit dense layers of seeded sizes and zero points, with a strip of rows for each of 4 multiprocessors.
GpuCase random_strip(unsigned seed);

}  // namespace ingot::test
