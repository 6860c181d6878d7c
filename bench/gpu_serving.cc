// Measures what surrounds a network on a GPU: start-up, a new batch size, copies, and a detector's last step.
// docs/benchmarking.md explains each line.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <random>

#include "ingot/ingot.h"
#include "measure.h"

namespace {

using namespace ingot;

const ContextOptions kGpu = {.device = "cuda", .allow_fallback = false};

template <class Work>
double seconds_for(const Work& work) {
  return bench::milliseconds_of(work) / 1000;
}

/// Page-locked, with values from 0 to `most`.
Tensor random_input(Context& context, DType dtype, const Shape& shape, float most) {
  Tensor values(DType::float32, shape);
  std::minstd_rand engine(std::random_device{}());
  for (float& value : values.values<float>()) value = std::uniform_real_distribution<float>(0, most)(engine);
  const Tensor converted = values.cast(dtype);
  Tensor pinned = context.pinned_tensor(dtype, shape);
  std::copy_n(static_cast<const std::byte*>(converted.data()), pinned.bytes(), static_cast<std::byte*>(pinned.data()));
  return pinned;
}

void run_batch(Context& context, int64_t batch) {
  const Port& input = context.engine().inputs()[0];
  Shape shape = input.shape;
  shape[0] = batch;
  context.bind(input.name, Tensor(input.dtype, shape));
  context.run();
}

double device_ms(Context& context) {
  context.run();
  std::vector<double> times(101);
  for (double& time : times) time = context.time_on_device_ms();
  return bench::quantile(times, 0.5);
}

void measure_start(const std::string& model, const std::string& file) {
  const double cold = seconds_for([&] {
    const Engine engine(import_model(model), {.precision = Precision::fp16});
    Context(engine, kGpu).prepare();
    engine.save(file);
  });
  fmt::print("from the model, with no cached kernels, for every batch: {:.2f} s\n", cold);
  std::optional<Context> context;
  const double warm = seconds_for([&] { run_batch(context.emplace(Engine::load(file), kGpu), 1); });
  fmt::print("from the engine file to the first result: {:.3f} s\n", warm);
  const size_t before = context->engine().serialize().size();
  double slowest = 0;
  for (const int64_t batch : {2, 5, 16, 37, 64})
    slowest = std::max(slowest, seconds_for([&] { run_batch(*context, batch); }));
  fmt::print("the slowest first run of five new batch sizes: {:.3f} s, with {} kernels compiled\n", slowest,
             context->engine().serialize().size() == before ? "no" : "some");
}

/// Three contexts, each on a thread and stream of its own, so that one's copies overlap another's kernels.
void measure_copies(const std::string& model) {
  constexpr int64_t kBatch = 64;
  constexpr int kRuns = 200;
  const Engine engine(add_preprocessing(import_model(model), {.mean = {128}, .scale = {1.0F / 64}}),
                      {.precision = Precision::fp16});
  Shape shape = engine.inputs()[0].shape;
  shape[0] = kBatch;
  std::vector<Context> contexts;
  double alone = 0;
  for (int i = 0; i < 3; ++i) {
    Context& context = contexts.emplace_back(engine, kGpu);
    context.bind(engine.inputs()[0].name, random_input(context, DType::uint8, shape, 256));
    alone = 1000 * kBatch / device_ms(context);
  }
  const double seconds = seconds_for([&] {
    std::vector<std::future<void>> threads;
    threads.reserve(contexts.size());
    for (Context& context : contexts) {
      threads.push_back(std::async(std::launch::async, [&context] {
        for (int run = 0; run < kRuns; ++run) context.run();
      }));
    }
    for (std::future<void>& thread : threads) thread.get();
  });
  const double served = static_cast<double>(contexts.size()) * kRuns * kBatch / seconds;
  fmt::print("uint8 pictures, host to host: {:.0f}/s, {:.0f}% of the device's {:.0f}/s\n", served, 100 * served / alone,
             alone);
}

/// SSD300's sizes and settings, with every prior a candidate for every class.
void measure_detection() {
  constexpr int64_t kPriors = 8732;
  constexpr int64_t kClasses = 21;
  double milliseconds[2] = {};
  for (const bool detects : {false, true}) {
    Graph graph;
    const Value scores = softmax(graph.input("scores", {1, kPriors, kClasses}));
    const Value offsets = graph.input("offsets", {1, kPriors * 4});
    const Value priors = graph.input("priors", {1, 2, kPriors, 4});
    const Attributes settings = {{"classes", kClasses},   {"code", "center_size"}, {"confidence_threshold", 0.01},
                                 {"nms_threshold", 0.45}, {"top_k", 400},          {"keep_top_k", 200}};
    graph.output("rows", detects ? graph.add("DetectionOutput", {offsets, scores, priors}, settings)[0] : scores);
    Context context(Engine(graph), kGpu);
    Tensor boxes = random_input(context, DType::float32, priors.shape(), 0.5F);
    const auto values = boxes.values<float>();
    for (size_t i = 0; i < values.size(); ++i) {
      if (i >= values.size() / 2)
        values[i] = 0.1F;
      else if (i % 4 >= 2)
        values[i] += values[i - 2];
    }
    context.bind("priors", boxes);
    context.bind("scores", random_input(context, DType::float32, {1, kPriors, kClasses}, 1));
    context.bind("offsets", random_input(context, DType::float32, offsets.shape(), 1));
    milliseconds[detects] = device_ms(context);
  }
  fmt::print("decoding and suppression at batch 1: {:.1f} us\n", 1000 * (milliseconds[1] - milliseconds[0]));
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2)
    throw Error(ErrorCode::invalid_argument, "give a classifier with a free batch, such as resnet50.onnx");
  setenv("INGOT_CACHE_DIR", "", 1);
  measure_detection();  // first, so that it pays for the CUDA context
  const std::string file = std::string(arguments[1]) + ".bench.ingot";
  measure_start(arguments[1], file);
  std::filesystem::remove(file);
  measure_copies(arguments[1]);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
