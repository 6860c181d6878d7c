// Measures what new input sizes cost on the CPU, in planning and in memory.
#include <fmt/core.h>

#include <random>
#include <set>

#include "common/command_line.h"
#include "ingot/ingot.h"
#include "measure.h"

namespace {

using namespace ingot;

struct Sizes {
  int64_t count;
  int64_t smallest, largest;
  int64_t largest_batch;
  bool run;  ///< Or only plan.
};

/// The model's only input gets the shape `declared`.
void measure(const std::string& path, int threads, const Shape& declared, const Sizes& sizes) {
  const Engine engine(import_model(path, {.shapes = {{"", declared}}}));
  const std::string input = engine.inputs()[0].name;
  Context context(engine, {.threads = threads});
  std::mt19937 random(1);
  std::uniform_int_distribution<int64_t> batch(1, sizes.largest_batch);
  std::uniform_int_distribution<int64_t> side(sizes.smallest, sizes.largest);
  std::set<Shape> seen;
  std::vector<double> planning;
  std::vector<double> resident;
  for (int64_t i = 0; i < sizes.count; ++i) {
    const Shape shape = {batch(random), declared[1], side(random), side(random)};
    const double time = bench::milliseconds_of([&] { context.prepare({{input, shape}}); });
    if (seen.insert(shape).second) planning.push_back(time);
    if (sizes.run) context.run({{input, Tensor(DType::float32, shape)}});
    if (i >= sizes.count / 10) resident.push_back(bench::resident_mib());
  }
  fmt::print("{} {} at batches of 1 to {} and sides of {} to {}\n", sizes.count, sizes.run ? "runs" : "plans",
             sizes.largest_batch, sizes.smallest, sizes.largest);
  fmt::print("  the first plan: {:.0f} ms\n", planning[0]);
  planning.erase(planning.begin());
  if (!planning.empty()) {
    fmt::print("  {} new sizes: median {:.1f} ms, p99 {:.1f} ms, most {:.1f} ms\n", planning.size(),
               bench::quantile(planning, 0.5), bench::quantile(planning, 0.99), bench::quantile(planning, 1));
  }
  if (sizes.run) {
    fmt::print("  resident: {:.0f} MiB after a tenth, {:.0f} MiB at the end, {:.0f} MiB at most\n", resident.front(),
               resident.back(), bench::quantile(resident, 1));
  }
}

}  // namespace

int main(int argc, char** argv) {
  std::string model;
  int64_t threads = 2;
  int64_t runs = 10'000;
  int64_t plans = 500;
  examples::CommandLine command_line("cpu_sizes_bench", "Measures what new input sizes cost.",
                                     "  An ONNX model whose one input is RGB pictures of any batch, height and width");
  command_line.option("model", model, "The model");
  command_line.option("--threads", threads, "Of the context", 1, 1024);
  command_line.option("--runs", runs, "At small sizes", 1);
  command_line.option("--plans", plans, "At usual sizes, which are not run", 1);
  return command_line.run(argc, argv, [&] {
    const auto count = static_cast<int>(threads);
    measure(model, count, {kFree, 3, kFree, kFree}, {runs, 32, 64, 1, true});
    measure(model, count, {kFree, 3, kFree, kFree}, {plans, 160, 640, 1, false});
    measure(model, count, {kFree, 3, kFree, kFree}, {plans, 32, 1024, 8, false});
    measure(model, count, {kFree, 3, 224, 224}, {plans, 224, 224, 64, false});
    return 0;
  });
}
