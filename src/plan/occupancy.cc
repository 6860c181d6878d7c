#include "plan/occupancy.h"

#include <algorithm>

namespace ingot {
namespace {

void join_range(std::vector<Occupancy::Range>& ranges, Occupancy::Range added) {
  const auto first = std::ranges::lower_bound(ranges, added.first, {}, &Occupancy::Range::second);
  const auto end = std::ranges::upper_bound(first, ranges.end(), added.second, {}, &Occupancy::Range::first);
  if (first == end) {
    ranges.insert(first, added);
    return;
  }
  *first = {std::min(added.first, first->first), std::max(added.second, end[-1].second)};
  ranges.erase(first + 1, end);
}

}  // namespace

void Occupancy::for_nodes_over(size_t first, size_t last, auto&& visit) const {
  for (size_t begin = layers_ + first, end = layers_ + last + 1; begin < end; begin /= 2, end /= 2) {
    if (begin % 2 == 1) visit(begin++);
    if (end % 2 == 1) visit(--end);
  }
}

void Occupancy::add(size_t first, size_t last, Range bytes) {
  for_nodes_over(first, last, [&](size_t node) { join_range(spanning_[node], bytes); });
  for (size_t node = layers_ + first; node > 0; node /= 2) join_range(starting_[node], bytes);
}

std::vector<Occupancy::Range> Occupancy::during(size_t first, size_t last) const {
  std::vector<Range> found;
  const auto take = [&](const Ranges& ranges) { found.insert(found.end(), ranges.begin(), ranges.end()); };
  for (size_t node = layers_ + first; node > 0; node /= 2) take(spanning_[node]);
  for_nodes_over(first, last, [&](size_t node) { take(starting_[node]); });
  return found;
}

}  // namespace ingot
