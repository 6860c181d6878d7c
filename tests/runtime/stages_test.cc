// Cuts and loops on a stand-in for a device with memory of its own, which counts what crosses to the host.
#include <algorithm>

#include "ops/loop_builder.h"
#include "runtime/runner.h"
#include "support/support.h"

namespace ingot::test {
namespace {

struct Traffic {
  int64_t crossings = 0;
  size_t crossed_bytes = 0;
  int64_t segments = 0;
};

class CountingWorker final : public Worker {
 public:
  CountingWorker(std::unique_ptr<Worker> cpu, Traffic& traffic) : cpu_(std::move(cpu)), traffic_(traffic) {}

  void reserve(const SegmentPtr& segment) override { cpu_->reserve(segment); }
  std::shared_ptr<void> allocate(size_t bytes) override {
    const auto block = std::make_shared<Tensor>(DType::uint8, Shape{static_cast<int64_t>(bytes)});
    return {block, block->data()};
  }
  void run(const SegmentPtr& segment, Bindings inputs, Bindings outputs, const Probe* probe) override {
    ++traffic_.segments;
    for (const Bindings side : {inputs, outputs})
      traffic_.crossings += std::ranges::count(side, false, &Binding::on_device);
    cpu_->run(segment, inputs, outputs, probe);
  }
  void copy(Binding to, Binding from, size_t bytes) override {
    if (to.on_device != from.on_device) {
      ++traffic_.crossings;
      traffic_.crossed_bytes += bytes;
    }
    Worker::copy(to, from, bytes);
  }

 private:
  std::unique_ptr<Worker> cpu_;
  Traffic& traffic_;
};

class JoiningBackend final : public Backend {
 public:
  std::shared_ptr<const Segment> compile(const Graph& graph, const PlanOptions& options) override {
    return cpu_->compile(graph, options);
  }
  int64_t most_passes() const override { return 32; }
  std::unique_ptr<Worker> make_worker(const Slice& slice) override { return cpu_->make_worker(slice); }

