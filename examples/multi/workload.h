// A model and the inputs to run it on, from files.
#pragma once

#include <string>
#include <vector>

#include "ingot/ingot.h"

namespace examples {

struct WorkloadFiles {
  std::string model;
  std::string weights = {};
  std::string labels = {};
  std::vector<std::string> inputs = {};  ///< In the order of the model's inputs.
};

/// Each model in `paths` takes the files that follow it, by their extensions.
std::vector<WorkloadFiles> group_files(const std::vector<std::string>& paths);

struct WorkloadOptions {
  /// For floating-point inputs. An 8-bit input takes the pixels as they are.
  ingot::Preprocessing pictures = {};
  /// For a layer table that is given no weights.
  bool random_weights = false;
  /// Tensors that replace the outputs of each model that has one of them.
  std::vector<std::string> outputs = {};
  bool ignore_cached_code = false;
};

struct Workload {
  std::string name;
  ingot::Engine engine;
  ingot::TensorMap inputs;  ///< Seeded values for any that has no file.
  std::vector<std::string> labels;
  WorkloadFiles files;  ///< With those that a layer table names.
};

Workload load_workload(const WorkloadFiles& files, const WorkloadOptions& options = {});

/// Whether every tensor has the same shape and bits in both.
bool is_identical(const ingot::TensorMap& a, const ingot::TensorMap& b);

}  // namespace examples
