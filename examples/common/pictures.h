// For the applications that take pictures and write pictures.
#pragma once

#include <string>
#include <vector>

#include "common/runner.h"

namespace examples {

/// `paths`, with each folder replaced by its pictures. Throws if that leaves none.
std::vector<std::string> find_pictures(const std::vector<std::string>& paths, ingot::FileGuard& files);

/// `graph`, quantised if the runner's precision is INT8, taking uint8 RGB pictures and doing `how` on the device.
ingot::Graph taking_pictures(const ingot::Graph& graph, const ingot::Preprocessing& how, Runner& runner,
                             const std::vector<std::string>& own_pictures);

/// "FOLDER/STEM_`suffix`" for each picture, with a number in it if an earlier one has the same stem.
std::vector<std::string> result_paths(const std::vector<std::string>& pictures, const std::string& folder,
                                      const std::string& suffix, ingot::FileGuard& files);

}  // namespace examples
