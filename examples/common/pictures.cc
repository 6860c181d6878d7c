#include "common/pictures.h"

#include <fmt/core.h>

#include <filesystem>
#include <set>

namespace examples {

std::vector<std::string> find_pictures(const std::vector<std::string>& paths, ingot::FileGuard& files) {
  if (paths.empty()) throw UsageError("give pictures or folders with -i");
  std::vector<std::string> pictures;
  for (const std::string& path : paths) {
    const std::vector<std::string> found =
        std::filesystem::is_directory(path) ? ingot::list_pictures(path) : std::vector{path};
    pictures.insert(pictures.end(), found.begin(), found.end());
  }
  if (pictures.empty()) throw std::runtime_error("there are no pictures in " + paths[0]);
  for (const std::string& picture : pictures) files.reads(picture);
  return pictures;
}

ingot::Graph taking_pictures(const ingot::Graph& graph, const ingot::Preprocessing& how, Runner& runner,
                             const std::vector<std::string>& own_pictures) {
  const ingot::Value input = graph.inputs().at(0);
  const PictureReader read = [&](const std::string& path, const ingot::Port& port) {
    return ingot::preprocess({ingot::read_picture(path)}, port, how);
  };
  const ingot::Batches own_inputs = numbered_batches(own_pictures.size(), [&](size_t i) -> ingot::TensorMap {
    return {{input.name(), read(own_pictures[i], {input.name(), input.dtype(), input.shape()})}};
  });
  // Calibration comes first, because .batch files hold samples that are already pre-processed.
  return ingot::add_preprocessing(runner.quantized(graph, own_inputs, read), how);
}

std::vector<std::string> result_paths(const std::vector<std::string>& pictures, const std::string& folder,
                                      const std::string& suffix, ingot::FileGuard& files) {
  std::set<std::string> used;
  std::vector<std::string> paths;
  for (const std::string& picture : pictures) {
    const std::string stem = std::filesystem::path(picture).stem();
    std::string name = fmt::format("{}_{}", stem, suffix);
    for (int copy = 2; !used.insert(name).second; ++copy) name = fmt::format("{}_{}_{}", stem, copy, suffix);
    files.writes(paths.emplace_back(std::filesystem::path(folder) / name));
  }
  return paths;
}

}  // namespace examples
