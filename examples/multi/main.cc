// Runs several networks at once, two on each slice of a device, and prints each job's best classes.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "common/command_line.h"
#include "multi/workload.h"

namespace {

using namespace ingot;
using examples::Workload;

constexpr const char* kFiles =
    R"(  Each model (.onnx, .prototxt, .uff, .tflite, .ingot, or a .json layer table) takes the files after it:
    .caffemodel, .data     its weights
    .txt, .labels          its class names
    .npy, .bin, pictures   its inputs, in order
  With no files, every executor runs the bundled LeNet on a picture of a 7.
  The tables' weights and inputs are in samples/multi_device of github.com/VeriSilicon/TIM-VX.

  ingot-multi lenet.graph.json mobilenet.graph.json resnet50.onnx cat.png)";

constexpr int kJobsPerExecutor = 2;
constexpr int kDefaultGpuSlices = 4;

struct Settings {
  std::vector<std::string> paths;
  Device device;
  int64_t executors = 0;
  int64_t cores = 0;
  int64_t top = 5;
  bool no_fallback = false;
  bool check = false;
  std::string save_folder;
  ContextOptions context;
  examples::WorkloadOptions workload;
};

struct Assignment {
  const Workload* workload;
  Executable executable;
  Job job;
};

std::vector<Workload> load_workloads(Settings& settings) {
  std::vector<examples::WorkloadFiles> groups = examples::group_files(settings.paths);
  if (groups.empty()) {
    const auto demo = std::filesystem::read_symlink("/proc/self/exe").parent_path() / INGOT_DEMO_FOLDER;
    groups = {{.model = demo / "lenet.onnx", .inputs = {demo / "digits/7.png"}}};
  }
  std::vector<Workload> workloads;
  workloads.reserve(groups.size());
  for (const examples::WorkloadFiles& files : groups) workloads.push_back(load_workload(files, settings.workload));
  for (const std::string& name : settings.workload.outputs) {
    if (std::ranges::none_of(workloads, [&](const Workload& one) { return one.engine.outputs()[0].name == name; })) {
      throw std::runtime_error("no model has a tensor called '" + name + "'");
    }
  }
  return workloads;
}

std::vector<Executor> make_executors(const Settings& settings, size_t models) {
  int64_t count = settings.executors;
  if (count == 0) {
    const int64_t cores = device_info(settings.device).cores;
    count = settings.device.kind == DeviceKind::cuda && settings.cores == 0
                ? kDefaultGpuSlices
                : cores / std::max<int64_t>(settings.cores, 1);
    count = std::max<int64_t>({count, 1, static_cast<int64_t>(models) - 1});  // so that every model gets a turn
  }
  if (count < static_cast<int64_t>(models) - 1) examples::note("There are too few executors to run every model");
  return Executor::partition(static_cast<int>(count), {settings.device, static_cast<int>(settings.cores)});
}

std::string saved_path(const Settings& settings, size_t job) {
  return fmt::format("{}/{}.npy", settings.save_folder, job);
}

void protect_inputs(const std::vector<Workload>& workloads, size_t jobs, const Settings& settings) {
  FileGuard guard;
  for (const Workload& workload : workloads) {
    guard.reads_model(workload.files.model);
    guard.reads(workload.files.weights);
    guard.reads(workload.files.labels);
    for (const std::string& path : workload.files.inputs) guard.reads(path);
  }
  for (size_t job = 0; job < jobs; ++job) guard.writes(saved_path(settings, job));
}

void print_classes(const Workload& workload, const TensorMap& outputs, int64_t top) {
  const Tensor& scores = outputs.at(workload.engine.outputs()[0].name);
  const std::vector<std::vector<ClassScore>> rows = top_classes(scores, top);
  for (const auto& [index, score] : rows.empty() ? std::vector<ClassScore>() : rows[0]) {
    const bool has_label = index < std::ssize(workload.labels);
    fmt::print("  {:5}  {:11.6f}{}\n", index, score, has_label ? "  " + workload.labels[index] : "");
  }
}

