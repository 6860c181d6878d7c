// What exporters spell out becomes one node, and what only looks like it does not.
#include <gmock/gmock.h>

#include "graph/graph.h"
#include "passes/check.h"
#include "passes/passes.h"
#include "support/support.h"

namespace ingot::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string recognized(const Value& result) {
  return operators_after([](const Graph& graph) { return recognize_composites(simplify(graph)); }, result);
}

Value attend(const Value& scores, int64_t axis = -1) {
  return matmul(softmax(scores, axis), scores.graph().input("v", {kFree, 3, 6, 7}));
}

Value scores_of(double scale = 0.5) {
  Graph graph;
  const Value keys = transpose(graph.input("k", {kFree, 3, 6, 4}), {0, 1, 3, 2});
  return matmul(graph.input("q", {kFree, 3, 6, 4}) * scale, keys) / 3 + graph.input("mask", {kFree, 1, 1, 6});
}

TEST(Composites, Attention) {
  EXPECT_EQ(recognized(attend(scores_of())), "Transpose Attention");
  EXPECT_THAT(recognized(attend(scores_of(), -2)), Not(HasSubstr("Attention")));
  const Value shown = scores_of();
  shown.graph().output("scores", shown);
  EXPECT_THAT(recognized(attend(shown)), Not(HasSubstr("Attention")));
}

TEST(Composites, AttentionInShiftedWindowsOfOnePackedTensor) {
  for (const int64_t biased_windows : {1, 6}) {
    Graph graph;
    const Value packed = transpose(reshape(relu(graph.input("x", {6, 5, 24})), {6, 5, 3, 2, 4}), {2, 0, 3, 1, 4});
    const auto part = [&](int64_t i) { return reshape(slice(packed, 0, i, i + 1), {6, 2, 5, 4}); };
    const Value scores =
        matmul(part(0), transpose(part(1), {0, 1, 3, 2})) + random_tensor({biased_windows, 2, 5, 5}, 1);
    const Value masked = reshape(scores, {2, 3, 2, 5, 5}) + random_tensor({1, 3, 1, 5, 5}, 2);
    const Value y = transpose(matmul(softmax(reshape(masked, {6, 2, 5, 5})), part(2)), {0, 2, 1, 3});
    EXPECT_THAT(recognized(y), HasSubstr("Attention"));
    EXPECT_TRUE(matches_reference(graph, random_inputs(graph), {}, 1e-5));
  }
}

TEST(Composites, AttentionWhoseHeadsAreRegroupedAroundItsMask) {
  const auto regrouped = [](const Shape& scores, const Shape& mask, const Shape& weights) {
    Graph graph;
    const Value product = matmul(graph.input("q", {2, 3, 4, 5}), graph.input("k", {2, 3, 5, 4}));
    const Value masked = reshape(product + graph.input("bias", {3, 4, 4}), scores) + graph.input("mask", mask);
    return recognized(matmul(reshape(softmax(masked), weights), graph.input("v", {weights[0], 4, 7})));
  };
  EXPECT_THAT(regrouped({6, 4, 4}, {6, 1, 4}, {6, 4, 4}), HasSubstr("Attention"));
  EXPECT_THAT(regrouped({2, 1, 3, 4, 4}, {2, 1, 1, 1, 4}, {6, 4, 4}), HasSubstr("Attention"));
  // Groups that cut across the bias's, rows of several heads, and a mask that makes more matrices.
  EXPECT_THAT(regrouped({3, 1, 2, 4, 4}, {4}, {6, 4, 4}), Not(HasSubstr("Attention")));
  EXPECT_THAT(regrouped({2, 12, 4}, {4}, {6, 4, 4}), Not(HasSubstr("Attention")));
  EXPECT_THAT(regrouped({1, 6, 4, 4}, {2, 1, 1, 4}, {12, 4, 4}), Not(HasSubstr("Attention")));
}

