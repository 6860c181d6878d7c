// Samples that run together, and their shares of the results.
#pragma once

#include <map>
#include <span>

#include "ingot/engine.h"

namespace ingot::cli {

/// Whether `output` has the form of DetectionOutput's rows.
bool holds_detections(const Tensor& output);
/// The first size that all the tensors have; 0 if they have none in common.
int64_t row_count(const TensorMap& tensors);
/// Along the first axis, with copies of the last row up to `rows`.
TensorMap join_rows(std::span<const TensorMap* const> samples, int64_t rows);
/// A copy of `count` rows of every tensor.
TensorMap take_rows(const TensorMap& tensors, int64_t first, int64_t count);

/// Which samples an engine may run at once without one changing another's answer. For one thread at a time.
class Batching {
 public:
  Batching(Engine engine, int64_t most_rows);

  int64_t most_rows() const { return most_rows_; }
  /// Whether `sample` and others of its shapes can make a batch of `rows`.
  bool allows(const TensorMap& sample, int64_t rows);
  /// The rows that such a batch is filled up to.
  int64_t filled(int64_t rows) const { return std::max(rows, fixed_rows_); }
  static bool are_alike(const TensorMap& a, const TensorMap& b);

 private:
  Engine engine_;
  int64_t fixed_rows_ = kFree, most_rows_;
  std::map<std::map<std::string, Shape>, bool> known_;
};

}  // namespace ingot::cli
