// What every application does with its network: build or load, calibrate, run, time and save.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/command_line.h"
#include "ingot/ingot.h"

namespace examples {

/// For calibration: turns a picture file into one sample of an input.
using PictureReader = std::function<ingot::Tensor(const std::string& path, const ingot::Port& input)>;

class Runner {
 public:
  /// Adds the options for the device, the precision, the engine file and INT8. `name` is the application's.
  Runner(CommandLine& command_line, const std::string& name);

  /// Takes the application's own inputs and outputs, all before `start`, so that none replaces another.
  ingot::FileGuard& files() { return files_; }
  /// Loads the engine, or else builds it from the graph that `network` gives.
  const ingot::Engine& start(const std::function<ingot::Graph()>& network);
  /// `graph`, quantised if the precision is INT8. With no `--calibrate` and no cache, the samples are `own_inputs`.
  ingot::Graph quantized(const ingot::Graph& graph, const ingot::Batches& own_inputs,
                         const PictureReader& read_picture = {});
  ingot::TensorMap run(const ingot::TensorMap& inputs);
  /// Prints the inference time, and saves the engine with the kernels that the runs needed.
  void finish() const;

 private:
  ingot::ContextOptions options_;
  int64_t threads_ = 0;
  bool no_fallback_ = false;
  std::string load_path_;
  bool ignore_cached_code_ = false;
  std::string save_path_;

  std::string samples_path_;
  std::string default_cache_path_;
  std::string cache_path_;
  bool recalibrate_ = false;
  ingot::BatchOptions batch_options_;
  ingot::QuantizeOptions quantize_options_;

  ingot::FileGuard files_;
  std::optional<ingot::Context> context_;
  double milliseconds_ = 0;
  int64_t runs_ = 0;
};

/// Throws if there is none of that name, as when the engine is another application's.
const ingot::Tensor& output(const ingot::TensorMap& outputs, const std::string& name);

/// `count` batches, each made by `batch` from its number.
ingot::Batches numbered_batches(size_t count, const std::function<ingot::TensorMap(size_t)>& batch);

}  // namespace examples
