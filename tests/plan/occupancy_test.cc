#include "plan/occupancy.h"

#include <gtest/gtest.h>

#include <bitset>
#include <random>

namespace ingot::test {
namespace {

TEST(Occupancy, AgreesWithATableOfEveryByteAtEveryLayer) {
  using Row = std::bitset<512>;
  const auto row_of = [](Occupancy::Range range) {
    return (~Row() >> (512 - (range.second - range.first))) << range.first;
  };
  std::minstd_rand random;
  for (size_t layers = 1; layers < 24; ++layers) {
    Occupancy occupancy(layers);
    std::vector<Row> table(layers);
    for (int round = 0; round < 100; ++round) {
      const size_t first = random() % layers;
      const size_t last = first + random() % (layers - first);
      Row want;
      Row got;
      for (size_t layer = first; layer <= last; ++layer) want |= table[layer];
      for (const Occupancy::Range& range : occupancy.during(first, last)) got |= row_of(range);
      ASSERT_EQ(got, want);

      const size_t start = random() % 500;
      const Occupancy::Range added(start, start + 1 + random() % 12);
      occupancy.add(first, last, added);
      for (size_t layer = first; layer <= last; ++layer) table[layer] |= row_of(added);
    }
  }
}

}  // namespace
}  // namespace ingot::test
