// What a context keeps from run to run, and what it gives back. Each test runs on every device.
#include "graph/graph.h"
#include "support/support.h"

namespace ingot::test {
namespace {

Tensor pair_of(float first, float second) { return Tensor::of<float>({1, 2}, {first, second}); }

/// Gives `x` added to a running total, and all the `x` so far. With a cut, "y" has a size that depends on the data.
Engine accumulator(bool has_cut) {
  Graph graph;
  const Value x = graph.input("x", {1, 2});
  const Value total = graph.input("total", {1, 2}) + x;
  graph.output("new_total", total);
  graph.output("new_history", concat({graph.input("history", {kFree, 2}), x}, 0));
  graph.output("y",
               has_cut ? gather(total, slice(add_op(Op::NonZero, {x}), 0, 1, 2), 1) * 10 : unsqueeze(total * 10, {0}));
  return Engine(graph);
}

TEST(FeedBack, CarriesStatesOfFixedAndGrowingSizes) {
  for (const DeviceInfo& info : devices()) {
    for (const bool has_cut : {false, true}) {
      Context context(accumulator(has_cut), {.device = info.device});
      context.feed_back("new_total", "total");
      context.feed_back("new_history", "history");
      EXPECT_TRUE(fails_with([&] { context.run({{"x", pair_of(1, 2)}}); }, "input 'total' is not given"));
      TensorMap outputs =
          context.run({{"x", pair_of(1, 2)}, {"total", pair_of(0, 0)}, {"history", Tensor(DType::float32, {0, 2})}});
      for (int run = 0; run < 3; ++run) outputs = context.run({{"x", pair_of(1, 2)}});
      ASSERT_EQ(outputs.size(), 1);
      EXPECT_TRUE(is_close(outputs.at("y").reshaped({1, 2}), pair_of(40, 80)));
      EXPECT_EQ(context.output("new_history").shape(), (Shape{4, 2}));

      // Neither a profile, a failure nor a release moves the state on or loses it.
      context.profile(3);
      context.release_scratch();
      EXPECT_TRUE(fails_with([&] { context.run({}); }, "input 'x' is not given"));
      context.bind("x", pair_of(5, 5));
      context.run();
      context.run();
      EXPECT_TRUE(is_close(context.output("new_total"), pair_of(14, 18)));

      context.bind("total", pair_of(100, 100));
      context.run();
      context.run();
      EXPECT_TRUE(is_close(context.output("new_total"), pair_of(110, 110)));
      EXPECT_EQ(context.output("new_history").shape(), (Shape{8, 2}));
    }
  }
}

TEST(FeedBack, RefusesWhatCannotWork) {
  Context context(accumulator(false));
  EXPECT_TRUE(fails_with([&] { context.feed_back("total", "new_total"); }, "there is no output called 'total'"));
  EXPECT_TRUE(fails_with([&] { context.feed_back("y", "total"); },
                         "output 'y' has shape [1, 1, 2], but input 'total' has [1, 2]"));
  context.feed_back("new_total", "total");
  EXPECT_TRUE(fails_with([&] { context.bind("new_total", pair_of(0, 0)); }, "is fed back"));
  EXPECT_TRUE(fails_with([&] { context.output("new_total"); }, "is not there until"));
}

TEST(ReleaseScratch, MakesRoomUnderTheMemoryLimit) {
  Graph graph;
  const Value x = graph.input("x", {2048, 1});
  graph.output("y", reduce(softmax(matmul(x, transpose(x, {1, 0}))), Reduction::max, {1}));
  const Engine engine(graph);
  const TensorMap inputs = random_inputs(graph);
  Context first(engine, {.threads = 1});
  Context second(engine, {.threads = 1});
  const Limits before = limits();
  Limits tight = before;
  tight.memory_bytes = static_cast<int64_t>(first.prepare().activation_bytes) * 3 / 2;
  const Tensor want = first.run(inputs).at("y");
  set_limits(tight);
  EXPECT_TRUE(fails_with([&] { second.run(inputs); }, "past the limit"));
  first.release_scratch();
  EXPECT_TRUE(is_close(second.run(inputs).at("y"), want));
  set_limits(before);
  EXPECT_TRUE(is_close(first.run(inputs).at("y"), want));
}

TEST(Tiers, APlanThatIsMostlyUntunedWarnsOnceAndNamesItsLayers) {
  const auto warnings_of = [](int64_t width) {
    Graph graph;
    const Value x = linear(graph.input("x", {kFree, width}), random_tensor({16, width}, 1));
    graph.begin_layer("volume");
    graph.output("y", add_op(Op::Det, {reshape(x, {-1, 4, 4})}));
    std::vector<std::string> warnings;
    set_log_handler([&](LogLevel level, std::string_view text) {
      if (level == LogLevel::warning) warnings.emplace_back(text);
    });
    Context context(Engine(graph), {.threads = 1});
    for (const int64_t batch : {500, 600}) context.run(random_inputs(graph, batch));
    set_log_handler(nullptr);
    const std::vector<LayerInfo> layers = context.profile(1);
    EXPECT_EQ(layers.front().tier, Tier::tuned);
    EXPECT_EQ(layers.back().tier, Tier::reference);
    return warnings;
  };
  const std::vector<std::string> warnings = warnings_of(4);
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_TRUE(warnings[0].ends_with("no tuned kernel: 'volume' (Det)")) << warnings[0];
  EXPECT_TRUE(warnings_of(4096).empty());
}

}  // namespace
}  // namespace ingot::test
