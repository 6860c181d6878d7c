#include "inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "parse.h"
#include "report.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

std::vector<std::string> expand_folder(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return {path};
  std::vector<std::string> paths = list_pictures(path);
  if (paths.empty()) throw Error(ErrorCode::invalid_argument, path + ": the folder holds no pictures");
  return paths;
}

void read_pictures(GivenInput& input) {
  const auto array = std::find_if(input.paths.begin(), input.paths.end(), is_array_file);
  if (array == input.paths.end()) {
    for (const std::string& path : input.paths) {
      input.pictures.push_back(read_picture(path));
      show_progress("Reading pictures", std::ssize(input.pictures), std::ssize(input.paths));
    }
  } else if (input.paths.size() > 1) {
    throw CLI::ValidationError("--input", *array + " must be its input's only file; name each input, as in NAME=FILE");
  }
}

}  // namespace

bool is_array_file(const std::string& path) { return extension_of(path) == ".npy" || extension_of(path) == ".npz"; }

std::vector<GivenInput> read_input_files(const std::vector<InputFile>& files) {
  std::vector<GivenInput> given;
  for (const InputFile& file : files) {
    auto input =
        std::find_if(given.begin(), given.end(), [&](const GivenInput& other) { return other.name == file.name; });
    if (input == given.end()) input = given.insert(input, {.name = file.name});
    for (const std::string& path : expand_folder(file.path)) input->paths.push_back(path);
  }
  for (GivenInput& input : given) read_pictures(input);
  return given;
}

Tensor input_tensor(const GivenInput& input, const Port& port, const Preprocessing& how) {
  const std::string& path = input.paths[0];
  Tensor tensor;
  try {
    tensor = input.pictures.empty() ? read_npy(path, port.dtype) : preprocess(input.pictures, port, how);
  } catch (const Error& error) {
    // The reader names the file and `preprocess` the input; the message needs both.
    const std::string other = input.pictures.empty() ? fmt::format("input '{}'", port.name) : path;
    throw Error(error.code(), fmt::format("{}: {}", other, error.what()));
  }
  require_shape(
      port, tensor.shape(),
      input.paths.size() == 1 ? path : fmt::format("the batch of {} pictures from {}", input.paths.size(), path));
  return tensor;
}

Port port_of(const Value& value) {
  return {value.name(), value.dtype(), value.has_shape() ? value.shape() : Shape(), value.has_shape()};
}

Port find_input(const Graph& graph, const std::string& name) {
  const std::vector<Value> inputs = graph.inputs();
  std::string names;
  for (const Value& input : inputs) {
    if (input.name() == name || (name.empty() && inputs.size() == 1)) return port_of(input);
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", input.name());
  }
  const std::string problem =
      name.empty() ? "an input must be named, as in NAME=..." : fmt::format("there is no input '{}'", name);
  throw Error(ErrorCode::invalid_argument,
              fmt::format("{}; the model has {}", problem, names.empty() ? "none" : names));
}

void require_shape(const Port& port, const Shape& shape, const std::string& source) {
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == kFree || b == kFree; };
  if (!port.has_shape || std::equal(shape.begin(), shape.end(), port.shape.begin(), port.shape.end(), agree)) return;
  throw Error(ErrorCode::invalid_argument, fmt::format("input '{}' needs shape {}, but {} has shape {}", port.name,
                                                       to_string(port.shape), source, to_string(shape)));
}

int height_axis(const Shape& shape, PictureLayout layout) {
  if (layout != PictureLayout::automatic) return layout == PictureLayout::channels_last ? 1 : 2;
  return shape[1] != 1 && shape[1] != 3 && (shape[3] == 1 || shape[3] == 3) ? 1 : 2;
}

}  // namespace ingot::cli
