// Threads, topology, and what a context does around the steps.
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <ctime>

#include "base/machine.h"
#include "cpu/harness.h"

namespace {
std::atomic<int64_t> allocation_count = 0;
}  // namespace

// Not inlined, so that the compiler does not take `free` for a mismatch with `new`.
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocation_count;
  return std::malloc(bytes + 1);
}
void* operator new(size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { operator delete(block); }

namespace ingot::test {
namespace {

TEST(CpuThreadPool, RunsEveryTaskOnce) {
  for (const int threads : {1, 2, 9}) {
    cpu::ThreadPool pool(threads);
    std::vector<int> visits(40);
    for (int round = 0; round < 2000; ++round) pool.run(round % 40, [&](int64_t task, int) { ++visits[task]; });
    for (int task = 0; task < 40; ++task) EXPECT_EQ(visits[task], 50 * (39 - task));
  }
}

TEST(CpuThreadPool, PassesExceptionsOnAndKeepsWorking) {
  cpu::ThreadPool pool(3);
  const auto failing = [](int64_t task, int) {
    if (task % 7 == 6) throw Error(ErrorCode::internal, "task failed");
  };
  EXPECT_TRUE(fails_with([&] { pool.run(100, failing); }, "task failed"));
  std::atomic<int64_t> covered = 0;
  pool.run_ranges(1001, 10, [&](int64_t first, int64_t last, int) { covered += last - first; });
  EXPECT_EQ(covered, 1001);
}

TEST(CpuThreadPool, SleepsWhenIdleAndWakesPinned) {
  const int core = allowed_cores().back();
  cpu::ThreadPool pool(2, {core, core});
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 50);

  // Neither task ends until both have begun, so the second thread must take one.
  std::atomic<int> begun = 0;
  std::vector<int> cores;
  pool.run(2, [&](int64_t, int thread) {
    if (thread == 1) cores = allowed_cores();
    for (++begun; begun < 2;) std::this_thread::yield();
  });
  EXPECT_EQ(cores, std::vector{core});
}

TEST(CpuTopology, SlicesOverlapOnlyWhenTheyMust) {
  const std::vector<int> cores = allowed_cores();
  const std::vector<Slice> slices = cpu_driver().partition(0, static_cast<int>(cores.size()) + 1, 0);
  for (size_t i = 0; i < slices.size(); ++i) EXPECT_EQ(slices[i].cores, std::vector{cores[i % cores.size()]});
}

TEST(CpuTopology, TheEnvironmentCapsTheInstructionSet) {
  const char* given = std::getenv("INGOT_CPU_ISA");
  const std::string before = given ? given : "";
  for (const cpu::Isa isa : cpu::supported_isas()) {
    setenv("INGOT_CPU_ISA", std::string(to_string(isa)).c_str(), 1);
    EXPECT_EQ(device_info("cpu").architecture, display_name(isa));
  }
  setenv("INGOT_CPU_ISA", "mmx", 1);
  EXPECT_TRUE(fails_with([] { device_info("cpu"); }, "INGOT_CPU_ISA is 'mmx'"));
  setenv("INGOT_CPU_ISA", before.c_str(), 1);
}

Engine small_classifier() {
  Graph graph;
  Value x = graph.input("x", {kFree, 3, 48, 48});
  x = max_pool(relu(conv(x, random_tensor({32, 3, 3, 3}, 1), {}, {.pads = {1}})), {2});
  x = relu(x + conv(x, random_tensor({32, 32, 3, 3}, 2), {}, {.pads = {1}}));
  x = conv(conv(x, random_tensor({32, 1, 3, 3}, 3), {}, {.groups = 32}), random_tensor({16, 32, 1, 1}, 4));
  x = flatten(global_average_pool(resize(concat({x, sigmoid(x)}, 1), {9, 9})));
  graph.output("y", top_k(softmax(linear(x, random_tensor({10, 32}, 5))), 3).indices);
  return Engine(graph);
}

TEST(CpuContext, ASteadyRunAllocatesNothing) {
  Context context(small_classifier(), {.threads = 2});
  context.bind("x", random_tensor({2, 3, 48, 48}, 6));
  context.run();
  const int64_t before = allocation_count;
  ASSERT_GT(before, 0);
  for (int i = 0; i < 3; ++i) context.run();
  EXPECT_EQ(allocation_count, before);
}

TEST(CpuContext, PlansSharePackedWeights) {
  ConstantCache cache;
  const Tensor weights = random_tensor({40, 30}, 1);
  const auto packed_for = [&](int64_t rows, int threads) {
    const Value y = matmul(new_input({rows, 40}), weights);
    y.graph().output(y);
    return cpu::CpuSegment(y.graph(), {cpu::chosen_isa(), {}, threads}, cache).weights.buffers;
  };
  const auto first = packed_for(1, 1);
  EXPECT_FALSE(first.empty());
  EXPECT_EQ(packed_for(500, 2), first);
}

/// The whole MiB of weights in the plan for each shape, and the kernels that their convolutions use.
std::pair<std::set<size_t>, std::set<std::string>> plans_for(const Graph& graph, const std::vector<Shape>& shapes) {
  Context context(Engine(graph), {.threads = 2});
  std::pair<std::set<size_t>, std::set<std::string>> found;
  for (const Shape& shape : shapes) {
    const PlanInfo plan = context.prepare({{"x", shape}});
    found.first.insert(plan.weight_bytes >> 20);
    for (const LayerInfo& layer : plan.layers) {
      if (layer.operators.starts_with("Conv"))
        found.second.insert(layer.kernel == "paired direct" ? "direct" : layer.kernel);
    }
  }
  return found;
}

TEST(CpuContext, FreeSizesShareOneFormOfLargeWeights) {
  const auto network = [](const Shape& shape) {
    Graph graph;
    graph.output("y", conv(graph.input("x", shape), random_tensor({256, 256, 3, 3}, 1), {}, {.pads = {1}}));
    return graph;
  };
  const auto [megabytes, kernels] =
      plans_for(network({1, 256, kFree, kFree}), {{1, 256, 1, 2}, {1, 256, 8, 8}, {1, 256, 14, 14}, {1, 256, 96, 96}});
  EXPECT_EQ(megabytes, (std::set<size_t>{2, 9}));
  EXPECT_EQ(kernels, (std::set<std::string>{"direct", "winograd F(4,3)"}));

  // With a free batch there is one form, and it is that of a fixed batch of one.
  for (const int64_t size : {2, 14, 96}) {
    const Shape one = {1, 256, size, size};
    EXPECT_EQ(plans_for(network({kFree, 256, size, size}), {{64, 256, size, size}, one, {3, 256, size, size}}),
              plans_for(network(one), {one}));
  }
}

}  // namespace
}  // namespace ingot::test
