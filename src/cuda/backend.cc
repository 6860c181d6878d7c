#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "cuda/tuner.h"
#include "cuda/worker.h"

namespace ingot {
namespace cuda {
namespace {

using TextMap = std::map<std::string, std::string>;

// A cache is two maps, kernels' code and tuning's winners. Each is a count, then keys and values with their lengths.

void write_map(const TextMap& map, std::vector<std::byte>& bytes) {
  const auto write_size = [&](uint64_t size) {
    const auto raw = std::as_bytes(std::span(&size, 1));
    bytes.insert(bytes.end(), raw.begin(), raw.end());
  };
  write_size(map.size());
  for (const auto& [key, value] : map) {
    for (const std::string* text : {&key, &value}) {
      const auto raw = std::as_bytes(std::span(*text));
      write_size(raw.size());
      bytes.insert(bytes.end(), raw.begin(), raw.end());
    }
  }
}

TextMap read_map(std::string_view& rest) {
  const auto take = [&](size_t size) {
    INGOT_CHECK(size <= rest.size(), invalid_model, "it is cut short");
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  };
  const auto take_size = [&] {
    uint64_t size = 0;
    std::memcpy(&size, take(sizeof(size)).data(), sizeof(size));
    return size;
  };
  TextMap map;
  for (uint64_t count = take_size(); count > 0; --count) {
    const std::string key(take(take_size()));
    map[key] = take(take_size());
  }
  return map;
}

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

  void warm_up(const Graph& graph, const PlanOptions& options) override {
    kernels_.require(make_program(graph, {gpu_.target(), options, nullptr, true}, cache_).kernels());
  }

  std::unique_ptr<Worker> make_worker(const Slice& slice) override { return make_gpu_worker(gpu_, slice); }

  std::string cache_key() const override {
    return fmt::format("cuda {} {}", gpu_.target().name(), kernel_files_hash());
  }

  std::vector<std::byte> save_cache() const override {
    const std::lock_guard lock(mutex_);
    const TextMap code = kernels_.all_code();
    std::vector<std::byte> bytes;
    if (code.empty()) return bytes;
    write_map(code, bytes);
    write_map(winners_, bytes);
    return bytes;
  }

  void load_cache(const Bytes& bytes) override {
    const std::lock_guard lock(mutex_);
    std::string_view rest = bytes.text();
    for (auto& [key, code] : read_map(rest)) kernels_.add_code(key, std::move(code));
    winners_ = read_map(rest);
  }

 private:
  const Gpu& gpu_;
  KernelStore kernels_;
  ConstantCache cache_;
  mutable std::mutex mutex_;
  TextMap winners_;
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
