// Dense layers, and products of two activations.
#include <bit>

#include "cpu/harness.h"

namespace ingot::test {
namespace {

TEST(CpuDense, EveryTileShape) {
  for (const int64_t columns : {1, 7, 16, 20, 33, 48, 64, 77}) {
    for (int64_t rows = 1; rows <= 9; ++rows) {
      const Value x = new_input({rows, rows + 2});
      const Value y = matmul(x, random_constant(x, {rows + 2, columns})) + random_constant(x, {columns});
      EXPECT_TRUE(runs_right(clip(with_residual(y), -1, 2), {"gemm", kSumTolerance})) << rows << "x" << columns;
    }
  }
}

TEST(CpuDense, DeepProductsRunInPasses) {
  for (const bool plain : {true, false}) {
    const Value x = new_input({2, 53, 601});
    const Value y = relu(with_residual(matmul(x, random_constant(x, {601, 150}))));
    EXPECT_TRUE(runs_right(plain ? y : sqrt(y + 1.0), {"gemm", 5 * kSumTolerance}));
  }
}

#if defined(__x86_64__)
TEST(CpuDense, OnlyProductsTakeSubnormalNumbersAsZero) {
  Graph graph;
  const Value x = graph.input("x", {512, 64});
  graph.output("product", matmul(x, graph.constant(Tensor::of({64, 64}, std::vector<float>(4096, 1e-40F)))));
  graph.output("scaled", x * 1e-40);
  const TensorMap outputs =
      Context(Engine(graph), {.threads = 2}).run({{"x", Tensor::of({512, 64}, std::vector<float>(32768, 1))}});
  EXPECT_TRUE(is_close(outputs.at("product"), Tensor(DType::float32, {512, 64}), 0));
  for (const float value : outputs.at("scaled").values<float>()) ASSERT_EQ(std::bit_cast<int>(value), 71362);
}
#endif

TEST(CpuDense, ChainsStayInTheCache) {
  Value x = new_input({333, 24});
  x = x * random_constant(x, {24}) + 1.0;
  for (const int64_t width : {32, 16, 8}) x = relu(matmul(x, random_constant(x, {x.shape()[1], width})));
  const std::string last = cpu::float_gemm(cpu::chosen_isa()).lanes > 8 ? "gemm" : "thin gemm";
  EXPECT_TRUE(runs_right(sigmoid(matmul(x, random_constant(x, {8, 1}, DType::float32, 0.01))),
                         {"expression + gemm + gemm + gemm + " + last, kSumTolerance}));
}

TEST(CpuDense, FoldsIntoEmbeddingTables) {
  const auto network = [] {
    Graph graph;
    const Value users = graph.input("users", {2, 2}, DType::int64);
    const Value items = graph.input("items", {2, 2}, DType::int32);
    const Value rows = concat({gather(random_tensor({50, 12}, 1), users), gather(random_tensor({9, 7}, 2), items)}, -1);
    return matmul(rows, random_tensor({19, 70}, 3)) + random_tensor({70}, 4);
  };
  std::vector<Tensor> inputs = {Tensor::of<int64_t>({2, 2}, {0, 49, -50, 7}),
                                Tensor::of<int32_t>({2, 2}, {8, -1, 0, 3})};
  EXPECT_TRUE(runs_right(relu(network()), {"folded embedding", kSumTolerance, inputs}));
  EXPECT_TRUE(runs_right(tanh(network()), {"folded embedding", kSumTolerance, inputs}));
  inputs[1].values<int32_t>()[2] = 9;
  EXPECT_TRUE(fails_with([&] { runs_right(network(), {"", 0, inputs}); }, "index 9 is out of range"));
}

TEST(CpuProducts, OfTwoActivations) {
  const std::vector<std::pair<Shape, Shape>> cases = {
      {{2, 3, 31, 9}, {2, 3, 9, 70}}, {{2, 1, 5, 8}, {3, 8, 17}}, {{4, 50, 6}, {6, 3}}, {{7}, {2, 7, 20}}};
  for (const auto& [left, right] : cases) {
    const auto product = [&, shapes = std::pair(left, right)] {
      const Value a = new_input(shapes.first);
      return matmul(a, a.graph().input("b", shapes.second));
    };
    EXPECT_TRUE(runs_right(relu(with_residual(product())), {"batched gemm", kSumTolerance})) << to_string(left);
    EXPECT_TRUE(runs_right(product() * 0.5, {"batched gemm", kSumTolerance})) << to_string(left);
  }
}

TEST(CpuProducts, AttentionTakesItsHeadsWhereTheyAre) {
  Graph graph;
  const auto heads = [&](const std::string& name, int64_t length, const Ints& order) {
    return transpose(graph.input(name, {2, length, 3, 12}), order);
  };
  const Value queries = heads("queries", 29, {0, 2, 1, 3});
  const Value scores = softmax(matmul(queries, heads("keys", 18, {0, 2, 3, 1})));
  const Value y = transpose(matmul(scores, heads("values", 18, {0, 2, 1, 3})), {2, 0, 1, 3});
  const auto one_step = [](cpu::CpuSegment& segment, const cpu::Target&) { EXPECT_EQ(segment.steps.size(), 1); };
  EXPECT_TRUE(runs_right(y, {"attention", kSumTolerance, {}, one_step}));
}

TEST(CpuProducts, AttentionReadsSharedHeadsWithoutACopy) {
  for (const Shape& bias : {Shape{18}, Shape{2, 1, 29, 18}, Shape{6, 1, 18}}) {
    Graph graph;
    const auto repeated = [&](const std::string& name) {
      const Value heads = graph.input(name, {2, 2, 1, 18, 12});
      return reshape(add_op(Op::Expand, {heads, ints_like(heads, {2, 2, 3, 18, 12})}), {2, 6, 18, 12});
    };
    const Value y = add_op(Op::Attention,
                           {graph.input("q", {2, 6, 29, 12}), repeated("k"), repeated("v"), graph.input("bias", bias)});
    const auto one_step = [](cpu::CpuSegment& segment, const cpu::Target&) { EXPECT_EQ(segment.steps.size(), 1); };
    EXPECT_TRUE(runs_right(y, {"attention", kSumTolerance, {}, one_step})) << to_string(bias);
  }
}

TEST(CpuProducts, AttentionInTheWindowsOfOneSample) {
  Graph graph;
  const Value scores = matmul(graph.input("q", {4, 2, 9, 8}), graph.input("k", {4, 2, 8, 9}));
  const Value masked = reshape(reshape(scores, {1, 4, 2, 9, 9}) + random_tensor({1, 4, 1, 9, 9}, 1), {4, 2, 9, 9});
  EXPECT_TRUE(runs_right(matmul(softmax(masked), graph.input("v", {4, 2, 9, 8})), {"attention", kSumTolerance}));
}

TEST(CpuProducts, Attention) {
  for (const Shape& bias : {Shape{}, Shape{2, 1, 1, 67}, Shape{3, 53, 67}}) {
    const Value queries = new_input({2, 3, 53, 10});
    Graph graph = queries.graph();
    const Value keys = graph.input("keys", {2, 3, 67, 10});
    const Value values = graph.input("values", {2, 3, 67, 70});
    Value scores = matmul(queries, transpose(keys, {0, 1, 3, 2})) * 0.7;
    if (!bias.empty()) scores = scores + graph.input("bias", bias);
    EXPECT_TRUE(runs_right(matmul(softmax(scores), values), {"attention", kSumTolerance})) << to_string(bias);
  }
}

TEST(CpuProducts, AttentionFollowsScoresThatGrowFromOneRunOfKeysToTheNext) {
  constexpr int64_t kKeys = 800;
  for (const float slope : {-0.3F, 0.015F, 0.3F}) {
    for (const double gain : {1.0, 1e38}) {
      // The first query sees only the last keys.
      Tensor bias(DType::float32, {3, kKeys});
      for (int64_t i = 0; i < bias.size(); ++i)
        bias.values<float>()[i] =
            i < kKeys - 9 ? -INFINITY : slope * static_cast<float>(i % kKeys - (slope > 0 ? kKeys : 0));
      Graph graph;
      const Value mask = graph.input("bias", bias.shape());
      const Value values = graph.input("v", {2, kKeys, 70});
      const Value scores = matmul(graph.input("q", {2, 3, 8}), graph.input("k", {2, 8, kKeys})) + mask;
      EXPECT_TRUE(
          runs_right(matmul(softmax(scores), values),
                     {"attention", 10 * kSumTolerance, {bias, random_tensor(values.shape(), 3, DType::float32, gain)}}))
          << slope << ' ' << gain;
    }
  }
}

TEST(CpuProducts, AttentionLeavesOutOnlyKeysThatHaveNoWeight) {
  constexpr int64_t kLength = 150;
  for (const float low : {-INFINITY, std::numeric_limits<float>::lowest(), -1e4F}) {
    // Large scores outweigh a mask of -1e4.
    for (const double gain : {1.0, 1e6}) {
      Graph graph;
      const Value mask = graph.input("mask", {kLength, kLength});
      const Value scores = matmul(graph.input("q", {2, kLength, 10}) * gain, graph.input("k", {2, 10, kLength})) + mask;
      Tensor band(DType::float32, mask.shape());
      for (int64_t i = 0; i < band.size(); ++i)
        band.values<float>()[i] = std::abs(i / kLength - i % kLength) > 20 ? low : 0;
      EXPECT_TRUE(
          runs_right(matmul(softmax(scores), graph.input("v", {2, kLength, 37})), {"attention", kSumTolerance, {band}}))
          << low << ' ' << gain;
    }
  }
}

TEST(CpuProducts, AttentionWithWholeRowsMasked) {
  using Limits = std::numeric_limits<float>;
  for (const Shape& shape : {Shape{}, Shape{2, 1, 29, 1}, Shape{29, 1}, Shape{2, 1, 1, 1}, Shape{2, 1, 29, 20}}) {
    for (const float low : {-Limits::infinity(), Limits::lowest(), -1e9F, -1e4F}) {
      Graph graph;
      const Value mask = graph.input("mask", shape);
      const Value scores = matmul(graph.input("q", {2, 3, 29, 10}), graph.input("k", {2, 3, 10, 20})) * 0.7 + mask;
      Tensor values(DType::float32, shape);
      std::ranges::fill(values.values<float>().subspan(values.size() / 2), low);
      // Near 1e4, floats are 1e-3 apart, and a score may round either way.
      EXPECT_TRUE(runs_right(matmul(softmax(scores), graph.input("v", {2, 3, 20, 7})),
                             {"attention", low == -1e4F ? 1e-3 : kSumTolerance, {values}}))
          << to_string(shape) << ' ' << low;
    }
  }
}

}  // namespace
}  // namespace ingot::test
