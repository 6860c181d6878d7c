// ingot run: a model on the given inputs.
#include "commands.h"
#include "model.h"
#include "protect.h"
#include "results.h"
#include "save.h"

namespace ingot::cli {
namespace {

struct RunOptions : Options {
  std::string save;
  ResultOptions results;
};

void run_model(const RunOptions& options) {
  const Model model = load_model(options);
  require_inputs(model);
  const auto protect = [&](const std::vector<TensorMap>& runs) {
    std::vector<std::string> paths = saved_paths(options.save, model.output_names.size(), model.feeds.size());
    for (const std::string& path : drawing_paths(model, runs, options.pictures, options.results)) paths.push_back(path);
    protect_inputs(model, options, paths, options.results.labels);
  };
  protect({});
  Context context(build_engine(model, options), options.context);
  std::vector<TensorMap> runs;
  runs.reserve(model.feeds.size());
  for (const Feed& feed : model.feeds) runs.push_back(context.run(feed.inputs));
  // Only the results tell how many drawings there are.
  if (!options.results.draw.empty()) protect(runs);

  if (!options.save.empty()) save_outputs(options.save, model.output_names, runs);
  print_results(model, runs, options.results);
  if (!options.results.draw.empty()) draw_results(model, runs, options.pictures, options.results);
}

}  // namespace

void add_run_command(CLI::App& app) {
  const auto options = std::make_shared<RunOptions>();
  CLI::App& command = add_model_command(app, "run", "Run a model on .npy files or pictures", *options);
  add_input_option(command, *options);
  add_save_option(command, options->save);
  add_result_options(command, options->results);
  command.callback([options] { run_model(*options); });
}

}  // namespace ingot::cli
