#include "options.h"

#include <filesystem>

#include "parse.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

void parse_or_blame_usage(const std::string& flag, const std::function<void(const std::string&)>& parse,
                          const std::string& text) {
  try {
    parse(text);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    throw CLI::ValidationError(flag, error.what());
  }
}

/// Both a name and a path may hold '=', so the split goes where it leaves a path that exists.
InputFile parse_input_file(const std::string& text) {
  std::error_code ignored;
  const size_t first = text.find('=');
  if (first == std::string::npos || std::filesystem::exists(text, ignored)) return {"", text};
  for (size_t at = first; at != std::string::npos; at = text.find('=', at + 1)) {
    if (std::filesystem::exists(text.substr(at + 1), ignored)) return {text.substr(0, at), text.substr(at + 1)};
  }
  return {text.substr(0, first), text.substr(first + 1)};
}

void set_named_limit(const std::string& text) {
  static const std::map<std::string, int64_t Limits::*> fields = {{"rank", &Limits::rank},
                                                                  {"tensor_bytes", &Limits::tensor_bytes},
                                                                  {"nodes", &Limits::nodes},
                                                                  {"nesting", &Limits::nesting},
                                                                  {"picture_pixels", &Limits::picture_pixels},
                                                                  {"loop_iterations", &Limits::loop_iterations},
                                                                  {"memory_bytes", &Limits::memory_bytes}};
  const size_t equals = text.find('=');
  const auto field = fields.find(text.substr(0, equals));
  if (equals == std::string::npos || field == fields.end()) {
    std::string names;
    for (const auto& entry : fields) names += " " + entry.first;
    throw Error(ErrorCode::invalid_argument, "'" + text + "' is not NAME=VALUE with one of the names" + names);
  }
  Limits changed = limits();
  changed.*(field->second) = parse_size(text.substr(equals + 1));
  set_limits(changed);
}

void add_reading_options(CLI::App& command, Options& options) {
  ImportOptions& import = options.import;
  command.option_defaults()->group("Model");
  command.add_option("--weights", import.weights, "The .caffemodel that goes with a .prototxt")->type_name("FILE");
  add_shape_option(command, "--shape", import.shapes, "Settle an input's free sizes, or replace a Caffe or UFF shape");
  add_repeated_option(command, "--output", "NAME", "Any tensor to compute, in place of the model's outputs",
                      [&](const std::string& name) { import.outputs.push_back(name); });
  add_repeated_option(command, "--planar-input", "NAME", "A UFF input that comes as NCHW although the graph is NHWC",
                      [&](const std::string& name) { import.planar_inputs.push_back(name); });
  command.add_flag_callback(
      "--ignore-cached-code", [&] { options.load.use_cached_code = false; },
      "Do not run the GPU code in an engine file; compile it again");
  add_repeated_option(command, "--limit", "NAME=VALUE", "Change a bound on what files may ask for", set_named_limit);
}

void add_device_options(CLI::App& command, Options& options) {
  ContextOptions& context = options.context;
  command.option_defaults()->group("Device");
  add_parsed_option(command, "--device", "cpu|cuda[:N]|reference", "Where to run (cpu)",
                    [&](const std::string& name) { context.device = name; });
  add_parsed_option(command, "--precision", "fp32|fp16|bf16|int8", "Arithmetic (fp32, or an engine file's own)",
                    [&](const std::string& name) { options.precision = parse_precision(name); });
  add_repeated_option(command, "--fp32-layer", "NAME", "Keep a layer in FP32, whatever the precision",
                      [&](const std::string& name) { options.fp32_layers.push_back(name); });
  command.add_flag("--tf32", options.tf32, "Let a GPU multiply FP32 numbers as TF32");
  add_parsed_option(command, "--threads", "N", "CPU threads per executor (one per core)",
                    [&](const std::string& text) { context.threads = static_cast<int>(parse_count(text, 0, 1024)); });
  add_parsed_option(command, "--memory-limit", "SIZE", "The most device memory to use, such as 512M",
                    [&](const std::string& text) { context.memory_limit = parse_size(text); });
  command.add_flag("--tune", context.tune, "Choose kernels by timing them");
  command.add_flag_callback(
      "--no-fallback", [&] { context.allow_fallback = false; }, "Fail if the GPU cannot run a layer");
  command.add_flag_callback("-v,--verbose", set_verbose, "Show the library's debug messages");
}

}  // namespace

CLI::Option* add_parsed_option(CLI::App& command, const std::string& name, const std::string& value_name,
                               const std::string& help, const std::function<void(const std::string&)>& parse) {
  const auto take = [name, parse](const CLI::results_t& values) {
    for (const std::string& text : values) parse_or_blame_usage(name, parse, text);
    return true;
  };
  return command.add_option(name, take, help)->type_name(value_name)->take_last();
}

CLI::Option* add_repeated_option(CLI::App& command, const std::string& name, const std::string& value_name,
                                 const std::string& help, const std::function<void(const std::string&)>& parse) {
  return add_parsed_option(command, name, value_name + " ...", help, parse)->take_all();
}

void add_model_options(CLI::App& command, Options& options) {
  add_reading_options(command, options);
  add_device_options(command, options);
  add_calibration_options(command, options.calibration);
  add_picture_options(command, options);
  command.option_defaults()->group("Options");
}

CLI::App& add_model_command(CLI::App& app, const std::string& name, const std::string& description, Options& options) {
  CLI::App& command = *app.add_subcommand(name, description);
  command.add_option("MODEL", options.model, "An .onnx, .pt2, .xml, .tflite, .prototxt, .uff or .ingot file")
      ->type_name("")
      ->required();
  add_model_options(command, options);
  return command;
}

void add_input_option(CLI::App& command, Options& options) {
  add_parsed_option(command, "-i,--input", "[NAME=]FILE",
                    "A .npy file, pictures, a folder of them, or for `run` a video",
                    [&](const std::string& text) { options.inputs.push_back(parse_input_file(text)); })
      ->expected(1, -1)
      ->allow_extra_args()
      ->take_all();
}

void add_save_option(CLI::App& command, std::string& folder) {
  command.add_option("--save", folder, "Write the outputs as 0.npy, 1.npy, ... and their names as outputs.json")
      ->type_name("DIR");
}

void add_shape_option(CLI::App& command, const std::string& name, Shapes& shapes, const std::string& help) {
  add_repeated_option(command, name, "NAME=1x3x224x224", help, [&shapes](const std::string& text) {
    const auto [input, shape] = parse_named_shape(text);
    shapes[input] = shape;
  });
}

}  // namespace ingot::cli
