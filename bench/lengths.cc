// Measures what new lengths cost a text encoder, whose inputs are all [batch, length].
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "common/command_line.h"
#include "ingot/ingot.h"
#include "measure.h"

namespace {

using namespace ingot;

TensorMap ones(const Engine& engine, int64_t length) {
  TensorMap inputs;
  for (const Port& port : engine.inputs())
    inputs[port.name] = Tensor::of({1, length}, std::vector<int64_t>(length, 1)).cast(port.dtype);
  return inputs;
}

void measure(const std::string& path, const ContextOptions& options, int64_t count) {
  const Engine engine(import_model(path));
  Context context(engine, options);
  for (const auto& [name, tensor] : ones(engine, count + 1)) context.bind(name, tensor);
  context.prepare();
  context.run();
  const double first_mib = bench::resident_mib();

  std::vector<int64_t> lengths(count);
  std::iota(lengths.begin(), lengths.end(), 1);
  std::ranges::shuffle(lengths, std::mt19937(1));
  const auto time = [&](int64_t length) {
    const TensorMap inputs = ones(engine, length);
    return bench::milliseconds_of([&] { context.run(inputs); });
  };
  std::vector<double> extra;
  for (const int64_t length : lengths) {
    const double unseen = time(length);
    extra.push_back(unseen - time(length));
  }
  // A cycle on a GPU is so short that one pause of the host would decide it.
  constexpr int kCycles = 5;
  std::vector<double> cycles;
  std::vector<double> ratios;
  for (int cycle = 0; cycle < kCycles; ++cycle) {
    double cycling = 0;
    double repeating = 0;
    for (const int64_t length : lengths) {
      cycling += time(length);
      repeating += time(length);
    }
    cycles.push_back(cycling);
    ratios.push_back(cycling / repeating);
  }
  fmt::print("A length never seen costs {:.2f} ms more (median), {:.2f} ms (p90)\n", bench::quantile(extra, 0.5),
             bench::quantile(extra, 0.9));
  fmt::print(
      "Cycling through {} lengths takes {:.0f} ms, {:.3f}x the time of each run repeated at once (worst {:.3f}x)\n",
      count, bench::quantile(cycles, 0.5), bench::quantile(ratios, 0.5), std::ranges::max(ratios));
  fmt::print("Resident: {:.0f} MiB with one plan, {:.0f} MiB with all\n", first_mib, bench::resident_mib());
}

}  // namespace

int main(int argc, char** argv) {
  std::string model;
  std::string device = "cpu";
  std::string precision = "fp32";
  int64_t threads = 2;
  int64_t lengths = 200;
  examples::CommandLine command_line("lengths_bench", "Measures what new lengths cost.",
                                     "  An ONNX model whose inputs are all [batch, length], both free");
  command_line.option("model", model, "The model");
  command_line.option("--device", device, "cpu or cuda");
  command_line.option("--precision", precision, "fp32 or fp16");
  command_line.option("--threads", threads, "Of the context", 1, 1024);
  command_line.option("--lengths", lengths, "From 1 to this", 1);
  return command_line.run(argc, argv, [&] {
    measure(model, {device, static_cast<int>(threads), parse_precision(precision)}, lengths);
    return 0;
  });
}
