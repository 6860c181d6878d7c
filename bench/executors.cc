// Measures executors on one device: results, throughput, isolation and memory. docs/executors.md explains each line.
#include <fmt/core.h>
#include <malloc.h>
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <deque>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <thread>

#include "common/command_line.h"
#include "measure.h"
#include "multi/workload.h"

namespace {

using namespace ingot;
using bench::quantile;
using bench::resident_mib;
using examples::Workload;
using Clock = std::chrono::steady_clock;

constexpr double kMiB = 1 << 20;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// Keeps an executor busy for as long as it lives. Each job submits the next, so no other thread needs a core.
class Load {
 public:
  Load(Executor& executor, Executable model) : executor_(executor), model_(std::move(model)) { submit(); }
  ~Load() {
    stop_ = true;
    executor_.wait();
  }

  /// Ends the load. Each job's seconds, from its submission to its results.
  const std::vector<double>& finish() {
    stop_ = true;
    executor_.wait();
    if (failed_) failed_.outputs();
    return latencies_;
  }

 private:
  void submit() {
    model_.submit({}, {.on_done = [this, start = Clock::now()](const Job& job) {
                    failed_ = job;
                    job.outputs();
                    failed_ = {};
                    latencies_.push_back(seconds_since(start));
                    if (!stop_) submit();
                  }});
  }

  Executor& executor_;
  Executable model_;
  std::atomic<bool> stop_ = false;
  std::vector<double> latencies_;
  Job failed_;
};

struct Bench {
  Device device;
  std::string tables;
  std::string resnet_path;
  int64_t slices = 0;
  int64_t rounds = 5;
  double seconds = 1;

  bool is_gpu() const { return device.kind == DeviceKind::cuda; }

  Workload table(const std::string& net, const examples::WorkloadOptions& options = {}) const {
    return examples::load_workload({fmt::format("{0}/{1}/{1}.graph.json", tables, net)}, options);
  }

  ContextOptions options() const {
    ContextOptions options{.device = device, .threads = 1, .allow_fallback = false};
    if (is_gpu()) options.precision = Precision::fp16;
    return options;
  }

  /// Inputs are in pinned memory, and every job includes their transfer and that of the results.
  Executable prepare(Executor& executor, const Workload& workload) const {
    Executable model = executor.prepare(workload.engine, options());
    for (const auto& [name, tensor] : workload.inputs) {
      Tensor pinned = model.pinned_tensor(tensor.dtype(), tensor.shape());
      std::copy_n(static_cast<const char*>(tensor.data()), tensor.bytes(), static_cast<char*>(pinned.data()));
      model.bind(name, pinned);
    }
    model.submit().outputs();
    return model;
  }

  std::vector<Executor> partition() const {
    return Executor::partition(static_cast<int>(slices), {device, is_gpu() ? 0 : 1});
  }

  std::vector<Executor> sharing(int64_t count) const {
    std::vector<Executor> executors;
    while (std::ssize(executors) < count) executors.emplace_back(ExecutorOptions{device, is_gpu() ? 0 : 1});
    return executors;
  }

  /// Runs the first `count` models at once, and gives the latencies of each.
  std::vector<std::vector<double>> race(std::vector<Executor>& executors, std::vector<Executable>& models,
                                        size_t count) const {
    std::deque<Load> loads;
    for (size_t i = count; i-- > 0;) loads.emplace_front(executors[i], models[i]);
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    std::vector<std::vector<double>> latencies;
    for (Load& load : loads) latencies.push_back(load.finish());
    return latencies;
  }

