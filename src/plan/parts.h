// Some elements of a dense tensor, as moves select and order them.
#pragma once

#include <optional>

#include "plan/schedule.h"

namespace ingot {

work::Part whole_part(const Slot& slot);

/// Nothing if an axis of `shape` would span a gap.
std::optional<work::Part> reshaped(const work::Part& part, const Shape& shape);
work::Part transposed(const work::Part& part, const Shape& order);

/// Whether it is a Transpose, Reshape, Slice or Expand with nothing else to do. `layer` may be null.
bool is_plain_move(const Schedule& schedule, const Layer* layer);
/// The result of such a layer, whose input is `part`.
std::optional<work::Part> moved(const Schedule& schedule, const Layer& move, work::Part part);

}  // namespace ingot