/// Returns whether the job succeeded.
bool report(Assignment& assignment, size_t number, const Settings& settings) {
  try {
    const TensorMap outputs = assignment.job.outputs();
    print_classes(*assignment.workload, outputs, settings.top);
    if (!settings.save_folder.empty()) {
      std::filesystem::create_directories(settings.save_folder);
      write_npy(saved_path(settings, number), outputs.at(assignment.workload->engine.outputs()[0].name));
    }
    if (!settings.check) return true;
    const bool same = examples::is_identical(outputs, assignment.executable.submit().outputs());
    fmt::print("  {} the same job run alone\n", same ? "bit-identical to" : "DIFFERS from");
    return same;
  } catch (const Error& error) {
    fmt::print("  failed\n");
    examples::note(fmt::format("ingot-multi: {}: {}", assignment.workload->name, error.what()));
    return false;
  }
}

int run(Settings& settings) {
  settings.context.allow_fallback = !settings.no_fallback;
  const std::vector<Workload> workloads = load_workloads(settings);
  std::vector<Executor> executors = make_executors(settings, workloads.size());
  if (!settings.save_folder.empty()) protect_inputs(workloads, executors.size() * kJobsPerExecutor, settings);

  std::vector<Assignment> assignments;
  for (size_t i = 0; i < executors.size(); ++i) {
    for (int turn = 0; turn < kJobsPerExecutor; ++turn) {
      const Workload& workload = workloads[(i + turn) % workloads.size()];
      Executable executable = executors[i].prepare(workload.engine, settings.context);
      for (const auto& [name, tensor] : workload.inputs) executable.bind(name, tensor);
      assignments.push_back({&workload, executable, executable.stage()});
    }
  }

  std::vector<std::jthread> threads;
  threads.reserve(executors.size());
  for (Executor& executor : executors) {
    threads.emplace_back([&executor] {
      executor.trigger();
      executor.wait();
    });
  }
  threads.clear();

  bool succeeded = true;
  for (size_t i = 0; i < assignments.size(); ++i) {
    const Executor& executor = executors[i / kJobsPerExecutor];
    fmt::print("Job {}, executor {} ({}, {} {}): {}\n", i, i / kJobsPerExecutor, to_string(executor.device()),
               executor.cores(), executor.cores() == 1 ? "core" : "cores", assignments[i].workload->name);
    succeeded = report(assignments[i], i, settings) && succeeded;
  }
  return succeeded ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  examples::CommandLine command_line("ingot-multi", "Runs two networks on each slice of a device, all at once.",
                                     kFiles);
  command_line.allow_no_arguments();
  command_line.option("files", settings.paths, "Models, each followed by its own files");
  command_line.option(
      "-d,--device", [&](const std::string& text) { settings.device = text; },
      "cpu (the default), cuda[:N] or reference");
  command_line.option(
      "--precision", [&](const std::string& text) { settings.context.precision = parse_precision(text); },
      "fp32 or fp16, in place of each model's own");
  command_line.option("--executors", settings.executors, "0 is one per CPU core, or four GPU slices", 0, 4096);
  command_line.option("--threads,--cores", settings.cores, "For each executor; 0 is an equal share", 0, 4096);
  command_line.flag("--no-fallback", settings.no_fallback, "Fail if a layer cannot run on the GPU");
  command_line.option("--top", settings.top, "Classes to print", 1);
  command_line.option("--output", settings.workload.outputs,
                      "Tensors to rank instead, such as logits, in the models that have them");
  command_line.option("--mean", settings.workload.pictures.mean, "Subtracted from pixels, for floating-point inputs");
  command_line.option("--scale", settings.workload.pictures.scale, "Multiplies them after that");
  command_line.flag("--ignore-cached-code", settings.workload.ignore_cached_code,
                    "Do not run the GPU code in engine files");
  command_line.flag("--random-weights", settings.workload.random_weights,
                    "For layer tables that no .data file follows");
  command_line.flag("--check", settings.check, "Runs each job again alone, and compares every bit");
  command_line.option("--save", settings.save_folder, "Writes each job's first output there, as 0.npy, 1.npy, ...");
  return command_line.run(argc, argv, [&] { return run(settings); });
}