  double used_mib() const {
    double used = 0;
    if (!is_gpu()) return resident_mib();
    const std::string query =
        fmt::format("nvidia-smi -i {} --query-gpu=memory.used --format=csv,noheader,nounits", device.index);
    const std::unique_ptr<FILE, int (*)(FILE*)> answer(popen(query.c_str(), "r"), pclose);
    if (!answer || std::fscanf(answer.get(), "%lf", &used) != 1) throw std::runtime_error("nvidia-smi failed");
    return used;
  }
};

void measure_results(const Bench& bench, const Workload& resnet) {
  std::vector<Workload> workloads;
  for (const char* net : {"lenet", "mobilenet"}) {
    const auto expected =
        nlohmann::json::parse(std::ifstream(fmt::format("{0}/{1}/{1}.expected.json", bench.tables, net)));
    workloads.push_back(bench.table(net, {.outputs = {expected["logits_tensor"].get<std::string>()}}));
    const Tensor logits =
        Context(workloads.back().engine, bench.options()).run(workloads.back().inputs).begin()->second;
    int steps = 0;
    size_t i = 0;
    for (const int logit : logits.values<uint8_t>())
      steps = std::max(steps, std::abs(logit - expected["logits_uint8"][i++].get<int>()));
    fmt::print("{}: class {} (expected {}), logits within {} steps\n", net, top_classes(logits, 1)[0][0].index,
               expected["top5"][0][0].get<int>(), steps);
  }
  workloads.push_back(resnet);

  std::vector<Executor> executors = bench.partition();
  std::vector<std::pair<Executable, TensorMap>> alone;
  for (size_t i = 0; i < 2 * executors.size(); ++i) {
    Executable model = bench.prepare(executors[i / 2], workloads[(i / 2 + i % 2) % workloads.size()]);
    alone.emplace_back(model, model.submit().outputs());
  }
  std::vector<Job> jobs;
  for (size_t i = 0; i < 20 * alone.size(); ++i) jobs.push_back(alone[i % alone.size()].first.stage());
  for (Executor& executor : executors) executor.trigger();
  size_t same = 0;
  for (size_t i = 0; i < jobs.size(); ++i)
    same += examples::is_identical(jobs[i].outputs(), alone[i % alone.size()].second);
  fmt::print("bit-identical to the job alone: {} of {}\n", same, jobs.size());
}

void measure_throughput(const Bench& bench, const Workload& resnet) {
  struct Contender {
    std::string name;
    std::vector<Executor> executors;
    std::vector<Executable> models = {};
    std::vector<double> rates = {};
  };
  std::vector<Contender> contenders;
  contenders.push_back({bench.is_gpu() ? "one executor on the whole GPU" : "one one-core executor",
                        bench.is_gpu() ? bench.sharing(1) : Executor::partition(1, {bench.device, 1})});
  contenders.push_back({fmt::format("{} slices", bench.slices), bench.partition()});
  if (bench.is_gpu())
    contenders.push_back({fmt::format("{} plain streams", bench.slices), bench.sharing(bench.slices)});
  for (Contender& contender : contenders) {
    for (Executor& executor : contender.executors) contender.models.push_back(bench.prepare(executor, resnet));
  }
  for (int64_t round = 0; round < bench.rounds; ++round) {
    for (Contender& contender : contenders) {
      double rate = 0;
      for (const std::vector<double>& times :
           bench.race(contender.executors, contender.models, contender.models.size())) {
        rate += static_cast<double>(times.size()) / std::accumulate(times.begin(), times.end(), 0.0);
      }
      contender.rates.push_back(rate);
    }
  }
  for (const Contender& contender : contenders) {
    const double rate = quantile(contender.rates, 0.5);
    fmt::print("ResNet-50, {} ({} cores each): {:.1f} runs/s, {:.2f}x\n", contender.name,
               contender.executors[0].cores(), rate, rate / quantile(contenders[0].rates, 0.5));
  }
}

void measure_isolation(const Bench& bench, const Workload& resnet, std::vector<Executor> executors, const char* name) {
  std::vector<Executable> models = {bench.prepare(executors[0], bench.table("mobilenet"))};
  while (models.size() < executors.size()) models.push_back(bench.prepare(executors[models.size()], resnet));
  std::vector<double> alone;
  std::vector<double> beside;
  for (int64_t round = 0; round < bench.rounds; ++round) {
    for (std::vector<double>* all : {&alone, &beside}) {
      const std::vector<double> times = bench.race(executors, models, all == &alone ? 1 : models.size())[0];
      all->insert(all->end(), times.begin(), times.end());
    }
  }
  fmt::print(
      "MobileNet, {}: p99 {:.3f} ms alone, {:.3f} ms beside ResNet-50, {:+.0f}% (medians {:.3f} and {:.3f} ms)\n", name,
      1000 * quantile(alone, 0.99), 1000 * quantile(beside, 0.99),
      100 * (quantile(beside, 0.99) / quantile(alone, 0.99) - 1), 1000 * quantile(alone, 0.5),
      1000 * quantile(beside, 0.5));
}

void measure_second_context(const Bench& bench, const Workload& resnet) {
  Context first(resnet.engine, bench.options());
  first.run(resnet.inputs);
  malloc_trim(0);  // or the second would reuse what planning has freed, and seem to cost nothing
  const double before = bench.used_mib();
  Context second(resnet.engine, bench.options());
  second.run(resnet.inputs);
  const PlanInfo plan = second.prepare();
  fmt::print("a second context adds {:.1f} MiB; its activations and scratch are {:.1f} MiB, the weights {:.1f} MiB\n",
             bench.used_mib() - before, static_cast<double>(plan.activation_bytes + plan.scratch_bytes) / kMiB,
             static_cast<double>(plan.weight_bytes) / kMiB);
}

void measure_soak(const Bench& bench) {
  constexpr size_t kJobs = 100'000;
  constexpr size_t kBurst = 500;
  const Workload lenet = bench.table("lenet");
  std::vector<Executor> executors = bench.partition();
  std::vector<Executable> models;
  models.reserve(executors.size());
  for (Executor& executor : executors) models.push_back(bench.prepare(executor, lenet));
  const TensorMap want = models[0].submit().outputs();
  std::atomic<size_t> right = 0;
  const JobOptions counted{.on_done = [&](const Job& job) { right += examples::is_identical(job.outputs(), want); }};
  std::pair<double, double> warm;
  for (size_t done = 0; done < kJobs; done += kBurst) {
    if (done == kJobs / 10) warm = {resident_mib(), bench.used_mib()};
    for (size_t i = 0; i < kBurst; ++i) models[i % models.size()].submit({}, counted);
    for (Executor& executor : executors) executor.wait();
  }
  fmt::print("soak: {} of {} LeNet jobs right; after the first tenth, memory grew by {:.1f} MiB on the host",
             right.load(), kJobs, resident_mib() - warm.first);
  fmt::print("{}\n", bench.is_gpu() ? fmt::format(" and {:.0f} MiB on the GPU", bench.used_mib() - warm.second) : "");
}

}  // namespace

