#include "calibration.h"

#include <fmt/core.h>

#include <filesystem>
#include <utility>

#include "model.h"
#include "parse.h"
#include "terminal.h"

namespace ingot::cli {
namespace {

using LayerNames = std::vector<std::string>;

void check_calibration_flags(const CalibrationFlags& flags, Precision precision) {
  const auto require = [](bool condition, const std::string& message) {
    if (!condition) throw CLI::ValidationError(message);
  };
  const bool has_data = !flags.data.empty();
  require(!flags.any() || precision == Precision::int8 ||
              (precision != Precision::fp32 && flags.max_error && flags.cache.empty() && flags.tensorrt_export.empty()),
          "calibration needs --precision int8, and --max-error needs --precision fp16, bf16 or int8");
  require(!flags.recalibrate || has_data, "--recalibrate needs --calibrate PATH");
  require(flags.tensorrt_export.empty() || has_data || !flags.cache.empty(),
          "--export-tensorrt-cache needs --calibrate PATH or --calibration-cache FILE");
}

/// The calibration data, or failing that the inputs.
Batches open_samples(const Model& model, const Options& options) {
  if (options.calibration.data.empty()) {
    return {[inputs = std::optional(model.inputs)]() mutable { return std::exchange(inputs, std::nullopt); }, 1};
  }
  BatchOptions batches = options.calibration.batches;
  batches.read_picture = [&](const std::string& path, Port input) {
    if (input.shape.size() == 4) input.shape[0] = 1;
    return input_tensor({input.name, {path}, {read_picture(path)}}, input, model.pictures);
  };
  return read_batches(model.graph, options.calibration.data, batches);
}

struct Obtained {
  Calibration calibration;
  bool is_to_be_saved = false;
};

Obtained obtain_calibration(const Model& model, const Options& options, const QuantizeOptions& how) {
  const CalibrationFlags& flags = options.calibration;
  if (flags.data.empty()) return {Calibration::load(flags.cache)};
  bool is_to_be_saved = !flags.cache.empty();
  if (std::error_code ignored; !flags.recalibrate && std::filesystem::exists(flags.cache, ignored)) {
    const Calibration cached = Calibration::load(flags.cache);
    if (cached.stands_for(model.graph, open_samples(model, options), how)) {
      print_message(fmt::format("using the calibration in {}; --recalibrate measures it again", flags.cache));
      return {cached};
    }
    is_to_be_saved = !cached.is_from_tensorrt();
    print_message(fmt::format("warning: {} {}", flags.cache,
                              !is_to_be_saved ? "is TensorRT's, so it is kept as it is and the data is used instead"
                              : cached.matches(model.graph)
                                  ? "is not from this data and these options, so it is being replaced"
                                  : "belongs to another model, so it is being replaced"));
  }
  return {Calibration::measure(model.graph, open_samples(model, options), options.context), is_to_be_saved};
}

void report_pins(const PinnedLayers& pinned) {
  std::string names;
  for (const std::string& name : pinned.names) names += fmt::format("{}'{}'", names.empty() ? "" : ", ", name);
  print_message(
      fmt::format("the error is {:.3g} with {} in FP32", pinned.error, names.empty() ? "no more layers" : names));
}

}  // namespace

void add_calibration_options(CLI::App& command, CalibrationFlags& flags) {
  const auto add_count = [&](const std::string& name, int64_t& target, int64_t least, const std::string& help) {
    add_parsed_option(command, name, "N", help,
                      [&target, least](const std::string& text) { target = parse_count(text, least); });
  };
  const auto add_fraction = [&](const std::string& name, double& target, const std::string& help) {
    add_parsed_option(command, name, "X", help, [&target, &flags](const std::string& text) {
      target = parse_number(text, 1e-6, 1);
      flags.quantize.method = CalibrationMethod::percentile;
    });
  };
  command.option_defaults()->group("INT8 and mixed precision");
  command.add_option("--calibrate", flags.data, "Sample inputs: a folder of pictures, .npy files or .batch files")
      ->type_name("PATH");
  add_count("--calibration-batch-size", flags.batches.batch_size, 1, "Samples per batch, if the model's is free (1)");
  add_count("--calibration-first-batch", flags.batches.first_batch, 0, "Batches to skip (0)");
  add_count("--calibration-batches", flags.batches.batch_count, 1, "The most batches to read (all)");
  command
      .add_option("--calibration-cache", flags.cache,
                  "Without --calibrate, read this cache, Ingot's or TensorRT's; with it, write it")
      ->type_name("FILE");
  command.add_flag("--recalibrate", flags.recalibrate, "Measure again even if the cache is good");
  command.add_option("--export-tensorrt-cache", flags.tensorrt_export, "Write the ranges as a TensorRT cache")
      ->type_name("FILE");
  add_fraction("--quantile", flags.quantize.quantile, "Use the percentile method, with this quantile (0.99999)");
  add_fraction("--cutoff", flags.quantize.cutoff, "Use the percentile method, with this legacy cutoff (1)");
  add_choice(command, "--calibration-method", flags.quantize.method,
             {{"mse", CalibrationMethod::mse},
              {"entropy", CalibrationMethod::entropy},
              {"percentile", CalibrationMethod::percentile},
              {"minmax", CalibrationMethod::min_max}},
             "How ranges are chosen (mse)");
  command.add_flag_callback(
      "--no-bias-correction", [&] { flags.quantize.correct_bias = false; }, "Leave the biases as they are");
  add_parsed_option(command, "--max-error", "E", "Keep layers in floating point until no output's error is above E",
                    [&](const std::string& text) { flags.max_error = parse_number(text, 1e-12, 1e12); });
}

Engine build_calibrated(const Model& model, const Options& options, const EngineOptions& wanted) {
  const CalibrationFlags& flags = options.calibration;
  check_calibration_flags(flags, wanted.precision);
  QuantizeOptions how = flags.quantize;
  how.float_layers = wanted.fp32_layers;
  if (!flags.data.empty()) how.max_error = flags.max_error;
  std::optional<Calibration> calibration;
  Graph graph = model.graph;
  if (wanted.precision == Precision::int8 && (!flags.data.empty() || !flags.cache.empty())) {
    const Obtained obtained = obtain_calibration(model, options, how);
    calibration = obtained.calibration;
    graph = quantize(model.graph, *calibration, how);
    if (obtained.is_to_be_saved) calibration->save(flags.cache);
    if (!flags.tensorrt_export.empty()) calibration->save_tensorrt(flags.tensorrt_export, flags.quantize);
  } else if (wanted.precision == Precision::int8 && !is_quantized(model.graph)) {
    throw Error(ErrorCode::invalid_argument,
                options.model + ": is not quantised, so INT8 needs --calibrate PATH or --calibration-cache FILE");
  }

  const auto build = [&](const LayerNames& more) {
    EngineOptions pinned = wanted;
    pinned.fp32_layers.insert(pinned.fp32_layers.end(), more.begin(), more.end());
    how.float_layers = pinned.fp32_layers;
    const Graph rounded = calibration && !more.empty() ? quantize(model.graph, *calibration, how) : graph;
    if (calibration && !is_quantized(rounded)) {
      if (more.empty()) print_message("warning: no layer of the model can be INT8, so it is built for FP16");
      pinned.precision = Precision::fp16;
    }
    return Engine(rounded, pinned);
  };
  // Quantising has met the bound with its float layers in FP32, which only a GPU computes otherwise.
  const bool is_met = calibration && how.max_error && options.context.device.kind != DeviceKind::cuda;
  if (!flags.max_error || is_met) return build({});
  if (flags.data.empty() && model.inputs.empty()) throw CLI::ValidationError("--max-error needs --calibrate PATH");
  const PinnedLayers pinned = pin_layers(
      model.graph, build, [&] { return open_samples(model, options); }, *flags.max_error, options.context);
  report_pins(pinned);
  return build(pinned.names);
}

}  // namespace ingot::cli
