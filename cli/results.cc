#include "results.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "parse.h"
#include "report.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

/// All the values of a small tensor, or the first few and their range.
std::string summarize(const Tensor& tensor) {
  constexpr size_t kMostShown = 10;
  const Tensor doubles = tensor.cast(DType::float64);
  const std::span<const double> values = doubles.values<double>();
  const auto number = [](double value) { return fmt::format("{:.{}g}", value, value == std::trunc(value) ? 15 : 5); };
  std::string text;
  for (size_t i = 0; i < std::min(values.size(), kMostShown); ++i) text += (i > 0 ? " " : "") + number(values[i]);
  if (values.size() <= kMostShown) return text;
  double least = NAN;
  double most = NAN;
  int64_t nans = 0;
  for (const double value : values) {
    least = std::fmin(least, value);
    most = std::fmax(most, value);
    nans += std::isnan(value) ? 1 : 0;
  }
  return fmt::format("{} ... (from {} to {}{})", text, number(least), number(most),
                     nans > 0 ? fmt::format(", {} NaN", nans) : "");
}

/// The path of the picture that item `item` of a batch came from, or else its number.
std::string item_name(const Feed& feed, int64_t item, int64_t batch) {
  const GivenInput* input = feed.picture_input();
  return input && std::ssize(input->paths) == batch ? printable(input->paths[item]) : fmt::format("item {}", item);
}

std::string label_text(const std::vector<std::string>& labels, int64_t index) {
  return index < std::ssize(labels) ? labels[index] : "";
}

/// `ranked` holds every class, best first.
void apply_softmax(std::vector<ClassScore>& ranked) {
  const float largest = ranked.front().score;
  double sum = 0;
  for (ClassScore& entry : ranked) sum += entry.score = std::exp(entry.score - largest);
  for (ClassScore& entry : ranked) entry.score = static_cast<float>(entry.score / sum);
}

int64_t batch_of_scores(const Tensor& scores) { return scores.shape().size() > 1 ? scores.shape()[0] : 1; }

void print_classes(const Feed& feed, const Tensor& scores, const std::vector<std::string>& labels,
                   const ResultOptions& options) {
  constexpr int64_t kDefaultTop = 5;
  if (scores.size() == 0) return;
  const int64_t batch = batch_of_scores(scores);
  const int64_t classes = scores.size() / batch;
  const int64_t top = std::min(options.top > 0 ? options.top : kDefaultTop, classes);
  std::vector<std::vector<ClassScore>> items = top_classes(scores, options.softmax ? classes : top);
  for (int64_t item = 0; item < batch; ++item) {
    if (options.softmax) apply_softmax(items[item]);
    Table table({">", ">", ""});
    for (const auto& [index, score] : std::span(items[item]).first(top)) {
      table.add({fmt::format("{:.4f}", score), std::to_string(index), label_text(labels, index)});
    }
    fmt::print("{}\n", item_name(feed, item, batch));
    table.print("  ");
  }
}

void print_detections(const Feed& feed, const Tensor& rows, const std::vector<std::string>& labels,
                      const ResultOptions& options) {
  const int64_t batch = rows.shape()[0];
  for (int64_t item = 0; item < batch; ++item) {
    const int64_t size = rows.size() / batch;
    const Tensor own = Tensor::copy_of(DType::float32, {rows.shape()[2], rows.shape()[3]},
                                       std::as_bytes(rows.values<float>().subspan(item * size, size)));
    const std::vector<Box> boxes = detected_boxes(own, item, options.threshold);
    fmt::print("{}: {} above {}\n", item_name(feed, item, batch), boxes.size(), options.threshold);
    Table table({">Score", ">Left", ">Top", ">Right", ">Bottom", "Class"});
    for (const Box& box : boxes) {
      std::vector<std::string> cells;
      for (const float value : {box.score, box.left, box.top, box.right, box.bottom}) {
        cells.push_back(fmt::format("{:.4f}", value));
      }
      cells.push_back(fmt::format("{} {}", box.label, label_text(labels, box.label)));
      table.add(cells);
    }
    if (!boxes.empty()) table.print("  ");
  }
}

}  // namespace

void add_result_options(CLI::App& command, ResultOptions& options) {
  add_parsed_option(command, "--top", "N", "Print the best N classes of the first output",
                    [&](const std::string& text) { options.top = parse_count(text, 1); });
  command.add_option("--labels", options.labels, "Names of the classes: one per line, or JSON")->type_name("FILE");
  command.add_flag("--softmax", options.softmax, "Print the classes' scores as probabilities");
  add_parsed_option(command, "--threshold", "SCORE", "Leave out detections that score this or less (0.5)",
                    [&](const std::string& text) { options.threshold = static_cast<float>(parse_number(text)); });
  command.add_option("--draw", options.draw, "Draw detections or a single-channel map on the picture")
      ->type_name("OUT.png");
  add_parsed_option(command, "--range", "LOW,HIGH", "The values that a map shows as blue and as red (its extremes)",
                    [&](const std::string& text) {
                      options.range = parse_numbers(text);
                      if (options.range.size() == 2 && options.range[0] < options.range[1]) return;
                      throw Error(ErrorCode::invalid_argument, "'" + text + "' is not a number and a larger one");
                    })
      ->needs("--draw");
}

void print_results(const Model& model, const std::vector<TensorMap>& runs, const ResultOptions& options) {
  const Tensor& first = runs[0].at(model.output_names.at(0));
  const bool classifies = (options.top > 0 || options.softmax || !options.labels.empty()) && !holds_detections(first);
  const std::vector<std::string> labels =
      chosen_labels(options, classifies && first.size() > 0 ? first.size() / batch_of_scores(first) : 0);
  for (size_t run = 0; run < runs.size(); ++run) {
    const Feed& feed = model.feeds[run];
    if (classifies) {
      print_classes(feed, runs[run].at(model.output_names[0]), labels, options);
      continue;
    }
    if (runs.size() > 1) fmt::print("{}\n", item_name(feed, 0, 1));
    for (const std::string& name : model.output_names) {
      const Tensor& output = runs[run].at(name);
      const bool detections = holds_detections(output);
      fmt::print("{} {}{}\n", printable(name), type_text(output.dtype(), output.shape()),
                 detections ? "" : ": " + summarize(output));
      if (detections) print_detections(feed, output, labels, options);
    }
  }
}

bool holds_detections(const Tensor& output) {
  constexpr int64_t kRowSize = 7;
  const Shape& shape = output.shape();
  if (output.dtype() != DType::float32 || shape.size() != 4 || shape[1] != 1 || shape[3] != kRowSize) return false;
  // A map that happens to be seven wide does not start each row with the number of its item.
  const std::span<const float> values = output.values<float>();
  for (int64_t row = 0; row < shape[0] * shape[2]; ++row) {
    const int64_t item = row / shape[2];
    if (values[row * kRowSize] != static_cast<float>(item)) return false;
  }
  return true;
}

std::vector<std::string> chosen_labels(const ResultOptions& options, int64_t classes) {
  return options.labels.empty() ? std::vector<std::string>() : read_labels(options.labels, classes);
}

}  // namespace ingot::cli
