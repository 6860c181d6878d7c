// Contexts on a GPU: the caller's buffers and streams, engine files, fallback and errors.

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <thread>

#include "cuda/device/gpu.h"
#include "graph/graph.h"
#include "support/support.h"

namespace ingot::cuda {
namespace {

using test::fails_with;
using test::is_close;
using test::random_tensor;

Graph small_network() {
  Graph graph;
  Value x = relu(conv(graph.input("x", {kFree, 3, 20, 20}), random_tensor({64, 3, 3, 3}, 1), random_tensor({64}, 2)));
  x = max_pool(conv(x, random_tensor({128, 64, 3, 3}, 3, DType::float32, 0.05)), {2});
  graph.output("y", linear(flatten(x), random_tensor({10, 8192}, 4, DType::float32, 0.02)));
  return graph;
}

class OnGpu : public testing::Test {
  void SetUp() override {
    if (Gpu::count() == 0) GTEST_SKIP() << "there is no GPU";
  }
};

TEST(WithoutGpu, SaysWhatIsMissing) {
  EXPECT_TRUE(fails_with([] { Context(Engine(small_network()), {.device = "cuda:99"}); }, "no GPU"));
}

TEST_F(OnGpu, OneFileRunsOnBothDevicesAtAnyBatchWithoutCompiling) {
  const test::TemporaryFolder folder;
  const Graph graph = small_network();
  const Engine built(graph, {.precision = Precision::fp16});
  Context(built, {.device = "cuda"}).prepare();
  built.save(folder.path("network.ingot"));

  const Engine engine = Engine::load(folder.path("network.ingot"));
  Context gpu(engine, {.device = "cuda", .allow_fallback = false});
  Context cpu(engine, {.precision = Precision::fp32});
  for (const int64_t batch : {1, 5, 2, 300, 1}) {
    const ingot::TensorMap inputs = test::random_inputs(graph, batch);
    const Tensor got = gpu.run(inputs).at("y");
    EXPECT_TRUE(is_close(got, cpu.run(inputs).at("y"), 3e-3)) << batch;
    EXPECT_TRUE(is_close(gpu.run(inputs).at("y"), got)) << batch;
  }
  EXPECT_EQ(engine.serialize().size(), built.serialize().size()) << "kernels were added";
}

TEST_F(OnGpu, LayersComeApartAtAnyBatchWithoutCompiling) {
  Graph graph;
  Value x = graph.input("x", {kFree, 32, 48, 48});
  for (const int64_t channels : {64, 128, 256}) {
    x = relu(conv(x, random_tensor({channels, x.shape()[1], 1, 1}, 1, DType::float32, 0.2)));
    x = conv(x, random_tensor({channels, 1, 3, 3}, 2), {}, {{channels == 64 ? 1 : 2}, {1}, {1}, channels});
  }
  graph.output("y", global_average_pool(x));
  const Engine engine(graph, {.precision = Precision::fp16});
  Context gpu(engine, {.device = "cuda", .allow_fallback = false});
  gpu.prepare();
  const size_t size = engine.serialize().size();
  Context cpu(engine, {.precision = Precision::fp32});
  for (const int64_t batch : {1, 2, 8, 14, 20, 30, 60}) {
    const ingot::TensorMap inputs = test::random_inputs(graph, batch);
    EXPECT_TRUE(is_close(gpu.run(inputs).at("y"), cpu.run(inputs).at("y"), 3e-3)) << batch;
  }
  EXPECT_EQ(engine.serialize().size(), size) << "kernels were added";
}

TEST_F(OnGpu, RunsOnTheCallersBuffersAndStream) {
  const Gpu& gpu = Gpu::get(0);
  const ContextScope scope(gpu.context());
  const Graph graph = small_network();
  Context context(Engine(graph), {.device = "cuda"});
  const Owned stream = make_stream(gpu);
  const Owned memory = gpu.allocate(1 << 20);
  const Tensor result = context.pinned_tensor(DType::float32, {2, 10});
  context.bind("x", DeviceBuffer{memory.get(), DType::float32, {2, 3, 20, 20}});
  context.bind("y", result);
  // Launched one by one, then captured, then replayed.
  for (const unsigned seed : {1, 2, 3}) {
    const ingot::TensorMap inputs = test::random_inputs(graph, 2, seed);
    check(api().copy(memory.get(), inputs.at("x").data(), inputs.at("x").bytes(), stream.get()), "copy");
    context.enqueue(stream.get());
    context.synchronize();
    EXPECT_TRUE(is_close(result, test::reference_outputs(graph, inputs).at("y"), 2e-5));
  }
  Tensor host(DType::float32, {2, 3, 20, 20});
  context.bind("x", DeviceBuffer{host.data(), host.dtype(), host.shape()});
  EXPECT_TRUE(fails_with([&] { context.run(); }, "not GPU memory"));
}

/// Calls a function of the driver that Ingot itself has no use for.
template <class... Arguments>
Result call_driver(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...);
}

TEST_F(OnGpu, AnotherThreadMayWaitForTheWholeDevice) {
  const Graph graph = small_network();
  Context context(Engine(graph), {.device = "cuda"});
  std::atomic<int> failures = 0;
  {
    const std::jthread other([&](const std::stop_token& stop) {
      const ContextScope scope(Gpu::get(0).context());
      while (!stop.stop_requested()) failures += call_driver("cuCtxSynchronize") != 0;
    });
    for (int64_t batch = 1; batch <= 20; ++batch) {
      const ingot::TensorMap inputs = test::random_inputs(graph, batch);
      EXPECT_TRUE(is_close(context.run(inputs).at("y"), test::reference_outputs(graph, inputs).at("y"), 2e-5));
    }
  }
  EXPECT_EQ(failures, 0);
}

TEST_F(OnGpu, TheCallersGraphOutlivesLargerBatchesAndTheEngine) {
  const Gpu& gpu = Gpu::get(0);
  const ContextScope scope(gpu.context());
  const Graph graph = small_network();
  const ingot::TensorMap inputs = test::random_inputs(graph, 2);
  const Owned stream = make_stream(gpu);
  const Owned x = gpu.allocate(inputs.at("x").bytes());
  check(api().copy(x.get(), inputs.at("x").data(), inputs.at("x").bytes(), stream.get()), "copy");
  Tensor result;
  Handle recorded = nullptr;
  {
    Context context(Engine(graph), {.device = "cuda"});
    result = context.pinned_tensor(DType::float32, {2, 10});
    context.bind("x", DeviceBuffer{x.get(), DType::float32, {2, 3, 20, 20}});
    context.bind("y", result);
    check(call_driver("cuStreamBeginCapture_v2", stream.get(), 0), "capture");
    context.enqueue(stream.get());
    check(call_driver("cuStreamEndCapture", stream.get(), &recorded), "capture");
    context.run(test::random_inputs(graph, 300));
  }
  Handle executable = nullptr;
  check(api().instantiate_graph(&executable, recorded, 0), "instantiate");
  api().destroy_graph(recorded);
  Context(Engine(graph), {.device = "cuda"}).run(inputs);  // frees all that is no longer needed
  check(api().launch_graph(executable, stream.get()), "launch");
  check(api().synchronize_stream(stream.get()), "run");
  api().destroy_executable(executable);
  EXPECT_TRUE(is_close(result, test::reference_outputs(graph, inputs).at("y"), 2e-5));
}

TEST_F(OnGpu, BranchesInTheCallersGraphFollowWhatCameBeforeAndJoinAgain) {
  const Gpu& gpu = Gpu::get(0);
  const ContextScope scope(gpu.context());
  const Shape shape = {4, 32, 64, 64};
  Graph graph;
  const Value input = graph.input("x", shape);
  graph.output("slow", conv(input, random_tensor({32, 32, 9, 9}, 1, DType::float32, 0.02)));
  graph.output("quick", relu(input));
  const ingot::TensorMap inputs = test::random_inputs(graph);
  const ingot::TensorMap want = Context(Engine(graph)).run(inputs);
  Context context(Engine(graph), {.device = "cuda"});
  const Tensor staged = context.pinned_tensor(DType::float32, shape);
  std::ranges::copy(inputs.at("x").values<float>(), Tensor(staged).values<float>().begin());
  const Owned x = gpu.allocate(staged.bytes());
  context.bind("x", DeviceBuffer{x.get(), DType::float32, shape});
  ingot::TensorMap got;
  for (const auto& [name, tensor] : want)
    context.bind(name, got[name] = context.pinned_tensor(DType::float32, tensor.shape()));

  const Owned stream = make_stream(gpu);
  Handle recorded = nullptr;
  check(call_driver("cuStreamBeginCapture_v2", stream.get(), 0), "capture");
  check(api().copy(x.get(), staged.data(), staged.bytes(), stream.get()), "copy");
  context.enqueue(stream.get());
  check(api().fill(x.get(), 0, staged.bytes(), stream.get()), "fill");
  check(call_driver("cuStreamEndCapture", stream.get(), &recorded), "capture");
  Handle executable = nullptr;
  check(api().instantiate_graph(&executable, recorded, 0), "instantiate");
  check(api().launch_graph(executable, stream.get()), "launch");
  check(api().synchronize_stream(stream.get()), "run");
  api().destroy_executable(executable);
  api().destroy_graph(recorded);
  for (const auto& [name, tensor] : want) EXPECT_TRUE(is_close(got.at(name), tensor, 1e-4)) << name;
}

TEST_F(OnGpu, MovesInputsAndOutputsOfAnySizeFromAnyHostMemory) {
  Graph graph;
  const Value a = graph.input("a", {kFree}, DType::uint8);
  const Value b = graph.input("b", {3});
  graph.output("first", cast(a, DType::float32) + 1);
  graph.output("second", b * 2);
  Context context(Engine(graph), {.device = "cuda"});
  // Sizes on both sides of the limits for outputs and for inputs, and none a multiple of 16 bytes.
  for (const int64_t size : {1, 1001, 9001, 300'001}) {
    Tensor pinned = context.pinned_tensor(DType::uint8, {size + 1});
    auto* start = static_cast<uint8_t*>(pinned.data());
    const Tensor aligned = Tensor::wrap(DType::uint8, {size}, start);
    const Tensor small = context.pinned_tensor(DType::float32, {3});
    unsigned seed = 0;
    for (const Tensor& memory :
         {aligned, aligned, context.pinned_tensor(DType::uint8, {size}), Tensor::wrap(DType::uint8, {size}, start + 1),
          Tensor(DType::uint8, {size}), aligned}) {
      ingot::TensorMap inputs = {{"a", memory}, {"b", small}};
      for (auto& [name, tensor] : inputs)
        std::memcpy(tensor.data(), random_tensor(tensor.shape(), ++seed, tensor.dtype()).data(), tensor.bytes());
      const ingot::TensorMap got = context.run(inputs);
      for (const auto& [name, want] : test::reference_outputs(graph, inputs))
        EXPECT_TRUE(is_close(got.at(name), want, 0)) << name << " of size " << size << ", seed " << seed;
    }
  }
}

TEST_F(OnGpu, ASliceMovesLargePinnedInputsAndReturnsOnlyFreshResults) {
  Graph graph;
  const Value bytes = graph.input("x", {kFree}, DType::uint8);
  graph.output("sum", reduce(cast(bytes, DType::int32), Reduction::sum, {0}));
  graph.output("last", slice(bytes, 0, -20'001, INT32_MAX));
  std::vector<Executor> slices = Executor::partition(4, {.device = "cuda"});
  Executable model = slices[0].prepare(Engine(graph));
  // The last takes so long that the wait for it is left to the stream.
  for (const int64_t size : {300'001, 3 * 49'152 * 2, 80'000'007}) {
    Tensor input = model.pinned_tensor(DType::uint8, {size});
    const auto values = input.values<uint8_t>();
    for (int run = 0; run < (size < 1'000'000 ? 50 : 2); ++run) {
      int32_t sum = 0;
      for (int64_t i = 0; i < size; ++i) sum += values[i] = (i + run) % 13;
      const ingot::TensorMap got = model.submit({{"x", input}}).outputs();
      ASSERT_EQ(got.at("sum").values<int32_t>()[0], sum) << size;
      ASSERT_EQ(std::memcmp(got.at("last").data(), &values[size - 20'001], 20'001), 0) << size;
    }
  }
}

TEST_F(OnGpu, ReportsAnIndexOutOfRangeAndGoesOn) {
  Graph graph;
  graph.begin_layer("lookup");
  graph.output("y", gather(Tensor::of<float>({3}, {5, 6, 7}), graph.input("i", {2}, DType::int32)));
  Context context(Engine(graph), {.device = "cuda"});
  EXPECT_TRUE(fails_with(
      [&] {
        context.run({{"i", Tensor::of<int32_t>({2}, {0, 3})}});
      },
      "'lookup' (Gather): an index"));
  EXPECT_TRUE(
      is_close(context.run({{"i", Tensor::of<int32_t>({2}, {-1, 0})}}).at("y"), Tensor::of<float>({2}, {7, 5})));
}

TEST_F(OnGpu, ReportsAnIndexOutOfRangeInABag) {
  Graph graph;
  const Value rows = gather(Tensor::of<float>({3, 2}, {1, 2, 3, 4, 5, 6}), graph.input("i", {2}, DType::int32));
  graph.output("y", reduce(rows, Reduction::sum, {0}));
  Context context(Engine(graph), {.device = "cuda"});
  for (const int32_t index : {3, -4, INT32_MAX}) {
    EXPECT_TRUE(fails_with(
        [&] {
          context.run({{"i", Tensor::of<int32_t>({2}, {0, index})}});
        },
        "an index is out of range"));
  }
  EXPECT_TRUE(
      is_close(context.run({{"i", Tensor::of<int32_t>({2}, {-1, 0})}}).at("y"), Tensor::of<float>({2}, {6, 8})));
}

/// Each has one place where a number passes 65,504, and later brings it back.
std::map<std::string, Graph> overflowing_networks() {
  const auto weights = [](const Shape& shape, double spread) {
    return random_tensor(shape, 1, DType::float32, spread);
  };
  std::map<std::string, Graph> graphs;
  const auto dense = [&](const std::string& name, int64_t width, double first, double second, double input) {
    Graph& graph = graphs[name];
    const Value x = graph.input("x", {40, width}) * input;
    graph.begin_layer("huge");
    const Value hidden = relu(linear(x, weights({width, width}, first)));
    graph.begin_layer("reader");
    graph.output("y", linear(sigmoid(linear(hidden, weights({width, width}, second))), weights({8, width}, 1)));
  };
  for (const int64_t width : {32, 512}) {
    dense(fmt::format("result {}", width), width, 3e4, 1e-6, 1);
    dense(fmt::format("input {}", width), width, 1e-6, 0.1, 1e5);
    dense(fmt::format("weights {}", width), width, 1e5, 0.1, 1e-6);
  }
  const auto picture = [&](const std::string& name, double input, double stem, double pointwise, double depthwise) {
    Graph& graph = graphs[name];
    Value x = relu(conv(graph.input("x", {2, 3, 24, 24}) * input, weights({32, 3, 3, 3}, stem), {}, {.pads = {1}}));
    x = relu(conv(x, weights({64, 32, 1, 1}, pointwise)));
    x = conv(x, weights({64, 1, 3, 3}, depthwise), {}, {.pads = {1}, .groups = 64});
    graph.output("y", conv(x, weights({16, 64, 1, 1}, 0.01)));
  };
  for (const int huge : {0, 1, 2}) {
    Graph& graph = graphs[fmt::format("attention {}", huge)];
    const Value x = linear(graph.input("x", {2, 70, 64}), weights({64, 64}, 1));
    // Only the last column is large, and only in some rows does it overflow.
    const auto projected = [&](int part) {
      Tensor matrix = weights({64, 64}, 0.05);
      if (part == huge) std::fill_n(&matrix.values<float>()[size_t{63} * 64], 3, 5e3F);
      return linear(x, matrix);
    };
    const Value scores = matmul(projected(0), transpose(projected(1), {0, 2, 1})) * (huge < 2 ? 2e-5 : 1);
    graph.output("y", linear(matmul(softmax(scores, -1), projected(2)), weights({8, 64}, 0.01)));
  }
  Graph& growing = graphs["recurrence"];
  const Value states =
      add_op(Op::Recurrent, {growing.input("x", {9, 2, 32}), growing.constant(weights({1, 32, 32}, 5))},
             {{attr::cell, "rnn"}, {attr::activations, "relu"}});
  growing.output("y", states);
  picture("pixels", 1e5, 0.001, 0.1, 0.1);
  picture("stem", 100, 1000, 0.001, 0.1);
  picture("pointwise", 100, 1, 1000, 0.001);
  picture("depthwise", 100, 1, 1, 1000);
  return graphs;
}

TEST_F(OnGpu, WidensWhatOverflowsFp16AndSaysSoOnce) {
  for (const auto& [name, graph] : overflowing_networks()) {
    const ingot::TensorMap inputs = test::random_inputs(graph);
    Context context(Engine(graph, {.precision = Precision::fp16}), {.device = "cuda"});
    std::vector<std::string> warnings;
    set_log_handler([&](LogLevel, std::string_view message) { warnings.emplace_back(message); });
    const Tensor first = context.run(inputs).at("y");
    const size_t count = warnings.size();
    EXPECT_TRUE(is_close(context.run(inputs).at("y"), first, 0)) << name;
    set_log_handler({});
    EXPECT_TRUE(is_close(first, test::reference_outputs(graph, inputs).at("y"), 5e-3)) << name;
    EXPECT_EQ(warnings.size(), count) << name;
    if (name.starts_with("result")) {
      EXPECT_NE(warnings.at(0).find("'huge'"), std::string::npos) << warnings[0];
    }
  }
}

TEST_F(OnGpu, Bf16NeedsNoWideningAndKeepsItsOwnWeights) {
  for (const auto& [name, graph] : overflowing_networks()) {
    const ingot::TensorMap inputs = test::random_inputs(graph);
    const Engine engine(graph);
    Context halves(engine, {.device = "cuda", .precision = Precision::fp16});
    halves.prepare();
    Context context(engine, {.device = "cuda", .precision = Precision::bf16});
    context.bind("x", inputs.at("x"));
    context.enqueue(nullptr);
    context.synchronize();
    EXPECT_TRUE(is_close(context.output("y"), test::reference_outputs(graph, inputs).at("y"), 8 * 5e-3)) << name;
  }
}

TEST_F(OnGpu, NoticesAnOverflowThatAStripNeverStores) {
  const Gpu& gpu = Gpu::get(0);
  Graph graph;
  const auto product = [&](const Value& codes) {
    const Value weights = graph.constant(random_tensor({192, 192}, 5, DType::int8));
    return cast(add_op(Op::MatMulInteger, {codes, weights}), DType::float32);
  };
  const auto codes = [](const Value& real, float step) {
    return quantize(real, Tensor::scalar(step), Tensor::scalar<int8_t>(0));
  };
  const Value first = product(graph.input("x", {int64_t{96} * gpu.info().cores, 192}, DType::int8));
  graph.output("y", product(codes(layer_norm(product(codes(first, 2048))), 0.04F)));
  const ingot::TensorMap inputs = test::random_inputs(graph);
  Context context(Engine(graph, {.precision = Precision::fp16}), {.device = "cuda"});
  EXPECT_EQ(std::ranges::count(context.prepare().layers, "strip", &LayerInfo::kernel), gpu.target().hopper ? 1 : 0);
  EXPECT_TRUE(is_close(context.run(inputs).at("y"), test::reference_outputs(graph, inputs).at("y"), 5e-3));
}

TEST_F(OnGpu, ReportsTheOverflowOfAQueuedRunAtTheNextCall) {
  const Graph graph = overflowing_networks().at("result 512");
  const ingot::TensorMap inputs = test::random_inputs(graph);
  Context context(Engine(graph, {.precision = Precision::fp16}), {.device = "cuda"});
  context.bind("x", inputs.at("x"));
  context.enqueue(nullptr);
  EXPECT_TRUE(fails_with([&] { context.synchronize(); }, "FP16 overflows"));
  context.enqueue(nullptr);
  context.synchronize();
  EXPECT_TRUE(is_close(context.output("y"), test::reference_outputs(graph, inputs).at("y"), 5e-3));
}

TEST_F(OnGpu, InfinitiesThatFp32WouldGiveAreNoOverflow) {
  const Graph graph = small_network();
  ingot::TensorMap inputs = test::random_inputs(graph, 2);
  inputs.at("x").values<float>()[50] = INFINITY;
  Context context(Engine(graph, {.precision = Precision::fp16}), {.device = "cuda"});
  context.bind("x", inputs.at("x"));
  context.enqueue(nullptr);
  EXPECT_NO_THROW(context.synchronize());
}

TEST_F(OnGpu, WhatAnEarlierKernelLeftInRegistersIsNoOverflow) {
  // Both halves of this float are FP16's infinity.
  Tensor litter(DType::float32, {4096, 1024});
  std::ranges::fill(litter.values<float>(), std::bit_cast<float>(0x7c007c00));
  Graph copying;
  copying.output("y", max_pool(reshape(copying.input("x", litter.shape()), {1, 64, 256, 256}), {3, 3}));
  copying.output("z", transpose(copying.inputs()[0], {1, 0}));
  Context litterer(Engine(copying), {.device = "cuda"});

  Graph graph;
  const auto rows = [&](const char* name, const Shape& shape) { return softmax(graph.input(name, shape)); };
  graph.output("y", softmax(unsqueeze(rows("a", {9999, 7}), {2}) + rows("b", {9999, 1, 7}), 1));
  Context context(Engine(graph, {.precision = Precision::fp16}), {.device = "cuda"});
  const ingot::TensorMap inputs = test::random_inputs(graph);
  for (const auto& [name, input] : inputs) context.bind(name, input);
  for (int turn = 0; turn < 5; ++turn) {
    litterer.run({{"x", litter}});
    context.enqueue(nullptr);
    EXPECT_NO_THROW(context.synchronize());
  }
}

TEST_F(OnGpu, AttentionThatZeroesNanWeightsStillShowsANanValue) {
  for (const int64_t keys : {20, 700}) {
    Graph graph;
    const std::vector<Value> parts = {graph.input("q", {1, 2, 30, 40}), graph.input("k", {1, 2, keys, 40}),
                                      graph.input("v", {1, 2, keys, 40})};
    graph.output("y", add_op(Op::Attention, parts, {{attr::scale, 0.25}, {attr::zero_nan, true}}));
    ingot::TensorMap inputs = test::random_inputs(graph);
    inputs.at("q").values<float>()[11 * 40] = NAN;
    inputs.at("k").values<float>()[(2 * keys - 1) * 40] = NAN;
    for (const int64_t place : {3 * 40 + 39L, (keys + 7) * 40 + 2}) inputs.at("v").values<float>()[place] = NAN;
    const Tensor want = test::reference_outputs(graph, inputs).at("y");
    ASSERT_TRUE(std::isnan(want.values<float>()[11 * 40 + 39]) && want.values<float>()[11 * 40] == 0);
    Context context(Engine(graph, {.precision = Precision::bf16}), {.device = "cuda"});
    EXPECT_TRUE(is_close(context.run(inputs).at("y"), want, 2e-2)) << keys;
  }
}

TEST_F(OnGpu, DrawsIndependentSamplesOnEveryRun) {
  constexpr int64_t kCount = 40000;
  for (const bool uniform : {false, true}) {
    Graph graph;
    const Value noise =
        add_op(Op::FreshNoise, {graph.constant(Tensor::of<int64_t>({1}, {kCount}))}, {{attr::uniform, uniform}});
    graph.output("y", uniform ? (noise - 0.5) * std::sqrt(12.0) : noise);
    Context context(Engine(graph), {.device = "cuda", .allow_fallback = false});
    context.run({});  // The next two replay one graph.
    const Tensor first = context.run({}).at("y").clone();
    const Tensor second = context.run({}).at("y");
    double sum = 0;
    double squares = 0;
    double with_next_run = 0;
    double with_neighbour = 0;
    for (int64_t i = 0; i < kCount; ++i) {
      const double x = first.values<float>()[i];
      sum += x;
      squares += x * x - 1;
      with_next_run += x * second.values<float>()[i];
      with_neighbour += x * first.values<float>()[(i + 1) % kCount];
    }
    // Six standard deviations of the widest of them.
    for (const double total : {sum, squares, with_next_run, with_neighbour})
      EXPECT_LT(std::abs(total), 6 * std::sqrt(2.0 * kCount));
  }
}

TEST_F(OnGpu, FindsAndSuppressesWithoutTheHost) {
  for (const double least : {-2.0, 0.9, 2.0}) {
    Graph graph;
    const Value boxes = graph.input("boxes", {2, 5000, 4});
    // Many scores are equal.
    const Value scores = add_op(Op::Round, {graph.input("scores", {2, 3, 5000}) * 64}) / 64;
    graph.output("kept", add_op(Op::NonMaxSuppression, {boxes, scores, ints_like(boxes, {INT64_MAX}),
                                                        scalar_like(boxes, 0.7), scalar_like(boxes, least)}));
    graph.output("found", add_op(Op::NonZero, {relu(graph.input("x", {3, 700, 601}) - least)}));
    const Value labels = cast(scores * 99, DType::int64);
    for (const Value& found : add_op(Op::Unique, {reshape(labels, {-1})}).producer().outputs()) graph.output(found);
    EXPECT_TRUE(test::matches_reference(graph, test::random_inputs(graph), {.device = "cuda"}, 0)) << least;
  }
}

TEST_F(OnGpu, AsksForAnOutputsMemoryOnceItKnowsTheSize) {
  const Gpu& gpu = Gpu::get(0);
  const ContextScope scope(gpu.context());
  const Owned memory = gpu.allocate(1 << 20);
  Graph graph;
  graph.output("found", add_op(Op::NonZero, {relu(graph.input("x", {40, 50}))}));
  Context context(Engine(graph), {.device = "cuda"});
  Tensor got;
  context.bind_allocator("found", [&](const Shape& shape) {
    got = Tensor(DType::int64, shape);
    return DeviceBuffer{memory.get(), DType::int64, shape};
  });
  for (const Tensor& x :
       {test::random_tensor({40, 50}, 1), Tensor(DType::float32, {40, 50}), test::random_tensor({40, 50}, 2)}) {
    context.bind("x", x);
    context.run();
    check(api().copy(got.data(), memory.get(), got.bytes(), nullptr), "copy");
    EXPECT_TRUE(is_close(got, test::reference_outputs(graph, {{"x", x}}).at("found"), 0));
  }
  context.bind_allocator("found", [&](const Shape&) { return DeviceBuffer{memory.get(), DType::int64, {2, 1}}; });
  EXPECT_TRUE(fails_with([&] { context.run(); }, "but is bound to"));
}

TEST_F(OnGpu, WritesAnOutputOfUnknownSizeOverTheInputThatItStillReads) {
  const Gpu& gpu = Gpu::get(0);
  const ContextScope scope(gpu.context());
  const Tensor x = test::random_tensor({2'000'000}, 1);
  const Owned memory = gpu.allocate(x.bytes());
  check(api().copy(memory.get(), x.data(), x.bytes(), nullptr), "copy");
  Graph graph;
  const Value input = graph.input("x", x.shape());
  const Value places = reshape(add_op(Op::NonZero, {relu(input)}), {-1});
  graph.output("y", gather(input, scalar_like(places, static_cast<double>(x.size() - 1)) - places, 0));
  Context context(Engine(graph), {.device = "cuda"});
  context.bind("x", DeviceBuffer{memory.get(), x.dtype(), x.shape()});
  context.bind_allocator("y", [&](const Shape& shape) { return DeviceBuffer{memory.get(), x.dtype(), shape}; });
  context.run();
  const Tensor want = test::reference_outputs(graph, {{"x", x}}).at("y");
  Tensor got(want.dtype(), want.shape());
  check(api().copy(got.data(), memory.get(), got.bytes(), nullptr), "copy");
  EXPECT_TRUE(is_close(got, want, 0));
}

TEST_F(OnGpu, FallsBackWithAWarningOrRefuses) {
  Graph graph;
  graph.begin_layer("four_axes");
  graph.output("y", relu(max_pool(graph.input("x", {1, 2, 4, 4, 4, 4}), {2})));
  const ingot::TensorMap inputs = test::random_inputs(graph);
  const Engine engine(graph);
  EXPECT_TRUE(
      fails_with([&] { Context(engine, {.device = "cuda", .allow_fallback = false}).run(inputs); }, "'four_axes'"));
  std::vector<std::string> warnings;
  set_log_handler([&](LogLevel, std::string_view message) { warnings.emplace_back(message); });
  const Tensor got = Context(engine, {.device = "cuda"}).run(inputs).at("y");
  set_log_handler({});
  EXPECT_TRUE(is_close(got, test::reference_outputs(graph, inputs).at("y")));
  ASSERT_EQ(warnings.size(), 2);
  EXPECT_TRUE(warnings[0].ends_with("it runs on the CPU")) << warnings[0];
  EXPECT_NE(warnings[1].find("no tuned kernel: 'four_axes'"), std::string::npos) << warnings[1];
}

TEST_F(OnGpu, RecoversFromRunningOutOfMemory) {
  EXPECT_TRUE(fails_with([] { Gpu::get(0).allocate(size_t{1} << 46); }, "cannot allocate"));
  const Graph graph = small_network();
  const ingot::TensorMap inputs = test::random_inputs(graph);
  EXPECT_TRUE(fails_with([&] { Context(Engine(graph), {.device = "cuda", .memory_limit = 1000}).run(inputs); },
                         "memory limit"));
  EXPECT_TRUE(test::matches_reference(graph, inputs, {.device = "cuda", .tune = true}, 2e-5));
}

}  // namespace
}  // namespace ingot::cuda
