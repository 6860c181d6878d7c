#include "save.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "report.h"
#include "results.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

std::string names_path(const std::string& folder) { return folder + "/outputs.json"; }
std::string array_path(const std::string& folder, size_t output) { return fmt::format("{}/{}.npy", folder, output); }
std::string array_path(const std::string& folder, size_t output, size_t run) {
  return fmt::format("{}/{}-{}.npy", folder, output, run);
}

/// What one run on the whole batch would have given. No tensor unless each run gave one item of the same shape.
Tensor joined_output(const std::vector<TensorMap>& runs, const std::string& name) {
  if (std::ranges::any_of(runs, &TensorMap::empty)) return {};
  const Tensor& first = runs[0].at(name);
  if (runs.size() == 1) return first;
  Shape shape = first.shape();
  const auto differs = [&](const TensorMap& run) { return run.at(name).shape() != shape; };
  if (shape.empty() || shape[0] != 1 || std::any_of(runs.begin(), runs.end(), differs)) return {};
  shape[0] = std::ssize(runs);
  Tensor batch(first.dtype(), shape);
  for (size_t run = 0; run < runs.size() && first.size() > 0; ++run) {
    std::memcpy(static_cast<std::byte*>(batch.data()) + run * first.bytes(), runs[run].at(name).data(), first.bytes());
  }
  if (std::all_of(runs.begin(), runs.end(), [&](const TensorMap& run) { return holds_detections(run.at(name)); })) {
    // Each row starts with the number of its item.
    for (int64_t row = 0; row < shape[0] * shape[2]; ++row) {
      const int64_t item = row / shape[2];
      batch.values<float>()[row * shape[3]] = static_cast<float>(item);
    }
  }
  return batch;
}

}  // namespace

void save_outputs(const std::string& folder, const std::vector<std::string>& names,
                  const std::vector<TensorMap>& runs) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw Error(ErrorCode::io, fmt::format("{}: cannot make the folder: {}", folder, error.message()));
  for (size_t i = 0; i < names.size(); ++i) {
    if (const Tensor batch = joined_output(runs, names[i])) {
      write_npy(array_path(folder, i), batch);
      continue;
    }
    for (size_t run = 0; run < runs.size(); ++run) {
      if (!runs[run].empty()) write_npy(array_path(folder, i, run), runs[run].at(names[i]));
    }
    print_message(fmt::format("the pictures' results for '{}' do not form one batch, so they are in {} to {}", names[i],
                              array_path(folder, i, 0), array_path(folder, i, runs.size() - 1)));
  }
  std::ofstream file(names_path(folder));
  file << json_text(names) << std::flush;
  if (!file) throw Error(ErrorCode::io, names_path(folder) + ": cannot write");
}

std::vector<std::string> saved_paths(const std::string& folder, size_t outputs, size_t runs) {
  if (folder.empty()) return {};
  std::vector<std::string> paths = {names_path(folder)};
  for (size_t i = 0; i < outputs; ++i) {
    paths.push_back(array_path(folder, i));
    for (size_t run = 0; runs > 1 && run < runs; ++run) paths.push_back(array_path(folder, i, run));
  }
  return paths;
}

}  // namespace ingot::cli
