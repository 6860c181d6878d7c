// What the readers of the forms of label file share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ingot {

struct NumberedLabel {
  int64_t number = 0;
  std::string name;
};

/// The names by class. `classes` is 0 if it is not known. Throws if a number is repeated, or if nothing tells whether
/// number 1 is the first class or the second.
std::vector<std::string> labels_by_number(const std::vector<NumberedLabel>& entries, int64_t classes);

std::vector<std::string> parse_json_labels(const std::string& text, int64_t classes);

}  // namespace ingot
