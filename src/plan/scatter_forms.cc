// An assignment to a slice is exported with an index for each of its elements, which outweigh the elements themselves.
#include <algorithm>

#include "base/shape.h"
#include "ingot/ops.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// Whether the tuples count through the box from `first` to `last`, in row-major order.
bool counts_through(std::span<const int64_t> tuples, const Ints& first, const Ints& last) {
  Ints next = first;
  for (auto tuple = tuples.begin(); tuple != tuples.end(); tuple += std::ssize(next)) {
    if (!std::equal(next.begin(), next.end(), tuple)) return false;
    for (size_t axis = next.size(); axis-- > 0 && next[axis]++ == last[axis];) next[axis] = first[axis];
  }
  return true;
}

/// Joins `box`, which takes the place of `data` from `starts` on, with the rest of that, one axis after another.
Value surrounded(Value box, const Value& data, Ints starts) {
  Ints ends(starts.size());
  for (size_t axis = 0; axis < starts.size(); ++axis) ends[axis] = starts[axis] + box.shape()[axis];
  for (auto axis = std::ssize(starts); axis-- > 0;) {
    std::vector<Value> parts;
    const auto add_range = [&](int64_t start, int64_t end) {
      starts[axis] = start;
      ends[axis] = end;
      if (start < end) parts.push_back(add_op(Op::Slice, {data, ints_like(data, starts), ints_like(data, ends)}));
    };
    const int64_t end = ends[axis];
    add_range(0, starts[axis]);
    parts.push_back(box);
    add_range(end, data.shape()[axis]);
    starts[axis] = 0;
    if (parts.size() > 1) box = concat(parts, axis);
  }
  return box;
}

}  // namespace

Value scatter_of_box(const Node& node, const std::vector<Value>& inputs) {
  const Tensor& indices = inputs[1].constant();
  Shape box = inputs[0].shape();
  // Around a small box, the joins would cost more than its indices do.
  if (!indices || indices.size() == 0 || indices.dtype() != DType::int64 || attr::reduction(node) != "none" ||
      2 * element_count(inputs[2].shape()) < element_count(box))
    return {};
  const auto tuples = indices.values<int64_t>();
  const Ints first(tuples.begin(), tuples.begin() + indices.shape().back());
  const Ints last(tuples.end() - indices.shape().back(), tuples.end());
  for (size_t axis = 0; axis < first.size(); ++axis) {
    if (first[axis] < 0 || last[axis] < first[axis] || last[axis] >= box[axis]) return {};
    box[axis] = last[axis] - first[axis] + 1;
  }
  if (element_count(box) != element_count(inputs[2].shape()) || !counts_through(tuples, first, last)) return {};
  return surrounded(reshape_to(inputs[2], box), inputs[0], first);
}

}  // namespace ingot
