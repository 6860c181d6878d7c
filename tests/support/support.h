// Helpers for every C++ test. Tests run in the repository's root.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "ingot/ingot.h"

namespace ingot::test {

/// Seeded: floats uniform in [-scale, scale], integers over their whole range (within ±100 from 32 bits up).
Tensor random_tensor(const Shape& shape, unsigned seed, DType dtype = DType::float32, double scale = 1);
/// Random tensors for every input of `graph`, with `free_size` for each free dimension.
TensorMap random_inputs(const Graph& graph, int64_t free_size = 1, unsigned seed = 1);

/// Types and shapes are equal, and no element is further off than `tolerance` times the largest finite magnitude in
/// `want`. For integer tensors `tolerance` counts steps. NaNs and infinities must match.
testing::AssertionResult is_close(const Tensor& got, const Tensor& want, double tolerance = 0);

/// The graph's outputs, node by node from the reference operators.
TensorMap reference_outputs(const Graph& graph, const TensorMap& inputs);
/// Builds an engine, runs it with fallback off, and compares every output with `reference_outputs`.
testing::AssertionResult matches_reference(const Graph& graph, const TensorMap& inputs, ContextOptions options,
                                           double tolerance);

/// `work` throws an `Error` whose message holds `text`.
testing::AssertionResult fails_with(const std::function<void()>& work, const std::string& text);

/// A path in the folder of third-party models and data (`INGOT_TEST_DATA`, or ../shared); empty if it is not there.
std::string shared_data(const std::string& relative_path);

/// A folder that is removed with the object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string path(const std::string& name = "") const { return root_ + "/" + name; }
  /// Writes a file and returns its path.
  std::string write(const std::string& name, std::string_view contents) const;

 private:
  std::string root_;
};

}  // namespace ingot::test