TEST(Composites, AttentionWithItsChannelsFirst) {
  for (const Ints& order : {Ints{0, 2, 1}, Ints{1, 0, 2}}) {
    Graph graph;
    const Value scores = matmul(transpose(graph.input("q", {6, 4, 6}), {0, 2, 1}), graph.input("k", {6, 4, 6}));
    const Value y = matmul(graph.input("v", {6, 5, 6}), transpose(softmax(scores), order));
    EXPECT_EQ(recognized(y).find("Attention") != std::string::npos, order[0] == 0);
  }
}

TEST(Composites, AttentionWhoseMaskReplacesScores) {
  struct Form {
    double fill;
    bool adds, is_whole;
  };
  for (const auto& [fill, adds, is_whole] : {Form{-1e4, false, true},
                                             {-1e9, true, true},
                                             {-INFINITY, true, true},
                                             {-1e4, true, false},
                                             {-1, false, false}}) {
    for (const Shape& shape : {Shape{9, 70}, Shape{9, 1}}) {
      Graph graph;
      Value scores = matmul(graph.input("q", {9, 4}), graph.input("k", {4, 70}));
      if (adds) scores = scores + graph.input("bias", {70});
      const Value mask = graph.input("mask", shape, DType::boolean);
      const Value low = scalar_like(scores, fill);
      scores = add_op(Op::Where, {mask, adds ? low : scores, adds ? scores : low});
      EXPECT_EQ(recognized(matmul(softmax(scores), graph.input("v", {70, 3}))).ends_with("Attention"), is_whole)
          << fill;

      // The first query sees no key, and none sees the NaN of a key or a query.
      TensorMap inputs = random_inputs(graph);
      const auto flags = inputs.at("mask").values<bool>();
      for (size_t i = 0; i < flags.size(); ++i) flags[i] = (i < flags.size() / 9 || i % 70 == 5) == adds;
      inputs.at(shape[1] > 1 ? "k" : "q").values<float>()[shape[1] > 1 ? 5 : 0] = NAN;
      EXPECT_TRUE(matches_reference(graph, inputs, {}, 1e-5)) << fill;
    }
  }
}

TEST(Composites, AttentionLeavesAnExtremeScaleOutside) {
  EXPECT_EQ(recognized(attend(scores_of(1e-30))), "Mul Transpose Attention");
}

TEST(Composites, AttentionThatGuardsAgainstMaskedRows) {
  for (const double fill : {0, 1}) {
    Graph graph;
    const Value mask = log(cast(graph.input("mask", {9, 1}, DType::boolean), DType::float32));
    const Value weights = softmax(matmul(graph.input("q", {9, 4}), graph.input("k", {4, 6})) + mask);
    const Value guarded = add_op(Op::Where, {add_op(Op::IsNaN, {weights}), scalar_like(weights, fill), weights});
    EXPECT_EQ(recognized(matmul(guarded, graph.input("v", {6, 3}))).ends_with("Attention"), fill == 0);
    EXPECT_TRUE(matches_reference(graph, random_inputs(graph), {}, 1e-5));
  }
}

TEST(Composites, RootMeanSquareNorm) {
  const auto deviation = [](const Value& x, int64_t axis) {
    return sqrt(reduce(x * x, Reduction::mean, {axis}, true) + 1e-6);
  };
  Value x = new_input({kFree, 5, 8});
  EXPECT_EQ(recognized(x * (1 / deviation(x, -1))), "ingot.RMSNorm");
  x = new_input({kFree, 5, 8});
  EXPECT_EQ(recognized(x / deviation(x, 2)), "ingot.RMSNorm");
  x = new_input({kFree, 5, 8});
  EXPECT_THAT(recognized(x / deviation(x, 1)), Not(HasSubstr("Norm")));
  x = new_input({kFree, 5, 8});
  EXPECT_THAT(recognized(x * (2 / deviation(x, -1))), Not(HasSubstr("Norm")));
  x = new_input({kFree, 5, 8});
  EXPECT_THAT(recognized(x / deviation(relu(x), -1)), Not(HasSubstr("Norm")));
}

