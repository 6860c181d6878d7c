#include "common/runner.h"

#include <fmt/core.h>

#include <chrono>
#include <filesystem>
#include <map>

namespace examples {
namespace {

ingot::CalibrationMethod parse_method(const std::string& name) {
  using enum ingot::CalibrationMethod;
  const std::map<std::string, ingot::CalibrationMethod> methods = {
      {"mse", mse}, {"entropy", entropy}, {"percentile", percentile}, {"minmax", min_max}};
  if (!methods.contains(name)) throw UsageError("there is no calibration method '" + name + "'");
  return methods.at(name);
}

}  // namespace

Runner::Runner(CommandLine& command_line, const std::string& name)
    : default_cache_path_(name + ".calibration"), cache_path_(default_cache_path_) {
  command_line.heading("Engine");
  command_line.option(
      "-d,--device", [this](const std::string& text) { options_.device = text; },
      "cpu (the default), cuda[:N] or reference");
  command_line.option(
      "--precision,--mode", [this](const std::string& text) { options_.precision = ingot::parse_precision(text); },
      "fp32 (the default), fp16, bf16 or int8");
  command_line.option("--threads", threads_, "CPU threads; 0 is one per core", 0, 4096);
  command_line.flag("--no-fallback", no_fallback_, "Fail if a layer cannot run on the GPU");
  command_line.option("--save-engine", save_path_, "Write the engine to this .ingot file");
  command_line.option("--load-engine", load_path_, "Use a saved engine instead of the model's files");
  command_line.flag("--ignore-cached-code", ignore_cached_code_, "Do not run the GPU code in that file");

  command_line.heading("INT8");
  command_line.option("--calibrate", samples_path_, "Folder of pictures, .npy or .batch files; else the inputs serve");
  command_line.option("--calibration-cache", cache_path_, "Read if it fits the model, else written");
  command_line.flag("--recalibrate", recalibrate_, "Ignore what the cache holds");
  command_line.option(
      "--calibration-method", [this](const std::string& text) { quantize_options_.method = parse_method(text); },
      "mse (the default), entropy, percentile or minmax");
  command_line.option("--quantile", quantize_options_.quantile, "With --calibration-method percentile", 0, 1);
  command_line.option("--cutoff", quantize_options_.cutoff, "Likewise: TensorRT's legacy cutoff", 0, 1);
  command_line.option("--calibration-batch-size", batch_options_.batch_size, "Samples per batch; 0 is the default", 0);
  command_line.option("--calibration-first-batch", batch_options_.first_batch, "Batches to skip", 0);
  command_line.option("--calibration-batches", batch_options_.batch_count, "Batches to read; 0 is all", 0);
}

const ingot::Engine& Runner::start(const std::function<ingot::Graph()>& network) {
  options_.threads = static_cast<int>(threads_);
  options_.allow_fallback = !no_fallback_;
  ingot::device_info(options_.device);  // Fails before any long work if the device is missing.
  files_.reads(load_path_);
  files_.writes(save_path_);
  const ingot::Engine engine =
      load_path_.empty() ? ingot::Engine(network(), {.precision = options_.precision.value_or(ingot::Precision::fp32)})
                         : ingot::Engine::load(load_path_, {.use_cached_code = !ignore_cached_code_});
  return context_.emplace(engine, options_).engine();
}

ingot::Graph Runner::quantized(const ingot::Graph& graph, const ingot::Batches& own_inputs,
                               const PictureReader& read_picture) {
  if (options_.precision != ingot::Precision::int8) return graph;
  const bool has_samples = !samples_path_.empty();
  const bool cache_was_named = cache_path_ != default_cache_path_;
  // A cache made from whatever came first would quietly serve every later run.
  const bool may_write_cache = has_samples || cache_was_named;
  files_.reads_samples(graph, samples_path_);
  if (may_write_cache) {
    files_.writes(cache_path_);
  } else {
    files_.reads(cache_path_);
  }
  ingot::BatchOptions batch_options = batch_options_;
  batch_options.read_picture = read_picture;
  const auto samples = [&] { return ingot::read_batches(graph, samples_path_, batch_options); };
  if (!recalibrate_ && std::filesystem::exists(cache_path_)) {
    const ingot::Calibration cached = ingot::Calibration::load(cache_path_);
    if (has_samples ? cached.stands_for(graph, samples(), quantize_options_) : cached.matches(graph)) {
      note("Calibration is read from " + cache_path_);
      return ingot::quantize(graph, cached, quantize_options_);
    }
    if (has_samples && cached.is_from_tensorrt())
      throw std::runtime_error(cache_path_ + " is TensorRT's cache; leave out --calibrate to use it, or name another");
    const std::string stale =
        cache_path_ + " is the calibration of " + (cached.matches(graph) ? "other data or options" : "another model");
    if (cache_was_named && !has_samples) throw std::runtime_error(stale + "; --calibrate makes a new one");
    note(stale);
  }
  if (!has_samples) note("Calibrating on the inputs themselves; for real use, give typical samples with --calibrate");
  ingot::ContextOptions options = options_;
  options.precision.reset();
  const ingot::Calibration measured = ingot::Calibration::measure(graph, has_samples ? samples() : own_inputs, options);
  ingot::Graph result = ingot::quantize(graph, measured, quantize_options_);
  if (may_write_cache) {
    measured.save(cache_path_);
    note("Calibration is saved in " + cache_path_);
  }
  return result;
}

ingot::TensorMap Runner::run(const ingot::TensorMap& inputs) {
  ingot::Context& context = context_.value();
  // Planning for new shapes is not inference. On a GPU, a first run also records the work to replay.
  if (options_.device.kind == ingot::DeviceKind::cuda) {
    context.run(inputs);
  } else {
    std::map<std::string, ingot::Shape> shapes;
    for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
    context.prepare(shapes);
  }
  const auto start = std::chrono::steady_clock::now();
  ingot::TensorMap outputs = context.run(inputs);
  milliseconds_ += std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  ++runs_;
  return outputs;
}

void Runner::finish() const {
  const ingot::Engine& engine = context_.value().engine();
  fmt::print("Inference time: {:.3f} ms per batch ({}, {})\n", milliseconds_ / static_cast<double>(runs_),
             ingot::to_string(options_.device), to_string(options_.precision.value_or(engine.options().precision)));
  if (!save_path_.empty()) engine.save(save_path_);
}

const ingot::Tensor& output(const ingot::TensorMap& outputs, const std::string& name) {
  if (!outputs.contains(name))
    throw std::runtime_error("the engine has no output '" + name + "': it is not this application's");
  return outputs.at(name);
}

ingot::Batches numbered_batches(size_t count, const std::function<ingot::TensorMap(size_t)>& batch) {
  return {
      [count, batch, next = size_t{0}]() mutable { return next < count ? std::optional(batch(next++)) : std::nullopt; },
      static_cast<int64_t>(count)};
}

}  // namespace examples
