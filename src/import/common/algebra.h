// Short forms for importers. A size is an int64 vector of one element, which is a constant wherever it is known, so one
// rule serves fixed and free dimensions. Unless it says so, a function here needs no rank.
#pragma once

#include <functional>
#include <limits>

#include "base/dtype.h"
#include "base/shape.h"
#include "import/common/lowering.h"
#include "ingot/ops.h"
#include "passes/match.h"

namespace ingot::algebra {

inline constexpr int64_t kToEnd = std::numeric_limits<int64_t>::max();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// An int64 scalar in the graph of `beside`.
Value index_like(const Value& beside, int64_t value);
/// Whether `x` is given, and not known to be empty.
bool has_elements(const Value& x);

/// Every element of `x` in a vector.
Value as_vector(const Value& x);
Value as_scalar(const Value& x);
/// `x`, which has `rank` axes even if the graph does not know it yet.
Value with_rank(const Value& x, int rank);

Value shape_of(const Value& x);
/// The sizes of axes `first:last`, by Python's rule.
Value sizes_in(const Value& x, int64_t first, int64_t last = kToEnd);
Value size_at(const Value& x, int64_t axis);
/// The number of elements that axes `first:last` span.
Value count_in(const Value& x, int64_t first, int64_t last = kToEnd);
/// Reshapes to `sizes` joined end to end, among which 0 is a size like any other.
Value reshape_to(const Value& x, const std::vector<Value>& sizes);
Value expand_to(const Value& x, const std::vector<Value>& sizes);
/// 0, 1, ... up to `size`.
Value indices_below(const Value& size);
/// The part of one axis between two sizes.
Value slice_between(const Value& x, int64_t axis, const Value& start, const Value& stop);
/// Entry `index` of an axis, without that axis.
Value entry_at(const Value& x, int64_t axis, int64_t index);
Value reversed(const Value& x, int64_t axis);
/// The first `count` parts of an axis, of which part i is `size(i)` long.
std::vector<Value> split_axis(const Value& x, int64_t axis, int64_t count, const std::function<Value(int64_t)>& size);

// These need the rank.
Value move_axis(const Value& x, int64_t from, int64_t to);
/// A vector, shaped to broadcast along one axis of `x`.
Value along_axis(const Value& vector, const Value& x, int64_t axis);
/// The axes of `x` from `first` on.
Ints axes_from(const Value& x, int64_t first);

Value equal(const Value& a, const Value& b);
Value less(const Value& a, const Value& b);
Value at_most(const Value& a, const Value& b);
Value both(const Value& a, const Value& b);
Value where(const Value& condition, const Value& a, const Value& b);
/// `x` where the condition holds, and `number` elsewhere.
Value keep_where(const Value& condition, const Value& x, double number = 0);
Value magnitude(const Value& x);
Value above_or_zero(const Value& x, double threshold);
/// x + addend, which may be left out.
Value plus(const Value& x, const Value& addend);

}  // namespace ingot::algebra