 private:
  std::unique_ptr<Backend> cpu_ = cpu_driver().make_backend(0);
};

/// Also checks the results, there and on every device.
Traffic traffic_of(const Values& results) {
  Graph graph = results[0].graph();
  for (const Value& result : results) graph.output(result);
  const TensorMap inputs = random_inputs(graph);
  const TensorMap want = reference_outputs(graph, inputs);
  for (const DeviceInfo& info : devices()) {
    const TensorMap got = Context(Engine(graph), {.device = info.device, .threads = 1}).run(inputs);
    for (const auto& [name, tensor] : want) EXPECT_TRUE(is_close(got.at(name), tensor, 1e-4)) << to_string(info.device);
  }

  Traffic traffic;
  Planner planner({}, std::make_unique<JoiningBackend>());
  CountingWorker worker(planner.backend().make_worker({}), traffic);
  std::vector<Held> tensors;
  for (const Value& input : graph.inputs()) tensors.emplace_back(inputs.at(input.name()));
  const PlanRequest request;
  Tally tally;
  tensors = Runner{planner, worker, request, tally, {}}.run(std::make_shared<Program>(graph), tensors);
  const Traffic of_run = traffic;
  for (size_t i = 0; i < tensors.size(); ++i)
    EXPECT_TRUE(is_close(tensors[i].on_host(worker), want.at(results[i].name()), 1e-4)) << i;
  return of_run;
}

/// Adds one row of a table at each pass. With `last`, a condition ends it after that pass, at the table's last row.
Values scan_rows(int64_t trips, std::optional<int64_t> last = {}) {
  Graph graph;
  const Value rows = graph.input("rows", {last.value_or(trips) + 1, 8});
  const Value state = graph.input("state", {1, 8});
  const Value condition = last ? graph.constant(Tensor::scalar(true)) : Value();
  // A short loop would be unrolled if its length were a constant.
  const Value count = cast(reduce(state * 0, Reduction::sum, {0, 1}), DType::int64) + static_cast<double>(trips);
  return add_loop(count, condition, {state}, {rows}, [&](const Pass& pass) {
    const Value next = tanh(matmul(pass.carried[0], random_tensor({8, 8}, 1, DType::float32, 0.3)) +
                            gather(pass.captured[0], pass.iteration));
    const Value goes_on =
        last ? add_op(Op::Less, {pass.iteration, scalar_like(pass.iteration, static_cast<double>(*last))}) : Value();
    return PassResults{{next}, {next, pass.iteration}, goes_on};
  });
}

TEST(Specialize, BroadcastsFreeSizesOnceTheyAreKnown) {
  Graph graph;
  const Value sum = graph.input("a", {kFree, kFree}) + graph.input("b", {kFree, kFree});
  graph.output("y", add_op(Op::Less, {sum, sum}));
  const auto type_for = [&](const Shape& a, const Shape& b) {
    return type_of(
        specialize(graph, std::vector<KnownInput>{{{DType::float32, a}}, {{DType::float32, b}}}).outputs()[0]);
  };
  const TensorType whole{DType::boolean, Shape{3, 4}};
  EXPECT_EQ(type_for({3, 4}, {1, 4}), whole);
  EXPECT_EQ(type_for({3, 1}, {3, 4}), whole);
  EXPECT_EQ(type_for({3, 1}, {1, 4}), whole);
  EXPECT_THROW(type_for({3, 4}, {2, 4}), Error);
}

TEST(Specialize, SharesTheFirstRowsOfATableAndCopiesOthers) {
  const Tensor table = random_tensor({9, 2000}, 1);
  for (const int64_t first : {0, 1}) {
    Graph graph;
    const Value x = graph.input("x", {kFree, 2000});
    const Value count = gather(add_op(Op::Shape, {x}), graph.constant(Tensor::scalar(int64_t{0})));
    const Value start = scalar_like(count, static_cast<double>(first));
    graph.output("y",
                 x + gather(graph.constant(table), add_op(Op::Range, {start, count + start, scalar_like(count, 1)})));
    const auto sized = [&](int64_t length) {
      return specialize(graph, std::vector<KnownInput>{{{DType::float32, Shape{length, 2000}}}});
    };
    const Tensor rows = sized(5).outputs()[0].producer().input(1).constant();
    EXPECT_EQ(rows.data() == table.data(), first == 0);
    EXPECT_TRUE(std::ranges::equal(rows.values<float>(), table.values<float>().subspan(first * 2000, 5 * 2000)));
    EXPECT_THROW(sized(10), Error);
  }
}

TEST(Stages, ACountedLoopCopiesNothingBetweenItsPasses) {
  const Traffic few = traffic_of(scan_rows(3));
  const Traffic many = traffic_of(scan_rows(1000));
  EXPECT_EQ(many.crossings, few.crossings);
  EXPECT_LE(many.segments, 1000 / 32 + 1000 % 32 + 2);
  for (const int64_t trips : {0, 1, 32, 33, 64}) EXPECT_LE(traffic_of(scan_rows(trips)).crossings, few.crossings);
}

TEST(Stages, AConditionEndsALoopInTheMiddleOfASegment) {
  for (const int64_t last : {0, 1, 30, 31, 32, 45, 63, 69, 70, 90}) traffic_of(scan_rows(70, last));
  const Traffic traffic = traffic_of(scan_rows(5000, 999));
  EXPECT_LE(traffic.crossings, 1000 / 32 + 12);
}

TEST(Stages, AStateThatGrowsStaysOnTheDevice) {
  const auto grow = [](int64_t trips) {
    Graph graph;
    const Value x = graph.input("x", {1, 64});
    return add_loop(ints_like(x, {trips}), {}, {x}, {}, [](const Pass& pass) {
      const Value& rows = pass.carried[0];
      return PassResults{{concat({rows, reduce(rows, Reduction::mean, {0}, true) + 1}, 0)}};
    });
  };
  EXPECT_EQ(traffic_of(grow(80)).crossed_bytes, traffic_of(grow(65)).crossed_bytes);
}

TEST(Stages, OnlyWhatTheHostReadsCrossesACut) {
  Graph graph;
  const Value features = relu(graph.input("x", {100, 1000}));
  const Value chosen = add_op(Op::NonZero, {cast(slice(features, 1, 0, 1), DType::boolean)});
  const Traffic traffic = traffic_of({gather(features, slice(chosen, 0, 0, 1))});
  EXPECT_EQ(traffic.crossings, 3);  // the input, the flags, and the indices
  EXPECT_EQ(traffic.crossed_bytes, 0);
}

}  // namespace
}  // namespace ingot::test
