#include "cuda/device/tuner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "base/dtype.h"
#include "base/error.h"
#include "base/log.h"

namespace ingot::cuda {
namespace {

/// Integers that may be indices stay 0.
Tensor tuning_input(const Slot& slot) {
  if (!is_float(slot.dtype) && !is_8bit(slot.dtype)) return {slot.dtype, slot.shape};
  Tensor values(DType::float32, slot.shape);
  std::minstd_rand engine(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same on every run
  std::uniform_real_distribution<float> spread(is_float(slot.dtype) ? -1 : 0, is_float(slot.dtype) ? 1 : 127);
  for (float& value : values.values<float>()) value = spread(engine);
  return values.cast(slot.dtype);
}

/// Variants add in different orders, so they agree only to rounding. A large result is sampled.
bool results_agree(const Tensor& got, const Tensor& want) {
  return visit_dtype(want.dtype(), [&]<class T>(T) {
    double error = 0;
    double size = 0;
    for (int64_t i = 0; i < want.size(); i += want.size() / 100'000 | 1) {
      const auto a = convert<double>(static_cast<const T*>(got.data())[i]);
      const auto b = convert<double>(static_cast<const T*>(want.data())[i]);
      if (!std::isfinite(b)) continue;
      error += (a - b) * (a - b);
      size += b * b;
    }
    return error <= 1e-5 * size;
  });
}

class Tuner {
 public:
  Tuner(const GpuSegment& segment, BoundSegment& bound, Handle stream)
      : program_(segment.program), bound_(bound), stream_(stream), stopwatch_(segment.gpu) {}

  /// The step has just run as its first variant, and its result is right again afterwards.
  std::string fastest(size_t step) {
    const std::vector<Variant>& variants = program_.steps[step].variants;
    const int result = program_.schedule.layers[step].outputs[0];
    const Tensor expected = bound_.download(result, stream_);
    std::vector<double> times;
    for (size_t variant = 0; variant < variants.size(); ++variant) {
      times.push_back(microseconds(step, variant));
      log_message(LogLevel::debug,
                  fmt::format("tuning {} | {} | {:.2f} us, estimated {:.2f}", program_.steps[step].signature,
                              variants[variant].name, times.back(), variants[variant].estimate));
    }
    // A timing this short does not show the power that a variant takes, which the estimate counts.
    times[0] *= 0.97;
    std::vector<size_t> order(variants.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return times[a] < times[b]; });
    for (const size_t variant : order) {
      bound_.choose(step, variant);
      bound_.run_step(step, stream_);
      if (variant == 0 || results_agree(bound_.download(result, stream_), expected)) return variants[variant].name;
      log_message(LogLevel::warning, fmt::format("'{}': kernel '{}' gives another result, and is passed over",
                                                 program_.schedule.layers[step].name, variants[variant].name));
    }
    return variants[0].name;
  }

 private:
  double microseconds(size_t step, size_t variant) {
    const int repeats = program_.steps[step].variants[0].estimate < 100 ? 12 : 2;
    bound_.choose(step, variant);
    const Owned graph = bound_.repeats_as_graph(step, repeats);
    double best = INFINITY;
    for (int round = 0; round < 4; ++round) {
      stopwatch_.time(stream_, [&] { check(api().launch_graph(graph.get(), stream_), "launch a CUDA graph"); });
      best = std::min(best, stopwatch_.milliseconds());
    }
    return 1000 * best / repeats;
  }

  const Program& program_;
  BoundSegment& bound_;
  Handle stream_;
  Stopwatch stopwatch_;
};

}  // namespace

void keep_short_lists(Program& program) {
  constexpr size_t kMostTimed = 24;
  for (Step& step : program.steps) {
    const double bound = 2.5 * step.variants[0].estimate;
    std::erase_if(step.variants, [&](const Variant& variant) { return variant.estimate > bound; });
    step.variants.resize(std::min(step.variants.size(), kMostTimed));
  }
}

void tune(const GpuSegment& segment, std::map<std::string, std::string>& winners) {
  const Program& program = segment.program;
  const ContextScope scope(segment.gpu.context());
  const Owned stream = make_stream(segment.gpu);
  std::vector<Owned> buffers;
  const auto allocate = [&](size_t bytes) { return buffers.emplace_back(segment.gpu.allocate(bytes)).get(); };
  RunMemory memory{static_cast<std::byte*>(allocate(program.memory.arena_bytes + program.scratch_bytes))};
  memory.status = static_cast<RunStatus*>(allocate(sizeof(RunStatus)));
  for (const int slot : program.schedule.outputs)
    memory.outputs.push_back(allocate(bytes_of(program.schedule.slot(slot))));
  for (const int slot : program.schedule.inputs) {
    const Tensor input = tuning_input(program.schedule.slot(slot));
    memory.inputs.push_back(allocate(input.bytes()));
    check(api().copy(memory.inputs.back(), input.data(), input.bytes(), stream.get()), "copy to the GPU");
    check(api().synchronize_stream(stream.get()), "copy to the GPU");
  }

  BoundSegment bound(segment, memory);
  Tuner tuner(segment, bound, stream.get());
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const Step& step = program.steps[i];
    bound.run_step(i, stream.get());
    if (step.variants.size() > 1 && !winners.contains(step.signature)) winners[step.signature] = tuner.fastest(i);
    report_progress("Tuning", static_cast<int64_t>(i) + 1, std::ssize(program.steps));
  }
  check(api().synchronize_stream(stream.get()), "run on the GPU");
}

}  // namespace ingot::cuda
