#include "results.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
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

/// `ranked` holds every class, best first.
void apply_softmax(std::vector<ClassScore>& ranked) {
  const float largest = ranked.front().score;
  double sum = 0;
  for (ClassScore& entry : ranked) sum += entry.score = std::exp(entry.score - largest);
  for (ClassScore& entry : ranked) entry.score = static_cast<float>(entry.score / sum);
}

int64_t batch_of_scores(const Tensor& scores) { return scores.shape().size() > 1 ? scores.shape()[0] : 1; }

/// The double with the digits that a float prints as.
double shortest(float value) {
  std::array<char, 32> text{};
  double wide = value;
  if (std::isfinite(value)) std::from_chars(text.data(), std::to_chars(text.begin(), text.end(), value).ptr, wide);
  return wide;
}

template <class T>
Json numbers_json(const T*& next, std::span<const int64_t> shape) {
  if (shape.empty()) {
    if constexpr (std::is_same_v<T, float>) return shortest(*next++);
    return *next++;
  }
  Json list = Json::array();
  for (int64_t i = 0; i < shape[0]; ++i) list.push_back(numbers_json(next, shape.subspan(1)));
  return list;
}

template <class T>
Json numbers_json(const Tensor& tensor, bool nested) {
  const Tensor typed = tensor.cast(dtype_of<T>());
  const T* next = typed.values<T>().data();
  return numbers_json(next, nested ? tensor.shape() : Shape{tensor.size()});
}

/// Of the first output, if it is one score for each class; else 0.
int64_t declared_classes(const Model& model) {
  const Value scores = model.graph.value(model.output_names.at(0));
  if (!scores.has_shape() || (scores.shape().size() == 4 && scores.shape()[3] == 7)) return 0;
  int64_t count = 1;
  for (const int64_t size : std::span(scores.shape()).subspan(scores.shape().size() > 1 ? 1 : 0))
    count *= std::max<int64_t>(size, 0);
  return count;
}

}  // namespace

void add_result_options(CLI::App& command, ResultOptions& options) {
  add_parsed_option(command, "--top", "N", "Print the best N classes of the first output",
                    [&](const std::string& text) { options.top = parse_count(text, 1); });
  command.add_option("--labels", options.labels, "Names of the classes: one per line, or JSON")->type_name("FILE");
  command.add_flag("--softmax", options.softmax, "Print the classes' scores as probabilities");
  add_parsed_option(command, "--threshold", "SCORE", "Leave out detections that score this or less (0.5)",
                    [&](const std::string& text) { options.threshold = static_cast<float>(parse_number(text)); });
}

Json tensor_json(const Tensor& tensor, bool nested) {
  switch (tensor.dtype()) {
    case DType::boolean:
      return numbers_json<bool>(tensor, nested);
    case DType::float64:
      return numbers_json<double>(tensor, nested);
    case DType::uint64:
      return numbers_json<uint64_t>(tensor, nested);
    case DType::float32:
    case DType::float16:
    case DType::bfloat16:
      return numbers_json<float>(tensor, nested);
    default:
      return numbers_json<int64_t>(tensor, nested);
  }
}

Results::Results(const Model& model, ResultOptions options)
    : options_(std::move(options)),
      output_names_(model.output_names),
      labels_(options_.labels.empty() ? stored_labels(model.graph.metadata())
                                      : read_labels(options_.labels, declared_classes(model))) {}

bool Results::classifies(const Tensor& first) const {
  if (holds_detections(first)) return false;
  return options_.top > 0 || options_.softmax || !options_.labels.empty() ||
         (!labels_.empty() && first.size() == batch_of_scores(first) * std::ssize(labels_));
}

Tensor Results::detections(const TensorMap& outputs) const {
  for (const std::string& name : output_names_) {
    if (holds_detections(outputs.at(name))) return outputs.at(name);
  }
  return {};
}

std::vector<Box> Results::boxes(const Feed& feed, const Tensor& rows, int64_t item) const {
  const std::vector<Box> found = detected_boxes(rows, item, options_.threshold);
  return item < std::ssize(feed.originals) ? boxes_in_picture(found, feed.originals[item].placement) : found;
}

