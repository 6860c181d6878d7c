// ingot run: a model on the given inputs.
#include "run.h"

#include <fmt/format.h>

#include <filesystem>

#include "commands.h"
#include "parse.h"
#include "protect.h"
#include "save.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

/// A line for each picture if the outputs have a row for each, and else one for the run.
void print_json(const Results& results, const Feed& feed, const TensorMap& outputs) {
  const GivenInput* pictures = feed.picture_input();
  const int64_t count = std::ssize(feed.originals);
  const bool by_rows = count > 1 && row_count(outputs) == count;
  for (int64_t item = 0; item < (by_rows ? count : 1); ++item) {
    Json line = {{"path", pictures             ? Json(pictures->paths[item])
                          : feed.given.empty() ? Json()
                                               : Json(feed.given[0].paths[0])}};
    line.update(by_rows ? results.describe({.originals = {feed.originals[item]}}, take_rows(outputs, item, 1))
                        : results.describe(feed, outputs));
    fmt::print("{}", json_text(line));
  }
}

std::vector<Drawing> all_drawings(const Model& model, const Results& results, const std::vector<TensorMap>& runs) {
  std::vector<Drawing> drawings;
  for (size_t run = 0; run < runs.size(); ++run) {
    const std::vector<Drawing> own = list_drawings(results, model.feeds[run], runs[run], model.pictures.layout);
    if (own.empty()) return {};
    drawings.insert(drawings.end(), own.begin(), own.end());
  }
  return drawings;
}

/// On inputs that are read whole beforehand.
void run_batches(const RunOptions& options) {
  Model model = load_model(options);
  require_inputs(model);
  const auto protect = [&](size_t drawings) {
    std::vector<std::string> paths = saved_paths(options.save, model.output_names.size(), model.feeds.size());
    for (size_t i = 0; i < drawings && !options.draw.path.empty(); ++i)
      paths.push_back(numbered_path(options.draw.path, i, drawings));
    protect_inputs(model, options, paths, options.results.labels);
  };
  protect(model.feeds.size() * model.feeds[0].originals.size());

  Context context = open_context(model, finish_engine(model, options), options.context);
  const Results results(model, options.results);
  std::vector<TensorMap> runs;
  runs.reserve(model.feeds.size());
  for (const Feed& feed : model.feeds) runs.push_back(context.run(feed.inputs));
  // Only the results tell how many drawings there are.
  const std::vector<Drawing> drawings =
      options.draw.path.empty() ? std::vector<Drawing>() : all_drawings(model, results, runs);
  if (!drawings.empty()) protect(drawings.size());
  if (!options.save.empty()) save_outputs(options.save, model.output_names, runs);
  for (size_t run = 0; run < runs.size(); ++run)
    options.json ? print_json(results, model.feeds[run], runs[run])
                 : results.print(model.feeds[run], runs[run], runs.size() > 1);

  if (options.draw.path.empty()) return;
  if (drawings.empty()) refuse_to_draw();
  const HeatMapOptions scale = heat_scale(drawings, options.draw.range);
  if (drawings[0].kind == Drawing::Kind::heat)
    print_message(fmt::format("blue is {:.5g} and red is {:.5g}", scale.low, scale.high));
  for (size_t i = 0; i < drawings.size(); ++i) {
    const std::string path = numbered_path(options.draw.path, i, drawings.size());
    write_picture(path, draw(drawings[i], results, model.pictures, scale));
    print_message("wrote " + path);
  }
}

/// A single picture is a batch of one, unless its results are to take the forms of a stream's.
bool try_to_stream(const RunOptions& options) {
  const auto is_picture_of_first = [&](const InputFile& file) {
    return file.name == options.inputs[0].name && !is_array_file(file.path);
  };
  if (options.inputs.empty() || !std::ranges::all_of(options.inputs, is_picture_of_first)) return false;
  std::vector<Source> sources;
  bool only_picture_files = true;
  for (const InputFile& file : options.inputs) {
    std::ranges::move(list_sources(file.path), std::back_inserter(sources));
    only_picture_files = only_picture_files && sources.back().path == file.path && !is_video(file.path);
  }
  const bool draws_to_file = options.draw.path.empty() ||
                             (std::filesystem::path(options.draw.path).has_extension() && !is_video(options.draw.path));
  if (only_picture_files && sources.size() == 1 && !options.json && !options.detector && draws_to_file) return false;
  return run_stream(options, sources, only_picture_files && sources.size() > 1);
}

}  // namespace

void add_run_command(CLI::App& app) {
  const auto options = std::make_shared<RunOptions>();
  CLI::App& command = add_model_command(app, "run", "Run a model on .npy files, pictures or video", *options);
  add_input_option(command, *options);
  add_save_option(command, options->save);
  add_result_options(command, options->results);
  add_draw_options(command, options->draw);
  command.add_flag("--json", options->json, "Print one line of JSON for each picture or frame");
  add_parsed_option(command, "--batch-size", "N", "The most pictures in one run (1 on a CPU, 16 on a GPU)",
                    [options](const std::string& text) { options->batch_size = parse_count(text, 1, 4096); });
  command.callback([options] {
    if (!try_to_stream(*options)) run_batches(*options);
  });
}

}  // namespace ingot::cli
