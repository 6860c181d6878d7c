// ingot eval: the accuracy and speed of models, side by side.
#include <fmt/format.h>

#include <filesystem>
#include <list>

#include "commands.h"
#include "parse.h"
#include "protect.h"
#include "scorers.h"
#include "terminal.h"
#include "timing.h"

namespace ingot::cli {
namespace {

struct EvalOptions : Options {
  std::vector<std::string> models;
  std::vector<Precision> precisions;
  std::string folder, annotations, labels;
  bool json = false;
};

struct Dataset {
  explicit Dataset(const EvalOptions& options) {
    const std::filesystem::path folder = std::filesystem::weakly_canonical(options.folder);
    const bool is_root = std::filesystem::is_directory(folder / "test/good");
    sources = list_sources(is_root ? (std::filesystem::path(options.folder) / "test").string() : options.folder);
    anomaly_root = is_root ? folder : std::filesystem::is_directory(folder / "good") ? folder.parent_path() : "";
    const std::string path = options.annotations.empty() ? Annotations::beside(options.folder) : options.annotations;
    if (!path.empty()) annotations = std::make_shared<Annotations>(path);
  }

  std::vector<Source> sources;
  std::string anomaly_root;
  std::shared_ptr<const Annotations> annotations;
};

/// One model in one precision.
struct Contender {
  Contender(const Options& options, const std::string& labels, const Tensor& sample)
      : path(options.model),
        model(load_model_for_pictures(options, "", sample)),
        port(picture_port(model, options, "")),
        context(open_context(model, (protect_inputs(model, options, {}, labels), finish_engine(model, options)),
                             options.context)),
        results(model, {.labels = labels}),
        batching(context.engine(), 1) {}

  /// The first answer shows what kind of model it is.
  void choose_scorers(const Dataset& data, const Answer& answer, bool is_compared) {
    const bool is_classifier = std::ranges::count(answer.first().shape(), answer.first().size()) > 0;
    const bool has_folders =
        std::ranges::any_of(data.sources, [](const Source& source) { return !top_folder(source).empty(); });
    const auto classes = model.graph.metadata().find("ingot.classes");
    if (data.annotations) {
      scorers.push_back(box_scorer(data.annotations, results.labels(),
                                   classes == model.graph.metadata().end() ? 0 : parse_count(classes->second, 0)));
    } else if (!data.anomaly_root.empty() && (!is_classifier || answer.outputs.size() > 1)) {
      scorers.push_back(anomaly_scorer(data.anomaly_root));
    } else if (is_classifier && has_folders) {
      scorers.push_back(class_scorer(data.sources));
    }
    if (is_compared || scorers.empty()) scorers.push_back(agreement_scorer());
  }

  Json row() {
    Json row = {
        {"model", path}, {"precision", to_string(context.engine().options().precision)}, {"pictures", times.size()}};
    for (const auto& scorer : scorers) scorer->report(row);
    std::ranges::sort(times);
    row["median_ms"] = times.empty() ? NAN : times[times.size() / 2];
    return row;
  }

