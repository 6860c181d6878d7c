// ingot bench: latency, throughput and the time of each layer.
#include <fmt/core.h>

#include <cstring>

#include "commands.h"
#include "model.h"
#include "parse.h"
#include "protect.h"
#include "report.h"
#include "save.h"
#include "terminal.h"
#include "timing.h"

namespace ingot::cli {
namespace {

struct BenchOptions : Options {
  double seconds = 2;
  int executors = 0;  ///< 0 runs on the calling thread.
  bool share_device = false;
  bool profile = false;
  bool json = false;
  std::string save;
};

struct Workload {
  Engine engine;
  Shapes shapes;
  TensorMap inputs;
};

struct Measurement {
  double open_ms = 0;  ///< Making contexts or executors, which on a GPU starts the driver.
  double plan_ms = 0;
  Timing timing;
  /// On a GPU, runs from host memory to host memory.
  std::optional<Timing> with_copies;
  std::optional<PlanInfo> plan;
  std::vector<LayerInfo> profile;
  TensorMap outputs;
};

/// Binds a copy of each input, in the memory that `target`'s device reads fastest.
template <class Target>
void bind_pinned(Target& target, const TensorMap& inputs) {
  for (const auto& [name, tensor] : inputs) {
    Tensor pinned = target.pinned_tensor(tensor.dtype(), tensor.shape());
    std::memcpy(pinned.data(), tensor.data(), tensor.bytes());
    target.bind(name, pinned);
  }
}

Measurement measure_context(Model& model, const Workload& work, const BenchOptions& options) {
  Measurement result;
  const Stopwatch opening;
  Context context = open_context(model, work.engine, options.context);
  result.open_ms = opening.milliseconds();
  bind_pinned(context, work.inputs);
  const Stopwatch planning;
  Preparation prepared = try_to_prepare(context, model, options.import.shapes, "--shape");
  if (!prepared.plan) throw Error(ErrorCode::invalid_argument, prepared.problem);
  result.plan = std::move(prepared.plan);
  result.plan_ms = planning.milliseconds();

  const auto timed_run = [&] {
    const Stopwatch clock;
    context.run();
    return clock.milliseconds();
  };
  if (options.context.device.kind == DeviceKind::cuda) {
    context.run();
    result.timing = time_runs(options.seconds, [&] { return context.time_on_device_ms(); });
    result.with_copies = time_runs(options.seconds / 4, timed_run);
  } else {
    result.timing = time_runs(options.seconds, timed_run);
  }
  for (const Port& port : work.engine.outputs()) result.outputs[port.name] = context.output(port.name).clone();
  if (options.profile) result.profile = context.profile(result.timing.percentile(0.5) > 200 ? 3 : 15);
  return result;
}

std::vector<Executor> make_executors(const BenchOptions& options) {
  const Device& device = options.context.device;
  const ExecutorOptions each{.device = device, .cores = device.kind == DeviceKind::cuda ? 0 : options.context.threads};
  if (!options.share_device) return Executor::partition(options.executors, each);
  std::vector<Executor> executors;
  executors.reserve(options.executors);
  for (int i = 0; i < options.executors; ++i) executors.emplace_back(each);
  return executors;
}

Measurement measure_executors(const Workload& work, const BenchOptions& options) {
  Measurement result;
  const Stopwatch opening;
  std::vector<Executor> executors = make_executors(options);
  result.open_ms = opening.milliseconds();
  const Stopwatch planning;
  std::vector<Executable> executables;
  executables.reserve(executors.size());
  for (Executor& executor : executors)
    executables.push_back(executor.prepare(work.engine, options.context, work.shapes));
  result.plan_ms = planning.milliseconds();
  for (Executable& executable : executables) {
    bind_pinned(executable, work.inputs);
    result.outputs = executable.submit().outputs();
  }
  result.timing = time_jobs(options.seconds, executables);
  return result;
}

Json bench_json(const Workload& work, const Measurement& result, double load_ms, const BenchOptions& options) {
  const Timing& timing = result.timing;
  Json report = {{"model", options.model},
                 {"device", to_string(options.context.device)},
                 {"precision", to_string(work.engine.options().precision)},
                 {"shapes", work.shapes},
                 {"executors", std::max(options.executors, 1)},
                 {"runs", timing.sorted_ms.size()},
                 {"min_ms", timing.percentile(0)},
                 {"median_ms", timing.percentile(0.5)},
                 {"p90_ms", timing.percentile(0.9)},
                 {"p99_ms", timing.percentile(0.99)},
                 {"host_ms", result.with_copies.value_or(timing).percentile(0.5)},
                 {"runs_per_second", timing.runs_per_second},
                 {"prepare_ms", load_ms + result.open_ms + result.plan_ms},
                 {"load_ms", load_ms},
                 {"open_ms", result.open_ms},
                 {"plan_ms", result.plan_ms}};
  if (result.plan) report.update({{"flops", total_flops(result.plan->layers)}, {"memory", memory_json(*result.plan)}});
  if (options.profile) report["layers"] = layers_json(result.profile, /*timed=*/true);
  return report;
}

void print_bench(const Workload& work, const Measurement& result, double load_ms, const BenchOptions& options) {
  const Timing& timing = result.timing;
  const double median = timing.percentile(0.5);
  if (options.profile) {
    print_layers(result.profile, /*timed=*/true);
    fmt::print("\n");
  }
  Table table({"", ""});
  table.add({"Model", fmt::format("{} on {}, {}", options.model, to_string(options.context.device),
                                  to_string(work.engine.options().precision))});
  for (const auto& [name, tensor] : work.inputs)
    table.add({"Input", name + " " + type_text(tensor.dtype(), tensor.shape())});
  table.add(
      {"Ready in", fmt::format("{:.1f} ms (load {:.1f}, open the device {:.1f}, plan {:.1f})",
                               load_ms + result.open_ms + result.plan_ms, load_ms, result.open_ms, result.plan_ms)});
  table.add({"Latency", fmt::format("median {:.4g} ms, p90 {:.4g} ms, p99 {:.4g} ms over {} runs", median,
                                    timing.percentile(0.9), timing.percentile(0.99), timing.sorted_ms.size())});
  if (result.with_copies)
    table.add({"With copies", fmt::format("median {:.4g} ms", result.with_copies->percentile(0.5))});
  table.add({"Throughput",
             fmt::format("{:.1f} runs/s, {}", timing.runs_per_second,
                         result.plan ? fmt::format("{:.1f} GFLOP/s", total_flops(result.plan->layers) / median / 1e6)
                                     : fmt::format("all {} executors together", options.executors))});
  table.print();
  if (result.plan) print_memory(*result.plan);
}

void bench_model(const BenchOptions& options) {
  device_info(options.context.device);  // Loading a GPU's driver is no part of loading a model.
  const Stopwatch loading;
  Model model = load_model(options);
  require_one_run(model);
  protect_inputs(model, options, saved_paths(options.save, model.output_names.size()));
  const Shapes shapes = planning_shapes(model, options.import.shapes);
  if (const std::string problem = unsettled_shape(model, shapes, "--shape"); !problem.empty()) {
    throw Error(ErrorCode::invalid_argument, problem);
  }
  Workload work{finish_engine(model, options), shapes, model.inputs};
  std::erase_if(work.shapes, [&](const auto& entry) {
    return std::ranges::count(work.engine.inputs(), entry.first, &Port::name) == 0;
  });
  const double load_ms = loading.milliseconds();
  for (const Value& input : model.graph.inputs()) {
    if (!work.inputs.contains(input.name())) work.inputs[input.name()] = random_input(input, shapes.at(input.name()));
  }

  const Measurement result =
      options.executors > 0 ? measure_executors(work, options) : measure_context(model, work, options);
  if (!options.save.empty()) save_outputs(options.save, model.output_names, {result.outputs});
  if (options.json) return fmt::print("{}", json_text(bench_json(work, result, load_ms, options)));
  print_bench(work, result, load_ms, options);
}

}  // namespace

void add_bench_command(CLI::App& app) {
  const auto options = std::make_shared<BenchOptions>();
  CLI::App& command = add_model_command(app, "bench", "Time a model; inputs that are not given are random", *options);
  add_input_option(command, *options);
  add_parsed_option(command, "--seconds", "S", "How long to measure (2)",
                    [options](const std::string& text) { options->seconds = parse_number(text, 0, 1e6); });
  add_parsed_option(
      command, "--executors", "N", "Run N at once, each on its own part of the device",
      [options](const std::string& text) { options->executors = static_cast<int>(parse_count(text, 1, 1024)); });
  command.add_flag("--share-device", options->share_device, "Let the executors share the whole device instead")
      ->needs("--executors");
  command.add_flag("--profile", options->profile, "Show each layer's kernel, tier, time and GFLOP/s")
      ->excludes("--executors");
  command.add_flag("--json", options->json, "Print one JSON object");
  add_save_option(command, options->save);
  command.callback([options] { bench_model(*options); });
}

}  // namespace ingot::cli
