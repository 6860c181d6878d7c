// Where the elements of a tensor lie inside another, whatever its shape.
#pragma once

#include <optional>
#include <vector>

#include "ingot/tensor.h"

namespace ingot {

struct Run {
  int64_t size = 1, stride = 0;  ///< In elements.

  bool operator==(const Run&) const = default;
};

/// Nested runs that go through the elements in row-major order, outermost first.
using Spread = std::vector<Run>;

/// That of a tensor whose rows are `pitch` elements apart.
Spread spread_of_rows(const Shape& shape, int64_t pitch);
/// The runs of each axis, at least one for each. Nothing if an axis would end inside a run that it does not divide.
std::optional<std::vector<Spread>> split_by_axis(const Spread& spread, const Shape& shape);
/// The opposite, in as few runs as will do, but at least one.
Spread joined(const std::vector<Spread>& axes);

}  // namespace ingot
