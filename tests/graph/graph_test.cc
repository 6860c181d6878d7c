#include "base/dtype.h"
#include "graph/rewriter.h"
#include "support/support.h"

namespace ingot {
namespace {

using test::fails_with;
using test::random_tensor;

TEST(Graph, InfersShapesAndCanBeWalkedAndExtended) {
  Graph graph;
  const Value x = graph.input("picture", {kFree, 1, 8, 8});
  graph.begin_layer("first");
  const Value features = flatten(conv(x, random_tensor({4, 1, 3, 3}, 1))).rename("features");
  graph.begin_layer("");
  graph.output("best", top_k(graph.value("features"), 3).indices);

  const Node first = graph.nodes()[0];
  EXPECT_EQ(first.name(), "first");
  EXPECT_EQ(first.op(), "Conv");
  EXPECT_EQ(first.input(0), x);
  EXPECT_EQ(first.output().shape(), (Shape{kFree, 4, 6, 6}));
  EXPECT_EQ(features.shape()[0], kFree);
  EXPECT_EQ(to_string(type_of(graph.outputs()[0])), "int64[?, 3]");
}

TEST(Graph, ReportsAMistakeAtItsCallAndStaysWhole) {
  Graph graph;
  const Value x = graph.input("x", {1, 32, 8, 8});
  graph.begin_layer("conv3");
  EXPECT_TRUE(fails_with([&] { conv(x, random_tensor({4, 64, 3, 3}, 1)); }, "'conv3' (Conv)"));
  EXPECT_TRUE(fails_with([&] { graph.add("Relu", {x}, {{"slope", 1}}); }, "no attribute 'slope'"));
  EXPECT_TRUE(fails_with([&] { graph.add("Warp", {x}, {}); }, "no operator 'Warp'"));
  EXPECT_TRUE(fails_with([&] { x + Graph().input("other", {1}); }, "another graph"));
  EXPECT_TRUE(fails_with([&] { graph.input("x", {1}); }, "already a tensor called 'x'"));
  EXPECT_TRUE(fails_with([&] { graph.input("huge", {1 << 30, 1 << 30, 1 << 30}); }, "past the limit"));
  EXPECT_TRUE(graph.nodes().empty());
}

TEST(Graph, CountsAgainstTheMemoryLimitWhileItLives) {
  const Limits usual = limits();
  set_limits({.memory_bytes = 16 << 20});
  const auto nodes_that_fit = [] {
    Graph graph;
    const Value x = graph.input("x", {1});
    graph.begin_layer(std::string(1 << 20, 'n'));
    size_t added = 0;
    EXPECT_TRUE(fails_with(
        [&] {
          for (; added < 100; ++added) relu(x);
        },
        "past the limit of 16"));
    EXPECT_EQ(graph.nodes().size(), added);
    EXPECT_TRUE(fails_with([&] { graph.clone(); }, "past the limit of 16"));
    return added;
  };
  const size_t first = nodes_that_fit();
  EXPECT_GT(first, 0);
  EXPECT_EQ(nodes_that_fit(), first);
  set_limits(usual);
}

TEST(Graph, CarriesKnownSizesThroughShapeArithmetic) {
  Graph graph;
  const Value x = graph.input("x", {kFree, 6, 4});
  const Value sizes = add_op(Op::Shape, {x});
  const Value shape = concat({slice(sizes, 0, 0, 1), slice(sizes, 0, 1, 2) * 4}, 0);
  EXPECT_EQ(add_op(Op::Reshape, {x, shape}).shape(), (Shape{kFree, 24}));
}

TEST(Graph, CopiesWeightsThatItCannotKeepAlive) {
  float borrowed[2] = {1, 2};
  const Value constant = Graph().constant(Tensor::wrap(DType::float32, {2}, borrowed));
  borrowed[0] = 9;
  EXPECT_EQ(constant.constant().values<float>()[0], 1);
}

TEST(Rewriter, KeepsOutputNamesWhenTheirValuesMerge) {
  Graph graph;
  const Value x = graph.input("x", {2});
  const Value y = graph.output("y", relu(x));
  graph.output("z", add_op(Op::Identity, {y}));
  graph.output("w", add_op(Op::Identity, {x}));
  exp(x);
  const Graph merged = rewrite_nodes(graph, [](const Node& node, Rewriter& rewriter) {
    if (node.op() == "Identity") rewriter.replace(node.output(), rewriter[node.input(0)]);
    return node.op() == "Identity";
  });
  EXPECT_EQ(merged.nodes().size(), 3);
  const TensorMap inputs = test::random_inputs(graph);
  const TensorMap got = test::reference_outputs(merged, inputs);
  for (const auto& [name, want] : test::reference_outputs(graph, inputs))
    EXPECT_TRUE(test::is_close(got.at(name), want));
}

TEST(Rewriter, PruningLeavesAGraphThatOthersHoldAsItIs) {
  Graph graph;
  const Value x = graph.input("x", {2});
  const Value dead = exp(x + 1).rename("dead");
  graph.output("y", (x * 2).rename("twice") + x);
  const std::string before = graph.to_string();
  const Graph pruned = remove_dead_nodes(graph);
  EXPECT_EQ(graph.to_string(), before);
  EXPECT_EQ(dead.producer().op(), "Exp");
  EXPECT_EQ(pruned.nodes().size(), 2);
  EXPECT_FALSE(pruned.contains("dead"));
  EXPECT_EQ(pruned.value("y").producer().input(0), pruned.value("twice"));
  EXPECT_EQ(pruned.value("twice").producer().input(1).constant().values<float>()[0], 2);
}

TEST(Half, RoundsToNearestEvenAndRoundTrips) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    Half half{};
    half.bits = static_cast<uint16_t>(bits);
    const auto value = static_cast<float>(half);
    ASSERT_TRUE(std::isnan(value) ? (bits & 0x7fff) > 0x7c00 : Half(value).bits == bits) << bits;
  }
  EXPECT_EQ(Half(2049.0F).bits, Half(2048.0F).bits);
  EXPECT_EQ(Half(2051.0F).bits, Half(2052.0F).bits);
  EXPECT_EQ(Half(65519.0F).bits, 0x7bff);
  EXPECT_EQ(Half(65520.0F).bits, 0x7c00);
  EXPECT_EQ(Half(0x1.8p-24F).bits, 2);
}

}  // namespace
}  // namespace ingot
