#include "cpu/harness.h"

namespace ingot::test {
namespace {

/// Transforms of 8 by 8 tiles lose about one more digit than a plain sum.
constexpr double kWinogradTolerance = 2e-5;

Value with_residual(const Value& y) { return y + y.graph().input("residual", y.shape()); }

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

TEST(CpuDense, ChainsStayInTheCache) {
  Value x = new_input({333, 24});
  x = x * random_constant(x, {24}) + 1.0;
  for (const int64_t width : {32, 16, 8}) x = relu(matmul(x, random_constant(x, {x.shape()[1], width})));
  EXPECT_TRUE(runs_right(sigmoid(matmul(x, random_constant(x, {8, 1}, DType::float32, 0.01))),
                         {"expression + gemm + gemm + gemm + gemm", kSumTolerance}));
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

TEST(CpuConvolution, WindowsStridesAndGroups) {
  const std::vector<ConvCase> cases = {
      {{1, 17, 15, 3}, 20, {7, 7}, {2, 2}, {3, 3, 3, 3}},
      {{2, 9, 8, 1}, 5, {5, 5}},
      {{1, 8, 9, 70}, 66, {3, 3}, {2, 2}, {1, 1, 1, 1}},
      {{2, 7, 7, 19}, 33, {1, 1}, {2, 2}},
      {{1, 5, 6, 4}, 9, {1, 1}, {1, 1}, {1, 0, 0, 2}},
      {{1, 4, 3, 5}, 8, {2, 3}, {1, 2}, {4, 5, 3, 6}},
      {{1, 11, 12, 6}, 17, {3, 2}, {2, 1}, {2, 0, 1, 3}, {2, 3}},
      {{1, 1, 40, 9}, 12, {1, 7}, {1, 3}, {0, 3, 0, 3}},
      {{1, 6, 6, 24}, 18, {3, 3}, {1, 1}, {1, 1, 1, 1}, {1, 1}, 6},
      {{1, 5, 5, 6}, 140, {3, 3}, {2, 2}, {1, 1, 1, 1}, {1, 1}, 2},
      {{1, 6, 5, 5}, 10, {3, 3}, {1, 1}, {1, 1, 1, 1}, {1, 1}, 5},
      {{2, 5, 5, 12}, 21, {1, 1}, {1, 1}, {0, 0, 0, 0}, {1, 1}, 3},
  };
  for (const ConvCase& test : cases) {
    EXPECT_TRUE(runs_right(relu(with_residual(channels_last(test.build()))), {"", kSumTolerance})) << test.text();
    const Value y = test.build();
    EXPECT_TRUE(runs_right(y * sigmoid(y), {"", kSumTolerance})) << test.text();
  }
}

TEST(CpuConvolution, PassesNanThroughItsClamp) {
  Tensor input = random_tensor({1, 3, 3, 4}, 1);
  input.values<float>()[5] = std::numeric_limits<float>::quiet_NaN();
  EXPECT_TRUE(runs_right(clip(ConvCase{input.shape(), 5}.build(), 0, 1), {"gemm", kSumTolerance, {input}}));
}

TEST(CpuConvolution, Depthwise) {
  for (const int64_t size : {2, 3, 5, 7}) {
    for (const int64_t stride : {1, 2, 3}) {
      const int64_t channels = 7 * size + stride;
      const int64_t pad = size / 2;
      const ConvCase test{{stride % 2 + 1, size + 2, 24 * stride + size, channels},
                          channels,
                          {size, size},
                          {stride, stride},
                          {pad, pad, 0, pad},
                          {1, size == 3 ? stride : 1},
                          channels};
      const Value y = channels_last(test.build());
      EXPECT_TRUE(runs_right(stride == 2 ? add_op("HardSigmoid", {y}) * y : clip(with_residual(y), 0, 2),
                             {"depthwise", kSumTolerance}))
          << test.text();
    }
  }
}

TEST(CpuConvolution, NarrowGroups) {
  for (const int64_t size : {2, 4, 8}) {
    for (const int64_t stride : {1, 2}) {
      const ConvCase test{
          {2, 11, 30, 5 * size}, 5 * size, {size == 4 ? 2 : 3, 3}, {stride, stride}, {1, 1, 0, 1}, {1, 1}, 5};
      const Value y = relu(test.build());
      EXPECT_TRUE(runs_right(
          stride == 1 ? channels_last(y) : conv(y, random_tensor({9, 5 * size, 1, 1}, 1)),
          {size < cpu::float_gemm(cpu::supported_isas().back()).lanes ? "narrow groups" : "direct", kSumTolerance}))
          << test.text();
    }
  }
}

TEST(CpuConvolution, DepthwiseFeedsPointwise) {
  const Value y = relu(ConvCase{{2, 25, 19, 20}, 20, {3, 3}, {2, 2}, {1, 1, 1, 1}, {1, 1}, 20}.build());
  EXPECT_TRUE(runs_right(conv(y, random_tensor({70, 20, 1, 1}, 3)), {"depthwise + gemm", kSumTolerance}));
}

TEST(CpuConvolution, DepthwiseFeedsLargeWeightsOnlyWithManyRows) {
  for (const int64_t batch : {1, 4}) {
    const Value y = ConvCase{{batch, 13, 13, 150}, 150, {3, 3}, {1, 1}, {1, 1, 1, 1}, {1, 1}, 150}.build();
    const auto count_steps = [batch](cpu::CpuSegment& segment, const cpu::Target& target) {
      EXPECT_EQ(segment.steps.size(), batch == 1 && target.threads > 1 ? 2 : 1);
    };
    EXPECT_TRUE(runs_right(channels_last(tanh(conv(y, random_tensor({70, 150, 1, 1}, 3, DType::float32, 0.02)))),
                           {"depthwise + gemm", 5 * kSumTolerance, {}, count_steps}));
  }
}

TEST(CpuConvolution, PoolsInItsEpilogue) {
  const ConvCase test{{2, 13, 12, 3}, 21, {2, 2}, {1, 1}, {1, 0, 0, 0}};
  for (const bool ceil_mode : {false, true}) {
    EXPECT_TRUE(runs_right(max_pool(test.build(), {2}, {.ceil_mode = ceil_mode}), {"direct + pool", kSumTolerance}));
    EXPECT_TRUE(runs_right(average_pool(relu(test.build()), {3, 2}, {.ceil_mode = ceil_mode}),
                           {ceil_mode ? "[pool]" : "direct + pool", kSumTolerance}));
  }
}

TEST(CpuConvolution, WritesIntoConcatAndReadsFromSlice) {
  const Value x = ConvCase{{2, 9, 9, 5}, 24}.build();
  const Value part = slice(x, 1, 4, 20);
  const Value joined = concat({conv(part, random_tensor({7, 16, 3, 3}, 1), {}, {.pads = {1}}),
                               conv(part, random_tensor({16, 1, 3, 3}, 2), {}, {.pads = {1}, .groups = 16}),
                               max_pool(part, {3}, {.strides = {1}, .pads = {1}}), tanh(part),
                               conv(x, random_tensor({16, 24, 1, 1}, 3)) + part},
                              1);
  const auto no_copies = [](cpu::CpuSegment& segment, const cpu::Target&) {
    for (const cpu::StepPtr& step : segment.steps) EXPECT_NE(step->kernel, "copy");
  };
  EXPECT_TRUE(runs_right(channels_last(joined), {"depthwise", kWinogradTolerance, {}, no_copies}));
}

TEST(CpuWinograd, EveryTileAndSchedule) {
  for (const int size : {3, 4, 5}) {
    for (int side = size == 3 ? 4 : 6; side <= 8; side += 2) {
      for (const bool cooperative : {false, true}) {
        const Expected expected{
            "winograd", kWinogradTolerance, {}, forced_winograd({side, side + 1 - size, 3, cooperative})};
        const ConvCase padded{{2, 9, 13, 19}, cooperative ? 70 : 9, {size, size}, {1, 1}, {1, 9, 2, 0}};
        EXPECT_TRUE(runs_right(relu(with_residual(channels_last(padded.build()))), expected)) << padded.text();
        const ConvCase dilated{{1, 12, 17, 5}, 18, {size, size}, {1, 1}, {2, 3, 2, 1}, {2, cooperative ? 3 : 1}};
        EXPECT_TRUE(runs_right(leaky_relu(channels_last(dilated.build()), 0.1), expected)) << dilated.text();
      }
    }
  }
}

TEST(CpuWinograd, PoolsItsTiles) {
  const ConvCase test{{1, 23, 21, 32}, 32, {3, 3}, {1, 1}, {1, 1, 1, 1}};
  EXPECT_TRUE(runs_right(max_pool(test.build(), {2}, {.ceil_mode = true}), {",3) + pool", kWinogradTolerance}));
  EXPECT_TRUE(runs_right(average_pool(relu(test.build()), {2}), {",3) + pool", kWinogradTolerance}));
}

TEST(CpuWinograd, LeanPlansKeepTheWeightsSmall) {
  const Value y = ConvCase{{1, 48, 48, 64}, 64, {3, 3}}.build();
  y.graph().output(y);
  ConstantCache cache;
  cpu::Target target = cpu_targets()[0];
  const size_t plain = size_t{64} * 64 * 9 * 4;
  EXPECT_GT(cpu::CpuSegment(y.graph(), target, cache).info.weight_bytes, plain * 3 / 2);
  target.lean = true;
  EXPECT_LT(cpu::CpuSegment(y.graph(), target, cache).info.weight_bytes, plain * 11 / 10);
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

}  // namespace
}  // namespace ingot::test