TEST(Composites, GroupAndInstanceNorm) {
  const auto in_groups = [](const Value& x, const Shape& rows) {
    return add_op(Op::Reshape, {add_op(Op::LayerNorm, {reshape(x, rows)}, {{"axis", 2}}), add_op(Op::Shape, {x})});
  };
  EXPECT_EQ(recognized(in_groups(new_input({kFree, 6, kFree, 4}), {0, 3, -1})), "ingot.GroupNorm");
  EXPECT_EQ(recognized(in_groups(new_input({2, 6, 5, 4}), {2, 2, -1})), "ingot.GroupNorm");
  EXPECT_EQ(recognized(add_op(Op::LayerNorm, {new_input({2, 6, 5, 4})}, {{"axis", 2}})), "ingot.GroupNorm");
  // Groups that cut a channel in two, or join samples.
  EXPECT_EQ(recognized(in_groups(new_input({2, 6, 5, 4}), {0, 4, -1})), "Reshape LayerNorm Reshape");
  EXPECT_EQ(recognized(in_groups(new_input({2, 6, 5, 4}), {1, 3, -1})), "Reshape LayerNorm Reshape");
  EXPECT_EQ(recognized(add_op(Op::LayerNorm, {new_input({2, 6, 5})}, {{"axis", 2}})), "LayerNorm");
}

constexpr int64_t kCellWidth = 5;

Value dense_gates(const Value& x, int64_t gates) {
  const auto seed = static_cast<unsigned>(value_count(x.graph()));
  return matmul(x, random_tensor({x.shape()[1], gates * kCellWidth}, seed)) +
         random_tensor({gates * kCellWidth}, seed + 1);
}

Value gate_at(const Value& all, int64_t block) { return slice(all, 1, block * kCellWidth, (block + 1) * kCellWidth); }

/// As PyTorch's LSTMCell exports, if `output_gate` is 3.
Value lstm_step(int64_t output_gate, Value (*squash)(const Value&)) {
  Graph graph;
  const Value sums = dense_gates(graph.input("h", {2, kCellWidth}), 4) + dense_gates(graph.input("x", {2, 3}), 4);
  const Value memory = sigmoid(gate_at(sums, 1)) * graph.input("c", {2, kCellWidth}) +
                       sigmoid(gate_at(sums, 0)) * tanh(gate_at(sums, 2));
  graph.output("memory", memory);
  return sigmoid(gate_at(sums, output_gate)) * squash(memory);
}

TEST(Composites, LstmCell) {
  EXPECT_EQ(recognized(lstm_step(3, tanh)), "MatMul Add Add Reshape Reshape Reshape ingot.Recurrent Reshape Reshape");
  EXPECT_THAT(recognized(lstm_step(0, tanh)), Not(HasSubstr("Recurrent")));
  EXPECT_THAT(recognized(lstm_step(3, relu)), Not(HasSubstr("Recurrent")));
}

Value gru_step(const std::function<Value(const Value& update, const Value& hidden, const Value& fresh)>& blend,
               int64_t recalled = 2) {
  Graph graph;
  const Value hidden = graph.input("h", {2, kCellWidth});
  const Value in = dense_gates(graph.input("x", {2, 3}), 3);
  const Value own = dense_gates(hidden, 3);
  const auto open = [&](int64_t block) { return sigmoid(gate_at(own, block) + gate_at(in, block)); };
  return blend(open(1), hidden, tanh(gate_at(in, 2) + gate_at(own, recalled) * open(0)));
}

TEST(Composites, GruCell) {
  const auto torch = [](const Value& z, const Value& h, const Value& n) { return (h - n) * z + n; };
  const auto keras = [](const Value& z, const Value& h, const Value& n) { return z * h + (1 - z) * n; };
  const auto swapped = [](const Value& z, const Value& h, const Value& n) { return z * n + (1 - z) * h; };
  EXPECT_EQ(recognized(gru_step(torch)), "MatMul Add Add Reshape Reshape ingot.Recurrent Reshape");
  EXPECT_THAT(recognized(gru_step(keras)), HasSubstr("Recurrent"));
  EXPECT_THAT(recognized(gru_step(swapped)), Not(HasSubstr("Recurrent")));
  EXPECT_THAT(recognized(gru_step(torch, 1)), Not(HasSubstr("Recurrent")));
}

}  // namespace
}  // namespace ingot::test
