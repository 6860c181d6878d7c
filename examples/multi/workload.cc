#include "multi/workload.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <random>

#include "common/command_line.h"
#include "multi/layer_table.h"

namespace examples {
namespace {

using namespace ingot;

bool has_extension(const std::string& path, std::initializer_list<std::string_view> extensions) {
  std::string own = std::filesystem::path(path).extension();
  for (char& c : own) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return std::ranges::count(extensions, own) > 0;
}

bool is_floating(DType dtype) { return dtype <= DType::float64; }

/// A free batch is taken as 1.
Shape settled_shape(const Port& port) {
  Shape shape = port.shape;
  if (!shape.empty() && shape[0] == kFree) shape[0] = 1;
  if (!port.has_shape || std::ranges::count(shape, kFree) > 0) {
    throw std::runtime_error(fmt::format("input '{}' has free sizes, so it needs a .npy file or a picture", port.name));
  }
  return shape;
}

/// 0 if only a run can tell.
int64_t class_count(const Port& scores) {
  int64_t count = scores.has_shape ? 1 : 0;
  for (size_t axis = scores.shape.size() > 1 ? 1 : 0; axis < scores.shape.size(); ++axis) {
    count *= scores.shape[axis] == kFree ? 0 : scores.shape[axis];
  }
  return count;
}

Tensor seeded_input(const Port& port) {
  Tensor values(DType::float32, settled_shape(port));
  std::minstd_rand random;
  // Wider integers are indices or masks, for which only small values are safe.
  std::uniform_real_distribution<float> spread(0, is_floating(port.dtype) ? 1 : size_of(port.dtype) == 1 ? 128 : 2);
  for (float& value : values.values<float>()) value = spread(random);
  return values.cast(port.dtype);
}

Tensor read_input(const std::string& path, const Port& port, const Preprocessing& how) {
  if (has_extension(path, {".npy"})) return read_npy(path, port.dtype);
  if (has_extension(path, {".bin", ".raw"})) {
    Tensor tensor = read_raw(path, 0, settled_shape(port), port.dtype);
    if (std::filesystem::file_size(path) == tensor.bytes()) return tensor;
    throw std::runtime_error(fmt::format("{}: has {} bytes, but input '{}' takes {}", path,
                                         std::filesystem::file_size(path), port.name, tensor.bytes()));
  }
  Tensor one = preprocess({read_picture(path)}, port, is_floating(port.dtype) ? how : Preprocessing());
  if (port.shape.size() != 4 || port.shape[0] <= 1) return one;
  Shape shape = one.shape();
  shape[0] = port.shape[0];
  Tensor batch(one.dtype(), shape);
  for (size_t offset = 0; offset < batch.bytes(); offset += one.bytes()) {
    std::memcpy(static_cast<std::byte*>(batch.data()) + offset, one.data(), one.bytes());
  }
  return batch;
}

Engine engine_with_outputs(Graph graph, const std::vector<std::string>& names, const EngineOptions& options = {}) {
  const auto found = std::ranges::find_if(names, [&](const std::string& name) { return graph.contains(name); });
  if (found != names.end()) {
    graph.clear_outputs();
    graph.output(graph.value(*found));
  }
  return Engine(graph, options);
}

Engine load_engine(WorkloadFiles& files, const WorkloadOptions& options) {
  if (has_extension(files.model, {".json"})) {
    const TableNetwork table = read_layer_table(files.model, {files.weights, options.random_weights});
    if (files.inputs.empty() && !table.input_file.empty()) files.inputs = {table.input_file};
    files.weights = table.weights_file;
    return engine_with_outputs(table.graph, options.outputs);
  }
  if (!has_extension(files.model, {".ingot"})) {
    return engine_with_outputs(import_model(files.model, {.weights = files.weights}), options.outputs);
  }
  const Engine stored = Engine::load(files.model, {.use_cached_code = !options.ignore_cached_code});
  return options.outputs.empty() ? stored : engine_with_outputs(stored.graph(), options.outputs, stored.options());
}

}  // namespace

std::vector<WorkloadFiles> group_files(const std::vector<std::string>& paths) {
  std::vector<WorkloadFiles> groups;
  for (const std::string& path : paths) {
    if (groups.empty() || has_extension(path, {".ingot", ".onnx", ".prototxt", ".uff", ".tflite", ".json"})) {
      groups.push_back({path});
    } else if (has_extension(path, {".caffemodel", ".data"})) {
      groups.back().weights = path;
    } else if (has_extension(path, {".txt", ".labels"})) {
      groups.back().labels = path;
    } else {
      groups.back().inputs.push_back(path);
    }
  }
  return groups;
}

Workload load_workload(const WorkloadFiles& files, const WorkloadOptions& options) {
  WorkloadFiles found = files;
  Workload workload{std::filesystem::path(files.model).filename(), load_engine(found, options), {}, {}, found};
  const std::vector<Port>& ports = workload.engine.inputs();
  if (found.inputs.size() > ports.size()) {
    throw UsageError(
        fmt::format("{} input files follow {}, which takes {}", found.inputs.size(), files.model, ports.size()));
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    const bool has_file = i < found.inputs.size();
    if (!has_file) note(fmt::format("{}: input '{}' has no file, so it is random", workload.name, ports[i].name));
    workload.inputs[ports[i].name] =
        has_file ? read_input(found.inputs[i], ports[i], options.pictures) : seeded_input(ports[i]);
  }
  if (!files.labels.empty()) workload.labels = read_labels(files.labels, class_count(workload.engine.outputs()[0]));
  return workload;
}

bool is_identical(const TensorMap& a, const TensorMap& b) {
  return std::ranges::equal(a, b, [](const auto& one, const auto& other) {
    const Tensor& x = one.second;
    const Tensor& y = other.second;
    return x.shape() == y.shape() && x.dtype() == y.dtype() && std::memcmp(x.data(), y.data(), x.bytes()) == 0;
  });
}

}  // namespace examples
