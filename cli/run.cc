// ingot run: one run of a model on the given inputs.
#include "commands.h"
#include "model.h"
#include "report.h"
#include "results.h"

namespace ingot::cli {
namespace {

struct RunOptions : Options {
  std::string save;
  ResultOptions results;
};

void run_model(const RunOptions& options) {
  const Model model = load_model(options);
  require_inputs(model);
  const TensorMap outputs = Context(build_engine(model, options), options.context).run(model.inputs);
  if (!options.save.empty()) save_outputs(options.save, model.output_names, outputs);
  print_results(model, outputs, options.results);
  if (!options.results.draw.empty()) draw_results(model, outputs, options.pictures, options.results);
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
