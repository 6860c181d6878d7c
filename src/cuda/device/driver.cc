#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "cuda/device/saved_cache.h"
#include "cuda/device/tuner.h"
#include "cuda/device/worker.h"

namespace ingot {
namespace cuda {
namespace {

class GpuBackend : public Backend {
 public:
  explicit GpuBackend(int index) : gpu_(Gpu::get(index)), kernels_(gpu_) {}

  std::shared_ptr<const Segment> compile(const Graph& graph, const PlanOptions& options) override {
    const std::lock_guard lock(mutex_);
    std::optional<GpuSegment> trial;  // kept until the plan is made, so that the two share their weights
    if (options.tune) {
      Program program = make_program(graph, {gpu_.target(), options, nullptr, true, true}, cache_);
      keep_short_lists(program);
      tune(trial.emplace(std::move(program), gpu_, kernels_, cache_), winners_);
    }
    Program program = make_program(graph, {gpu_.target(), options, &winners_}, cache_);
    for (const Step& step : program.steps) {
      if (step.kind != Step::Kind::host || !warned_.insert(step.signature).second) continue;
      log_message(LogLevel::warning, step.signature + "; it runs on the CPU");
    }
    return std::make_shared<GpuSegment>(std::move(program), gpu_, kernels_, cache_);
  }

  bool has_kernel(const Node& node, const PlanOptions& options) const override {
    return cuda::has_kernel(node, options);
  }

  int64_t most_passes() const override { return 32; }

  void warm_up(const Graph& graph, const PlanOptions& options) override {
    ProgramOptions every_variant{gpu_.target(), options, nullptr,
                                 true,          false,   ProgramOptions::Joins::also_for_few_rows};
    const Program joined = make_program(graph, every_variant, cache_);
    std::set<KernelSource> sources = joined.kernels();
    // Each pair of layers comes apart at a batch size of its own, which may lie between those that are warmed up.
    if (joined.has_joins) {
      every_variant.joins = ProgramOptions::Joins::never;
      sources.merge(make_program(graph, every_variant, cache_).kernels());
    }
    const std::lock_guard lock(mutex_);
    listed_.merge(sources);
  }

  void finish_warming() override {
    std::unique_lock lock(mutex_);
    const std::set<KernelSource> sources = listed_;
    lock.unlock();
    kernels_.require(sources);
    lock.lock();
    std::erase_if(listed_, [&](const KernelSource& source) { return sources.contains(source); });
  }

  std::unique_ptr<Worker> make_worker(const Slice& slice) override { return make_gpu_worker(gpu_, slice); }

  std::string cache_key() const override {
    return fmt::format("cuda {} {}", gpu_.target().name(), kernel_files_hash());
  }

  std::vector<std::byte> save_cache() const override {
    const std::lock_guard lock(mutex_);
    const SavedCache cache{kernels_.all_code(), winners_};
    return cache.code.empty() ? std::vector<std::byte>() : write_saved_cache(cache);
  }

  void load_cache(const Bytes& bytes) override {
    const std::lock_guard lock(mutex_);
    SavedCache cache = read_saved_cache(bytes.text());
    for (auto& [key, code] : cache.code) kernels_.add_code(key, std::move(code));
    winners_ = std::move(cache.winners);
  }

 private:
  const Gpu& gpu_;
  KernelStore kernels_;
  ConstantCache cache_;
  mutable std::mutex mutex_;
  TextMap winners_;
  std::set<KernelSource> listed_;
  std::set<std::string> warned_;
};

}  // namespace
}  // namespace cuda

const Driver& cuda_driver() {
  using cuda::Gpu;
  static const Driver driver = {
      .info = [](int index) { return Gpu::get(index).info(); },
      .count = Gpu::count,
      .make_backend = [](int index) -> std::unique_ptr<Backend> { return std::make_unique<cuda::GpuBackend>(index); },
      .partition = [](int index, int count, int units) { return Gpu::get(index).partition(count, units); },
  };
  return driver;
}

}  // namespace ingot
