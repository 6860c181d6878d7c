// Products in BF16. Where the factors are BF16 already, the sums are FP32's.
#include <cmath>

#include "cpu/harness.h"

namespace ingot::test {
namespace {

class CpuBf16 : public testing::Test {
  void SetUp() override {
    if (!cpu::has_bf16(cpu::chosen_isa())) GTEST_SKIP() << "this CPU has no BF16 products";
  }
};

Tensor in_bf16(const Tensor& tensor) { return tensor.cast(DType::bfloat16).cast(DType::float32); }
Tensor random_bf16(const Shape& shape, unsigned seed) { return in_bf16(random_tensor(shape, seed)); }

testing::AssertionResult runs_in_bf16(const Value& result, const std::string& kernel, double tolerance,
                                      std::vector<Tensor> inputs = {}) {
  const std::vector<Value> ports = result.graph().inputs();
  while (inputs.size() < ports.size()) inputs.push_back(random_bf16(ports[inputs.size()].shape(), inputs.size()));
  return runs_right(result, {.kernel = kernel, .tolerance = tolerance, .inputs = inputs, .precision = Precision::bf16});
}

TEST_F(CpuBf16, DenseLayersOfEveryShape) {
  for (const int64_t columns : {1, 20, 48, 77, 150}) {
    for (const int64_t depth : {1, 2, 15, 17, 32, 33, 49, 601}) {
      const Value x = new_input({depth % 9 + columns / 3 + 1, depth});
      const Value y = with_residual(matmul(x, random_bf16({depth, columns}, 9)) + random_constant(x, {columns}));
      EXPECT_TRUE(runs_in_bf16(depth % 2 ? relu(y) : y * 2.0, "bf16 gemm", kSumTolerance)) << depth << 'x' << columns;
    }
  }
}

TEST_F(CpuBf16, ProductsLargeEnoughForAMatrixUnit) {
  for (const auto& [rows, depth, columns] : kMatrixUnitShapes) {
    const Value x = new_input({rows, depth});
    const Value y = matmul(x, random_bf16({depth, columns}, 9)) + random_constant(x, {columns});
    EXPECT_TRUE(runs_in_bf16(relu(with_residual(y)), "bf16 gemm", kSumTolerance)) << rows;
    Tensor weights = random_bf16({depth, columns}, 3);
    weights.values<float>()[(depth - 5) * columns] = INFINITY;
    EXPECT_TRUE(runs_in_bf16(matmul(new_input({rows, depth}), weights), "bf16 gemm", kSumTolerance)) << rows;
  }
}

TEST_F(CpuBf16, Convolutions) {
  std::vector<ConvCase> cases = {{{2, 13, 11, 3}, 24, {7, 7}, {2, 2}, {3, 3, 3, 3}},
                                 {{1, 9, 10, 70}, 33, {3, 3}, {2, 1}, {1, 0, 1, 2}, {1, 2}},
                                 {{1, 8, 8, 21}, 60, {1, 3}, {1, 1}, {0, 1, 0, 1}, {1, 1}, 3},
                                 {{1, 7, 9, 38}, 40, {1, 1}, {1, 1}, {0, 0, 0, 0}, {1, 1}, 2},
                                 {{3, 9, 9, 64}, 70, {1, 1}, {2, 2}}};
  cases.insert(cases.end(), std::begin(kPaddedPictures), std::end(kPaddedPictures));
  for (const ConvCase& test : cases) {
    for (const bool pooled : {false, true}) {
      const Value x = channels_first(new_input(test.input));
      const Value y =
          relu(add_op(Op::Conv, {x, x.graph().constant(random_bf16(test.weight_shape(), 5))}, test.attributes()));
      EXPECT_TRUE(runs_in_bf16(channels_last(pooled ? max_pool(y, {2, 2}) : y), "bf16", kSumTolerance)) << test.text();
    }
  }
}

// Small whole numbers stay BF16 through the transforms.
TEST_F(CpuBf16, WinogradInTilesOfFour) {
  const auto whole = [](const Shape& shape) {
    return evaluate(Op::Round, {random_tensor(shape, 1, DType::float32, 7)})[0];
  };
  for (const int64_t channels : {5, 37, 64}) {
    for (const float outlier : {1.0F, INFINITY}) {
      const Value x = new_input({2, 9, 12, channels});
      Tensor input = whole(x.shape());
      input.values<float>()[401] = outlier;
      const Value y = channels_last(conv(channels_first(x), whole({70, channels, 3, 3}), {}, {.pads = {1}}));
      const cpu::WinogradPlan plan{
          .side = 4, .outputs = 2, .blocks = 3, .cooperative = channels == 37, .in_bf16 = true};
      EXPECT_TRUE(runs_right(relu(y), {"bf16 winograd", 0, {input}, forced_winograd(plan), false, Precision::bf16}))
          << channels;
    }
  }
}

TEST_F(CpuBf16, TakesItsRowsFromTheLayerBefore) {
  const Value y = matmul(relu(new_input({333, 25})), random_bf16({25, 16}, 4));
  EXPECT_TRUE(runs_in_bf16(y, "expression + bf16 gemm", kSumTolerance));
}

TEST_F(CpuBf16, RoundsFactorsToNearestUnlessTheLayerIsPinned) {
  const Tensor x = random_tensor({5, 37}, 1);
  const Tensor weights = random_tensor({37, 20}, 2);
  const auto dense = [](const Tensor& factor) {
    Graph graph;
    graph.output("y", matmul(graph.input("x", {5, 37}), factor));
    return graph;
  };
  const Graph graph = dense(weights);
  const auto run = [&](const EngineOptions& options) {
    return Context(Engine(graph, options)).run({{"x", x}}).at("y");
  };
  EXPECT_TRUE(is_close(run({.precision = Precision::bf16}),
                       reference_outputs(dense(in_bf16(weights)), {{"x", in_bf16(x)}}).at("y"), kSumTolerance));
  EXPECT_TRUE(is_close(run({.precision = Precision::bf16, .fp32_layers = {graph.nodes()[0].name()}}), run({}), 0));
}

TEST_F(CpuBf16, InfinitiesAndNansStayInTheirRows) {
  Tensor x = random_bf16({6, 33}, 1);
  x.values<float>()[33] = INFINITY;
  x.values<float>()[4 * 33 - 1] = NAN;
  EXPECT_TRUE(runs_in_bf16(matmul(new_input(x.shape()), random_bf16({33, 9}, 2)), "bf16", kSumTolerance, {x}));
}

/// A weight is rounded by up to 2^-8 of itself, and so is a key that has taken the scale.
constexpr double kAttentionTolerance = 1.0 / 128;

TEST_F(CpuBf16, AttentionOfAnyDepthAndLength) {
  for (const int64_t keys : {1, 16, 17, 32, 67, 545}) {
    for (const int64_t depth : {7, 64, 81}) {
      const Value queries = new_input({2, 53, depth});
      Graph graph = queries.graph();
      const Value scores = matmul(queries, graph.input("k", {2, depth, keys})) * 0.3 + graph.input("bias", {53, keys});
      const Value y = matmul(softmax(scores), graph.input("v", {2, keys, depth + 2}));
      EXPECT_TRUE(runs_in_bf16(y, "bf16 attention", kAttentionTolerance)) << keys << 'x' << depth;
    }
  }
}

TEST_F(CpuBf16, AttentionWithMasksAndHugeValues) {
  constexpr int64_t kLength = 150;
  for (const float low : {-INFINITY, std::numeric_limits<float>::lowest(), -1e4F}) {
    for (const double gain : {1.0, 1e38}) {
      // A band, and a first row that sees no key.
      Tensor mask(DType::float32, {kLength, kLength});
      for (int64_t i = 0; i < mask.size(); ++i)
        mask.values<float>()[i] = i >= kLength && std::abs(i / kLength - i % kLength) < 12 ? 0 : low;
      Graph graph;
      const Value bias = graph.input("mask", mask.shape());
      const Value values = graph.input("v", {2, kLength, 37});
      const Value scores = matmul(graph.input("q", {2, kLength, 8}), graph.input("k", {2, 8, kLength})) + bias;
      EXPECT_TRUE(runs_in_bf16(matmul(softmax(scores), values), "bf16 attention", kAttentionTolerance,
                               {mask, random_tensor(values.shape(), 3, DType::float32, gain)}))
          << low << ' ' << gain;
    }
  }
}

}  // namespace
}  // namespace ingot::test
