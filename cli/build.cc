// ingot build: a model into an engine file.
#include <fmt/core.h>

#include <filesystem>

#include "commands.h"
#include "model.h"
#include "protect.h"
#include "report.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

struct BuildOptions : Options {
  std::string path;
  std::string labels;
  Shapes typical_shapes;
  /// The input that is to take uint8 pictures, if any; empty for the only one.
  std::optional<std::string> picture_input;
};

/// Of a classifier; else 0.
int64_t class_count(const Model& model, const Options& options) {
  const Value scores = model.graph.outputs()[0];
  return !options.detector && scores.has_shape() && scores.shape().size() == 2 ? std::max<int64_t>(scores.shape()[1], 0)
                                                                               : 0;
}

void build_file(const BuildOptions& options) {
  Model model = load_model(options);
  protect_inputs(model, options, {options.path}, options.labels);
  Engine engine = finish_engine(
      model, options,
      options.labels.empty() ? std::vector<std::string>() : read_labels(options.labels, class_count(model, options)));
  if (options.picture_input) {
    engine = Engine(add_preprocessing(engine.graph(), model.pictures, *options.picture_input), engine.options());
    model.graph = engine.graph();
  }
  // Planning leaves its kernels in the engine, and finds out now whether the device can run it.
  Context context(engine, options.context);
  const Preparation prepared = try_to_prepare(context, model, options.typical_shapes, "--typical-shape");
  if (!prepared.plan && (options.context.device.kind == DeviceKind::cuda || options.context.tune)) {
    print_message("warning: the file will hold no prepared kernels, since " + prepared.problem);
  }
  engine.save(options.path);
  std::error_code not_a_file;
  const uintmax_t bytes = std::filesystem::file_size(options.path, not_a_file);
  if (!not_a_file) print_message(fmt::format("wrote {} ({})", options.path, mebibytes(bytes)));
}

}  // namespace

void add_build_command(CLI::App& app) {
  const auto options = std::make_shared<BuildOptions>();
  CLI::App& command = add_model_command(app, "build", "Optimise a model into an engine file", *options);
  command.add_option("-o", options->path, "The file to write")->type_name("FILE.ingot")->required();
  command.add_option("--labels", options->labels, "Names of the classes, for the engine to remember")
      ->type_name("FILE");
  add_shape_option(command, "--typical-shape", options->typical_shapes,
                   "Prepare kernels for this shape, and leave its sizes free");
  command.add_flag_callback(
      "--take-pictures", [options] { options->picture_input = ""; },
      "Make the engine take uint8 pictures, and apply the picture options on the device");
  add_parsed_option(command, "--picture-input", "NAME", "The same for one of several inputs",
                    [options](const std::string& name) { options->picture_input = name; });
  command.callback([options] { build_file(*options); });
}

}  // namespace ingot::cli
