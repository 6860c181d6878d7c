#include "plan/spread.h"

#include <algorithm>
#include "base/shape.h"

namespace ingot {

Spread spread_of_rows(const Shape& shape, int64_t pitch) {
  if (shape.empty()) return {{1, 1}};
  return joined({{{element_count(shape, 0, rank_of(shape) - 1), pitch}, {shape.back(), 1}}});
}

std::optional<std::vector<Spread>> split_by_axis(const Spread& spread, const Shape& shape) {
  std::vector<Spread> axes(shape.size());
  Spread left = spread;
  for (size_t axis = shape.size(); axis-- > 0;) {
    for (int64_t size = shape[axis]; size > 1;) {
      Run& run = left.back();
      const int64_t taken = std::min(size, run.size);
      if (size % taken != 0 || run.size % taken != 0) return std::nullopt;
      axes[axis].insert(axes[axis].begin(), {taken, run.stride});
      size /= taken;
      run = {run.size / taken, run.stride * taken};
      if (run.size == 1) left.pop_back();
    }
    if (axes[axis].empty()) axes[axis].emplace_back();
  }
  return axes;
}

Spread joined(const std::vector<Spread>& axes) {
  Spread spread;
  for (const Spread& axis : axes) {
    for (const Run& run : axis) {
      if (run.size == 1) continue;
      if (!spread.empty() && spread.back().stride == run.size * run.stride) {
        spread.back() = {spread.back().size * run.size, run.stride};
      } else {
        spread.push_back(run);
      }
    }
  }
  return spread.empty() ? Spread{{1, 1}} : spread;
}

}  // namespace ingot
