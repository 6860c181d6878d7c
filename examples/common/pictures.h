// For the applications that take pictures and write pictures.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/runner.h"

namespace examples {

/// `paths`, with each folder replaced by its pictures. Throws if that leaves none.
std::vector<std::string> find_pictures(const std::vector<std::string>& paths);

/// `graph`, quantised if the runner's precision is INT8, taking uint8 RGB pictures and doing `how` on the device.
ingot::Graph taking_pictures(const ingot::Graph& graph, const ingot::Preprocessing& how, const Runner& runner,
                             const std::vector<std::string>& own_pictures);

/// Names results after their pictures, in a folder that is made if need be.
class ResultPaths {
 public:
  explicit ResultPaths(std::string folder);
  /// "FOLDER/STEM_`suffix`", with a number in it if another picture had the same stem.
  std::string next(const std::string& picture_path, const std::string& suffix);

 private:
  std::string folder_;
  std::set<std::string> used_;
};

}  // namespace examples
