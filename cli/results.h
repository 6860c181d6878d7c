// How `run` shows an output: as values, classes, boxes or a picture.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model.h"

namespace ingot::cli {

struct ResultOptions {
  int64_t top = 0;
  std::string labels;
  bool softmax = false;
  float threshold = 0.5F;
  std::string draw;
  /// The two ends of a heat map's scale, or none.
  std::vector<float> range;
};

void add_result_options(CLI::App& command, ResultOptions& options);
/// Here and below, `runs` has the outputs for each of the model's feeds.
void print_results(const Model& model, const std::vector<TensorMap>& runs, const ResultOptions& options);
/// Draws the first output that holds detections or single-channel maps.
void draw_results(const Model& model, const std::vector<TensorMap>& runs, const Preprocessing& how,
                  const ResultOptions& options);
/// The files that `draw_results` writes. With no runs yet, those that a drawing for each picture would take.
std::vector<std::string> drawing_paths(const Model& model, const std::vector<TensorMap>& runs, const Preprocessing& how,
                                       const ResultOptions& options);

/// Whether `output` has the form of DetectionOutput's rows.
bool holds_detections(const Tensor& output);
/// None without `--labels`.
std::vector<std::string> chosen_labels(const ResultOptions& options, int64_t classes = 0);

}  // namespace ingot::cli
