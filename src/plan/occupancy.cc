#include "plan/occupancy.h"

#include <algorithm>

namespace ingot {
namespace {

void join_range(std::map<size_t, size_t>& ranges, Occupancy::Range added) {
  auto next = ranges.upper_bound(added.second);
  while (next != ranges.begin() && std::prev(next)->second >= added.first) {
    const auto touching = std::prev(next);
    added = {std::min(added.first, touching->first), std::max(added.second, touching->second)};
    ranges.erase(touching);
  }
  ranges.insert(next, added);
}

}  // namespace

std::vector<size_t> Occupancy::nodes_over(size_t first, size_t last) const {
  std::vector<size_t> nodes;
  for (size_t begin = layers_ + first, end = layers_ + last + 1; begin < end; begin /= 2, end /= 2) {
    if (begin % 2 == 1) nodes.push_back(begin++);
    if (end % 2 == 1) nodes.push_back(--end);
  }
  return nodes;
}

void Occupancy::add(size_t first, size_t last, Range bytes) {
  for (const size_t node : nodes_over(first, last)) join_range(spanning_[node], bytes);
  for (size_t node = layers_ + first; node > 0; node /= 2) join_range(starting_[node], bytes);
}

std::vector<Occupancy::Range> Occupancy::during(size_t first, size_t last) const {
  std::vector<Range> found;
  const auto take = [&](const Ranges& ranges) { found.insert(found.end(), ranges.begin(), ranges.end()); };
  for (size_t node = layers_ + first; node > 0; node /= 2) take(spanning_[node]);
  for (const size_t node : nodes_over(first, last)) take(starting_[node]);
  return found;
}

}  // namespace ingot
