// What every way to run a Loop has in common.
#pragma once

#include "base/error.h"
#include "ingot/graph.h"
#include "ingot/library.h"

namespace ingot {

bool is_true(const Tensor& condition);

/// The shape of a scanned result that the body declares as `declared`, before the first pass.
Shape no_passes_shape(const Value& declared);
/// Its shape once more passes have each given an `item`. Throws if that is unlike the earlier ones.
Shape after_passes(const Shape& stack, Shape item, int64_t passes);

/// Loops inside a loop share its count, or a few of them nested could run for years.
class IterationCount {
 public:
  IterationCount() {
    if (depth_++ == 0) count_ = 0;
  }
  IterationCount(const IterationCount&) = delete;
  IterationCount& operator=(const IterationCount&) = delete;
  ~IterationCount() { --depth_; }

  void add(int64_t passes) const {
    count_ += passes;
    INGOT_CHECK(count_ <= most_, limit_exceeded, "the loop is past the limit of {} iterations", most_);
  }

 private:
  static inline thread_local int depth_ = 0;
  static inline thread_local int64_t count_ = 0;
  const int64_t most_ = limits().loop_iterations;
};

}  // namespace ingot