int main(int argc, char** argv) {
  Bench bench;
  examples::CommandLine command_line("executors_bench", "Measures executors.",
                                     "  TABLES/NET/NET.graph.json for lenet, mobilenet and resnet50, with their files");
  command_line.option("tables", bench.tables, "The folder of layer tables");
  command_line.option(
      "--device", [&](const std::string& text) { bench.device = text; }, "cpu (the default) or cuda[:N]");
  command_line.option("--resnet", bench.resnet_path,
                      "ResNet-50 at batch 1; by default the uint8 table, with random weights");
  command_line.option("--slices", bench.slices, "0 is two on a CPU and four on a GPU", 0, 256);
  command_line.option("--rounds", bench.rounds, "Times that the contenders take turns", 1);
  command_line.option("--seconds", bench.seconds, "Of each turn", 0.01, 3600);
  return command_line.run(argc, argv, [&] {
    if (bench.slices == 0) bench.slices = bench.is_gpu() ? 4 : 2;
    const Workload resnet = bench.resnet_path.empty() ? bench.table("resnet50", {.random_weights = true})
                                                      : examples::load_workload({bench.resnet_path});
    fmt::print("{}; ResNet-50 is {}\n", device_info(bench.device).name, resnet.name);
    measure_second_context(bench, resnet);
    measure_results(bench, resnet);
    measure_throughput(bench, resnet);
    measure_isolation(bench, resnet, bench.partition(), "in its own slice");
    measure_isolation(bench, resnet, bench.sharing(bench.slices), bench.is_gpu() ? "on a plain stream" : "unpinned");
    measure_soak(bench);
    return 0;
  });
}
