// An engine on the CPU holds a dense layer's weights once, and still gives them back.
#include <cstring>
#include <thread>

#include "base/stowage.h"
#include "graph/graph.h"
#include "support/support.h"

namespace ingot::test {
namespace {

Tensor first_weights() { return random_tensor({300, 270}, 1); }

/// The first and last layers have weights of their own, and the two between share theirs.
Graph dense_layers() {
  Graph graph;
  const Value tied = graph.constant(random_tensor({270, 270}, 2)).rename("tied");
  const Value x = matmul(graph.input("x", {1, kFree, 300}), graph.constant(first_weights()).rename("first"));
  const Value y = tanh(matmul(tanh(matmul(tanh(x), tied)), tied));
  graph.output("y", matmul(y, graph.constant(random_tensor({270, 333}, 3)).rename("last")));
  return graph;
}

int stowed_count(const Engine& engine) {
  int count = 0;
  for_each_constant(engine.graph(), [&](const Tensor& constant) { count += is_stowed(constant) ? 1 : 0; });
  return count;
}

void expect_right(Context& context, int64_t length) {
  const TensorMap inputs = {{"x", random_tensor({1, length, 300}, 4)}};
  EXPECT_TRUE(is_close(context.run(inputs).at("y"), reference_outputs(dense_layers(), inputs).at("y"), 1e-3));
}

TEST(Stowing, LastsThroughRunsAtNewSizes) {
  const Engine built(dense_layers());
  for (const Engine& engine : {built, Engine::deserialize(built.serialize())}) {
    Context context(engine);
    for (const int64_t length : {1, 7, 200}) expect_right(context, length);
    Context single(engine, {.threads = 1});
    expect_right(single, 30);
    EXPECT_TRUE(engine.can_batch(1, {{"x", {1, 5, 300}}}));
    EXPECT_EQ(stowed_count(engine), 2);
  }
}

TEST(Stowing, SuitsRowsThatOnlyABatchSettles) {
  const auto with_many_rows = [] {
    Graph graph;
    const Value x = graph.input("x", {kFree, 2, 100, 300});
    const Value sizes = concat({slice(add_op(Op::Shape, {x}), 0, 0, 1), ints_like(x, {-1, 300})}, 0);
    graph.output("y", matmul(add_op(Op::Reshape, {x, sizes}), first_weights()));
    return graph;
  };
  const Engine engine(with_many_rows());
  Context context(engine);
  for (const int64_t batch : {1, 3}) context.run({{"x", random_tensor({batch, 2, 100, 300}, 1)}});
  EXPECT_EQ(stowed_count(engine), 1);
}

TEST(Stowing, GivesTheSameBitsBackAndRunsOn) {
  const Engine engine(dense_layers());
  const std::vector<std::byte> before = engine.serialize();
  Context context(engine);
  expect_right(context, 3);
  ASSERT_EQ(stowed_count(engine), 2);
  EXPECT_EQ(engine.serialize(), before);
  EXPECT_EQ(stowed_count(engine), 0);
  for (const int64_t length : {3, 9}) expect_right(context, length);
}

TEST(Stowing, LeavesTheWeightsToOtherDevicesAndThreads) {
  const Engine engine(dense_layers());
  Context context(engine);
  ASSERT_EQ(stowed_count(engine), 2);
  const Tensor given = first_weights();
  std::vector<std::jthread> threads;
  threads.emplace_back([&] { expect_right(context, 5); });
  threads.emplace_back([&] {
    Context reference(engine, {.device = "reference"});
    expect_right(reference, 2);
  });
  threads.emplace_back([&] {
    const Tensor copy = engine.graph().value("first").constant().clone();
    EXPECT_EQ(std::memcmp(copy.data(), given.data(), given.bytes()), 0);
  });
}

TEST(Stowing, PassesOverWeightsThatTheCallerStillHolds) {
  Graph graph = dense_layers();
  const Engine shared(graph);
  const Context first(shared);
  EXPECT_EQ(stowed_count(shared), 0);

  graph = dense_layers();
  const Tensor held = graph.value("last").constant();
  const Engine engine(std::exchange(graph, Graph()));
  const Context second(engine);
  EXPECT_EQ(stowed_count(engine), 1);
}

}  // namespace
}  // namespace ingot::test
