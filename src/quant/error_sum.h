#pragma once

#include "ingot/tensor.h"

namespace ingot {

/// The error that ingot/compare.h defines, over any number of pairs of tensors.
class ErrorSum {
 public:
  void add(const Tensor& got, const Tensor& want);
  double value() const;

 private:
  double difference_ = 0;
  double size_ = 0;
  bool counts_elements_ = false;
};

double error_of(const Tensor& got, const Tensor& want);

}  // namespace ingot