std::vector<std::vector<ClassScore>> Results::best_classes(const Tensor& scores) const {
  constexpr int64_t kDefaultTop = 5;
  if (scores.size() == 0) return {};
  const int64_t classes = scores.size() / batch_of_scores(scores);
  const int64_t top = std::min(options_.top > 0 ? options_.top : kDefaultTop, classes);
  std::vector<std::vector<ClassScore>> items = top_classes(scores, options_.softmax ? classes : top);
  for (std::vector<ClassScore>& ranked : items) {
    if (options_.softmax) apply_softmax(ranked);
    ranked.resize(top);
  }
  return items;
}

void Results::print_classes(const Feed& feed, const Tensor& scores) const {
  int64_t item = 0;
  for (const std::vector<ClassScore>& ranked : best_classes(scores)) {
    Table table({">", ">", ""});
    for (const auto& [index, score] : ranked)
      table.add({fmt::format("{:.4f}", score), std::to_string(index), label(index)});
    fmt::print("{}\n", item_name(feed, item++, batch_of_scores(scores)));
    table.print("  ");
  }
}

void Results::print_detections(const Feed& feed, const Tensor& rows) const {
  for (int64_t item = 0; item < rows.shape()[0]; ++item) {
    const std::vector<Box> found = boxes(feed, rows, item);
    fmt::print("{}: {} above {}\n", item_name(feed, item, rows.shape()[0]), found.size(), options_.threshold);
    Table table({">Score", ">Left", ">Top", ">Right", ">Bottom", "Class"});
    for (const Box& box : found) {
      std::vector<std::string> cells;
      for (const float value : {box.score, box.left, box.top, box.right, box.bottom})
        cells.push_back(fmt::format("{:.4f}", value));
      cells.push_back(fmt::format("{} {}", box.label, label(box.label)));
      table.add(cells);
    }
    if (!found.empty()) table.print("  ");
  }
}

void Results::print(const Feed& feed, const TensorMap& outputs, bool one_of_many) const {
  const Tensor& first = outputs.at(output_names_[0]);
  if (classifies(first)) return print_classes(feed, first);
  if (one_of_many && holds_detections(first) && output_names_.size() == 1) return print_detections(feed, first);
  if (one_of_many) fmt::print("{}\n", item_name(feed, 0, 1));
  for (const std::string& name : output_names_) {
    const Tensor& output = outputs.at(name);
    const bool has_boxes = holds_detections(output);
    fmt::print("{} {}{}\n", printable(name), type_text(output.dtype(), output.shape()),
               has_boxes ? "" : ": " + summarize(output));
    if (has_boxes) print_detections(feed, output);
  }
}

Json Results::describe(const Feed& feed, const TensorMap& outputs) const {
  const auto entry = [&](int64_t index, float score) {
    Json json = {{"class", index}};
    if (index < std::ssize(labels_)) json["name"] = labels_[index];
    json["score"] = shortest(score);
    return json;
  };
  Json list = Json::array();
  if (const Tensor& first = outputs.at(output_names_[0]); classifies(first)) {
    const auto items = best_classes(first);
    if (items.size() != 1)
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("the best classes are given for one sample at a time, but this has {}", items.size()));
    for (const auto& [index, score] : items[0]) {
      list.push_back(entry(index, score));
      if (index < std::ssize(labels_)) list.back()["label"] = labels_[index];
    }
    return {{"top", list}};
  }
  if (const Tensor rows = detections(outputs); rows && feed.originals.size() == 1) {
    const auto pixels = [](float share, int64_t side) {
      return std::round(share * static_cast<double>(side) * 100) / 100;
    };
    const Original& size = feed.originals[0];
    for (const Box& box : boxes(feed, rows, 0)) {
      list.push_back(entry(box.label, box.score));
      list.back()["box"] = {pixels(box.left, size.width), pixels(box.top, size.height), pixels(box.right, size.width),
                            pixels(box.bottom, size.height)};
    }
    return {{"boxes", list}};
  }
  Json all;
  for (const std::string& name : output_names_) all["outputs"][name] = tensor_json(outputs.at(name), true);
  return all;
}

}  // namespace ingot::cli
