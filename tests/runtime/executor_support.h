// Models and checks for the tests of executors.
#pragma once

#include <cstdlib>
#include <optional>

#include "support/support.h"

namespace ingot::test {

/// `INGOT_TEST_DEVICE`, or the CPU.
inline Device executor_device() {
  const char* name = std::getenv("INGOT_TEST_DEVICE");
  return name ? name : "cpu";
}

/// y = 2x + 1, for "x" of [?, 4].
inline Engine affine_engine() {
  Graph graph;
  graph.output("y", graph.input("x", {kFree, 4}) * 2 + 1);
  return Engine(graph);
}

inline Tensor row_of(float value) { return Tensor::of<float>({1, 4}, {value, value, value, value}); }

/// Classifies "x" of [?, 3, ?, ?].
inline Engine small_classifier_engine() {
  Graph graph;
  Value x = graph.input("x", {kFree, 3, kFree, kFree});
  x = max_pool(relu(conv(x, random_tensor({16, 3, 3, 3}, 1), random_tensor({16}, 2), {.pads = {1}})), {2});
  graph.output("y", linear(flatten(global_average_pool(x)), random_tensor({10, 16}, 3)));
  return Engine(graph);
}

/// Looks up int64 "x" of [?] in a table of 10 rows, so that the data can make a run fail.
inline Engine lookup_engine() {
  Graph graph;
  graph.output("y", gather(random_tensor({10, 8}, 4), graph.input("x", {kFree}, DType::int64)));
  return Engine(graph);
}

/// Waits for the job. Nothing if it succeeded.
inline std::optional<ErrorCode> error_code_of(const Job& job) {
  try {
    job.outputs();
    return std::nullopt;
  } catch (const Error& error) {
    return error.code();
  }
}

}  // namespace ingot::test