  std::string path;
  Model model;
  Port port;
  Context context;
  Results results;
  Batching batching;
  std::vector<std::unique_ptr<Scorer>> scorers;
  std::vector<double> times;
};

std::list<Contender> make_contenders(const EvalOptions& given, const Tensor& sample) {
  std::list<Contender> contenders;
  for (const std::string& path : given.models) {
    for (size_t i = 0; i < std::max<size_t>(given.precisions.size(), 1); ++i) {
      Options options = given;
      options.model = path;
      if (!given.precisions.empty()) options.precision = given.precisions[i];
      if (given.precisions.size() > 1 && options.precision != Precision::int8) options.calibration = {};
      contenders.emplace_back(options, given.labels, sample);
    }
  }
  return contenders;
}

/// Returns an error if a model fails on the picture, which then counts for none.
std::string score_picture(const Dataset& data, const Streamed& item, std::list<Contender>& contenders) {
  std::vector<Outcome> outcomes;
  std::vector<double> times;
  for (Contender& each : contenders) {
    const Stopwatch clock;
    outcomes.push_back(run_samples(each.context, each.batching, {&item.feeds[outcomes.size()].inputs})[0]);
    times.push_back(clock.milliseconds());
    if (!outcomes.back().error.empty()) return item.source->path + ": " + outcomes.back().error;
  }
  const Answer leader{contenders.front().results, contenders.front().model.pictures, item.feeds[0],
                      outcomes[0].outputs};
  size_t i = 0;
  for (Contender& each : contenders) {
    const Answer answer{each.results, each.model.pictures, item.feeds[i], outcomes[i].outputs};
    if (each.scorers.empty()) each.choose_scorers(data, answer, contenders.size() > 1);
    try {
      for (const auto& scorer : each.scorers) scorer->add(*item.source, answer, leader);
    } catch (const Error& error) {
      throw Error(error.code(), fmt::format("{}: {}", item.source->path, error.what()));
    }
    each.times.push_back(times[i++]);
  }
  return "";
}

void print_rows(const Json& rows) {
  std::vector<std::string> keys;
  for (const Json& row : rows) {
    for (const auto& cell : row.items()) {
      if (std::ranges::count(keys, cell.key()) == 0) keys.push_back(cell.key());
    }
  }
  std::vector<std::string> headings = keys;
  for (std::string& heading : std::span(headings).subspan(2)) heading.insert(0, ">");
  Table table(headings);
  for (const Json& row : rows) {
    std::vector<std::string> cells;
    for (const std::string& key : keys) {
      const Json cell = row.value(key, Json(""));
      cells.push_back(cell.is_string()         ? cell.get<std::string>()
                      : cell.is_number_float() ? fmt::format("{:.4f}", cell.get<double>())
                                               : cell.dump());
    }
    table.add(cells);
  }
  table.print();
}

void evaluate_models(const EvalOptions& options) {
  const Dataset data(options);
  std::list<Contender> contenders = make_contenders(options, first_picture(data.sources));
  PictureStream stream(data.sources, options.context, [&](const std::string& name, const Tensor& picture) {
    std::vector<Feed> feeds;
    for (const Contender& each : contenders)
      feeds.push_back(picture_feed(name, picture, each.port, each.model.pictures));
    return feeds;
  });
  int64_t failures = 0;
  while (const std::optional<Streamed> item = stream.next()) {
    const std::string error = item->error.empty() ? score_picture(data, *item, contenders) : item->error;
    if (error.empty()) continue;
    ++failures;
    print_message("error: " + error);
  }
  Json rows = Json::array();
  for (Contender& each : contenders) rows.push_back(each.row());
  options.json ? fmt::print("{}", json_text(rows)) : print_rows(rows);
  if (failures > 0) throw Error(ErrorCode::invalid_argument, fmt::format("{} failed, and are left out", failures));
}

}  // namespace

void add_eval_command(CLI::App& app) {
  const auto options = std::make_shared<EvalOptions>();
  CLI::App& command = *app.add_subcommand("eval", "Score models or precisions side by side on a folder of pictures");
  command.add_option("MODEL", options->models, "One or more model files")->type_name("")->required();
  add_model_options(command, *options);
  command.remove_option(command.get_option("--precision"));
  add_repeated_option(command, "--precision", "fp32|fp16|bf16|int8", "Each to score, with commas between them",
                      [options](const std::string& name) { options->precisions.push_back(parse_precision(name)); })
      ->delimiter(',');
  command.add_option("-i,--input", options->folder, "The pictures; subfolders are classes, or MVTec's layout")
      ->type_name("DIR")
      ->required();
  command.add_option("--annotations", options->annotations, "COCO's JSON, or a folder of YOLO's labels")
      ->type_name("PATH");
  command.add_option("--labels", options->labels, "Names of the model's classes")->type_name("FILE");
  command.add_flag("--json", options->json, "Print a JSON list, with an object for each row");
  command.callback([options] { evaluate_models(*options); });
}

}  // namespace ingot::cli
