// How outputs are shown: as values, classes or boxes, in text or JSON.
#pragma once

#include "model.h"
#include "report.h"
#include "samples.h"

namespace ingot::cli {

struct ResultOptions {
  int64_t top = 0;
  std::string labels;
  bool softmax = false;
  float threshold = 0.5F;
};

void add_result_options(CLI::App& command, ResultOptions& options);

/// Reads a model's outputs as classes or boxes, if they are such. Any thread may use it.
class Results {
 public:
  Results(const Model& model, ResultOptions options);

  const std::vector<std::string>& output_names() const { return output_names_; }
  const std::vector<std::string>& labels() const { return labels_; }
  /// The first output that holds detections; else no tensor.
  Tensor detections(const TensorMap& outputs) const;
  /// In fractions of the picture, or of the input if the feed has none.
  std::vector<Box> boxes(const Feed& feed, const Tensor& rows, int64_t item) const;
  /// With `one_of_many`, values are headed by their picture's path.
  void print(const Feed& feed, const TensorMap& outputs, bool one_of_many) const;
  /// An object with "top", "boxes" or "outputs", for one sample.
  Json describe(const Feed& feed, const TensorMap& outputs) const;

 private:
  bool classifies(const Tensor& first) const;
  std::vector<std::vector<ClassScore>> best_classes(const Tensor& scores) const;
  std::string label(int64_t index) const { return index < std::ssize(labels_) ? labels_[index] : ""; }
  void print_classes(const Feed& feed, const Tensor& scores) const;
  void print_detections(const Feed& feed, const Tensor& rows) const;

  ResultOptions options_;
  std::vector<std::string> output_names_;
  std::vector<std::string> labels_;
};

/// Its numbers in one list, or nested as its axes are. JSON has no infinity or NaN, so those become null.
Json tensor_json(const Tensor& tensor, bool nested);

}  // namespace ingot::cli
