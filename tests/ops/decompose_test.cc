// Each decomposition against its operator's reference.
#include "runtime/decompose.h"

#include "graph/graph.h"
#include "support/support.h"

namespace ingot::test {
namespace {

testing::AssertionResult decomposes_right(const Value& result, double tolerance = 1e-5) {
  Graph graph = result.graph();
  for (const Value& output : result.producer().outputs()) graph.output(output);
  ConstantCache cache;
  const Graph simpler = decompose(
      graph, [](const Node&) { return false; }, cache);
  for (const Node& node : simpler.nodes()) {
    if (definition(node).decompose) return testing::AssertionFailure() << describe(node) << " is left";
  }
  const TensorMap inputs = random_inputs(graph);
  const TensorMap got = reference_outputs(simpler, inputs);
  for (const auto& [name, want] : reference_outputs(graph, inputs)) {
    if (testing::AssertionResult close = is_close(got.at(name), want, tolerance); !close)
      return close << '\n' << graph.to_string();
  }
  return testing::AssertionSuccess();
}

TEST(Decompose, Attention) {
  Graph graph;
  const Value mask = log(cast(graph.input("mask", {3, 1, 5, 1}, DType::boolean), DType::float32));
  EXPECT_TRUE(decomposes_right(
      add_op(Op::Attention, {graph.input("q", {2, 5, 4}), graph.input("k", {6, 4}), graph.input("v", {1, 6, 7}), mask},
             {{"scale", 0.3}, {"zero_nan", 1}})));
  Graph hiding;
  const Value x = hiding.input("x", {5, 4});
  EXPECT_TRUE(decomposes_right(add_op(Op::Attention, {x, x, x, hiding.input("bias", {5, 5})}, {{"hides_from", -0.5}})));
}

TEST(Decompose, GroupNorm) {
  for (const int last : {0, 1})
    EXPECT_TRUE(decomposes_right(
        add_op(Op::GroupNorm, {Graph().input("x", {2, 6, 5, 9})}, {{"groups", 3}, {"channels_last", last}})));
}

TEST(Decompose, RecurrentLayersUnrolledAndAsLoops) {
  const std::tuple<const char*, int64_t, Attributes> kinds[] = {{"rnn",
                                                                 1,
                                                                 {{"activations", "softsign scaledtanh"},
                                                                  {"alphas", Attributes::Reals{0, 0.7}},
                                                                  {"betas", Attributes::Reals{0, 1.2}}}},
                                                                {"gru", 3, {{"permutation", Ints{1, 0, 2}}}},
                                                                {"gru", 3, {{"reset_last", 1}}},
                                                                {"lstm", 4, {{"max", 0.9}}},
                                                                {"lstm", 4, {{"coupled", 1}}}};
  for (const int64_t steps : {1, 4, 66}) {
    for (auto [cell, gates, attributes] : kinds) {
      Graph graph;
      const auto weights = [&](const Shape& shape) {
        return graph.constant(random_tensor(shape, 1, DType::float32, 0.4));
      };
      const Value state = graph.input("state", {2, steps == 4 ? 1 : 3, 5});
      const std::vector<Value> inputs = {graph.input("shares", {steps, 3, 2 * gates * 5}),
                                         weights({2, 5, gates * 5}),
                                         state,
                                         gates == 4 ? -state : Value(),
                                         attributes.find("reset_last") ? weights({2, 5}) : Value(),
                                         gates == 4 ? weights({2, 15}) : Value(),
                                         graph.constant(Tensor::of<int64_t>({3}, {steps, 0, 2}))};
      EXPECT_TRUE(decomposes_right(
          add_op(Op::Recurrent, inputs, attributes.set("cell", cell).set("direction", "bidirectional"))));
    }
  }
}

TEST(Decompose, ShortLongAndPrimeTransforms) {
  for (const int64_t length : {12, 600, 521}) {
    for (int kind = 0; kind < 8; ++kind) {
      const Value x = Graph().input("x", {2, length - 3, 2, kind < 4 ? 1 : 2});
      EXPECT_TRUE(decomposes_right(add_op(Op::DFT, {x, ints_like(x, {length}), ints_like(x, {1})},
                                          {{"inverse", kind % 2}, {"one_sided", kind / 2 % 2}})));
    }
  }
}

TEST(Decompose, FramesOfASignal) {
  Graph graph;
  const Value x = graph.input("x", {2, 50, 1});
  EXPECT_TRUE(decomposes_right(add_op(Op::STFT, {x, ints_like(x, {7}), graph.input("window", {16})})));
  EXPECT_TRUE(decomposes_right(add_op(Op::STFT, {x, ints_like(x, {4}), {}, ints_like(x, {10})}, {{"one_sided", 0}})));
}

TEST(Decompose, UniqueOfAVector) {
  for (const int64_t length : {2, 300}) {
    const Value steps = add_op(Op::Round, {Graph().input("x", {length}) * 9});
    EXPECT_TRUE(decomposes_right(add_op(Op::Unique, {add_op(Op::Sqrt, {steps})}), 0)) << "with NaNs and both zeros";
    EXPECT_TRUE(decomposes_right(add_op(Op::Unique, {cast(Graph().input("x", {length}) * 9, DType::int64)}), 0));
  }
}

TEST(Decompose, NonZeroOfAnyRank) {
  for (const Shape& shape : {Shape{}, Shape{37}, Shape{3, 1, 5, 4}, Shape{2, 0}}) {
    for (const double offset : {-2.0, 0.0, 2.0})
      EXPECT_TRUE(decomposes_right(add_op(Op::NonZero, {relu(Graph().input("x", shape) + offset)}), 0));
  }
}

TEST(Decompose, SuppressionWithAnyLimits) {
  for (const int64_t count : {0, 1, 60}) {
    for (size_t given = 2; given <= 5; ++given) {
      Graph graph;
      const Value boxes = graph.input("boxes", {2, count, 4});
      const Value most = given == 4 ? add_op(Op::Abs, {graph.input("most", {1}, DType::int32)}) : ints_like(boxes, {7});
      std::vector<Value> inputs = {boxes, graph.input("scores", {2, 3, count}), most, scalar_like(boxes, 0.3),
                                   scalar_like(boxes, 0.6)};
      inputs.resize(given);
      EXPECT_TRUE(decomposes_right(add_op(Op::NonMaxSuppression, inputs, {{"centered", given == 5 ? 1 : 0}}), 0));
    }
  }
}

}  // namespace
}  // namespace ingot::test
