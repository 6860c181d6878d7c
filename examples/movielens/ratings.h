#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace examples {

struct User {
  int32_t id = 0;
  std::vector<int32_t> items;  ///< The films to score. Every user has the same number.
  int32_t expected_item = -1;
  float expected_probability = -1;
};

/// The first `count` users of a movielens_ratings.txt.
std::vector<User> read_ratings(const std::string& path, int64_t count);

}  // namespace examples
