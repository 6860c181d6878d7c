#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "base/shape.h"

namespace ingot::cpu {

/// The elements of a dense shape as runs, and where a few other tensors have each. Neighbouring axes that all of those
/// cross evenly are merged.
class StridedRuns {
 public:
  using Offsets = std::array<int64_t, 3>;

  StridedRuns(const Shape& shape, const std::vector<Shape>& strides) {
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      Loop loop{shape[axis]};
      bool merges = !loops_.empty();
      for (size_t i = 0; i < strides.size(); ++i) {
        loop.steps.at(i) = strides[i][axis];
        merges = merges && loop.steps.at(i) == loops_.back().steps.at(i) * loops_.back().size;
      }
      merges ? void(loops_.back().size *= loop.size) : loops_.push_back(loop);
    }
    if (loops_.empty()) loops_.push_back({1});
  }

  /// From one element of a run to the next.
  const Offsets& steps() const { return loops_[0].steps; }

  /// Calls `visit(first, count, offsets)` for the runs of elements [first, last), with at most `most` in each.
  template <class Visit>
  void for_each(int64_t first, int64_t last, int64_t most, const Visit& visit) const {
    while (first < last) {
      Offsets offsets{};
      int64_t rest = first;
      for (const Loop& loop : loops_) {
        for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += rest % loop.size * loop.steps[i];
        rest /= loop.size;
      }
      const int64_t count = std::min({most, last - first, loops_[0].size - first % loops_[0].size});
      visit(first, count, offsets);
      first += count;
    }
  }

 private:
  struct Loop {
    int64_t size;
    Offsets steps = {};
  };

  std::vector<Loop> loops_;  ///< Innermost first.
};

}  // namespace ingot::cpu
