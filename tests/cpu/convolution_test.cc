#include "cpu/harness.h"

namespace ingot::test {
namespace {

/// Transforms of 8 by 8 tiles lose about one more digit than a plain sum.
constexpr double kWinogradTolerance = 2e-5;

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

TEST(CpuConvolution, LeavesOutThePaddingOfSmallPictures) {
  for (const ConvCase& test : kPaddedPictures) {
    EXPECT_TRUE(runs_right(relu(with_residual(channels_last(test.build()))), {"direct", kSumTolerance})) << test.text();
    EXPECT_TRUE(runs_right(leaky_relu(channels_last(test.build()), 0.1), {"direct", kSumTolerance})) << test.text();
  }
}

TEST(CpuConvolution, OfOneOutputRunsAlongTheDepth) {
  for (const ConvCase& test : std::vector<ConvCase>{{{2, 9, 7, 37}, 1, {3, 3}, {1, 1}, {1, 1, 1, 1}},
                                                    {{1, 1, 50, 70}, 1, {1, 7}, {1, 2}, {0, 3, 0, 3}},
                                                    {{1, 5, 7, 64}, 1, {1, 1}}}) {
    EXPECT_TRUE(runs_right(relu(with_residual(channels_last(test.build()))), {"thin", kSumTolerance})) << test.text();
    for (const int64_t outputs : {2, 3, 4}) {
      ConvCase wider = test;
      wider.outputs = outputs;
      EXPECT_TRUE(runs_right(tanh(wider.build()), {"", kWinogradTolerance})) << wider.text();
    }
  }
}

/// Random values, but for one.
Tensor with_outlier(const Shape& shape, int64_t index, float value) {
  Tensor input = random_tensor(shape, 1);
  input.values<float>()[index] = value;
  return input;
}

TEST(CpuConvolution, TakesChannelsLastFromTheGraph) {
  for (const Shape& filters : {Shape{5, 8, 1, 1}, Shape{5, 8, 3, 2}, Shape{8, 1, 3, 3}, Shape{5, 8, 3}}) {
    const Value x = new_input(filters.size() == 4 ? Shape{2, 6, 7, 8} : Shape{2, 6, 8});
    const Attributes attributes = {{"channels_last", 1}, {"auto_pad", "same_upper"}, {"groups", 8 / filters[1]}};
    const Value y = add_op(Op::Conv, {x, random_constant(x, filters), random_constant(x, {filters[0]})}, attributes);
    EXPECT_TRUE(runs_right(y, {"", kSumTolerance})) << to_string(filters);
  }
}

TEST(CpuConvolution, KeepsAnInfinityInItsGroup) {
  for (const Ints& kernel : {Ints{1, 1}, Ints{2, 3}}) {
    for (const int64_t pad : {0, 1}) {
      const ConvCase test{{1, 5, 6, 12}, 8, kernel, {1, 1}, {pad, pad, 0, 0}, {1, 1}, 4};
      const Value y = relu(channels_last(test.build()));
      EXPECT_TRUE(
          runs_right(pad ? with_residual(y) : y, {"", kSumTolerance, {with_outlier(test.input, 100, INFINITY)}}))
          << test.text();
    }
  }
}

TEST(CpuConvolution, TransposedKeepsAnInfinityInItsWindow) {
  for (const ConvOptions& options : {ConvOptions{{2}, {1}}, {{1}, {0}, {2}}, {{4, 3}, {0}, {1, 2}, 2}}) {
    const Value x = new_input({1, 4, 5, 6});
    EXPECT_TRUE(runs_right(conv_transpose(x, random_tensor({4, 3, 3, 3}, 2), {}, options),
                           {"", kSumTolerance, {with_outlier(x.shape(), 44, INFINITY)}}));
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
      EXPECT_TRUE(runs_right(stride == 2 ? add_op(Op::HardSigmoid, {y}) * y : clip(with_residual(y), 0, 2),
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

TEST(CpuConvolution, DepthwiseInRunsOfEachLength) {
  for (const int64_t side : {3, 5, 7}) {
    for (const int64_t width : {5, 8, 10, 14, 19, 40, 47}) {
      const int64_t pad = side / 2;
      const ConvCase test{{2, 4, width, 21}, 21, {side, side}, {1, 1}, {pad, pad, pad, pad}, {1, 1}, 21};
      EXPECT_TRUE(runs_right(tanh(channels_last(test.build())), {"depthwise", kSumTolerance})) << test.text();
    }
  }
}

TEST(CpuConvolution, DepthwiseInBands) {
  const ConvCase lines{{1, 4, 103, 33}, 33, {3, 2}, {1, 1}, {1, 0, 1, 0}, {1, 1}, 33};
  EXPECT_TRUE(runs_right(channels_last(lines.build()), {"depthwise", kSumTolerance}));
  const Value volume = transpose(new_input({2, 3, 23, 13, 19}), {0, 4, 1, 2, 3});
  const Value y =
      conv(volume, random_tensor({19, 1, 3, 3, 3}, 1), {}, {.strides = {1, 2, 2}, .pads = {1}, .groups = 19});
  EXPECT_TRUE(runs_right(transpose(y, {0, 2, 3, 4, 1}), {"depthwise", kSumTolerance}));
}

TEST(CpuConvolution, DepthwiseFeedsPointwise) {
  const Value y = relu(ConvCase{{2, 25, 19, 20}, 20, {3, 3}, {2, 2}, {1, 1, 1, 1}, {1, 1}, 20}.build());
  EXPECT_TRUE(runs_right(conv(y, random_tensor({70, 20, 1, 1}, 3)), {"depthwise + gemm", kSumTolerance}));
}

TEST(CpuConvolution, DepthwiseHasItsLinesMadeAsItNeedsThem) {
  for (ConvOptions options : {ConvOptions{.pads = {1}},
                              {.strides = {2}, .pads = {0, 0, 1, 1}},
                              {.strides = {4, 1}},
                              {.pads = {2, 0, 3, 1}, .dilations = {2, 1}}}) {
    options.groups = 19;
    const Value x = channels_first(new_input({3, 37, 25, 6}));
    const Value wide = tanh(conv(x, random_tensor({19, 6, 1, 1}, 1)));
    const Value y = conv(wide, random_tensor({19, 1, 3, 3}, 2), {}, options);
    EXPECT_TRUE(runs_right(with_residual(channels_last(y)), {"gemm + depthwise", kSumTolerance}));
  }
}

TEST(CpuConvolution, MakesLinesThroughSeveralDepthwiseLayers) {
  const auto block = [](const Value& x, int64_t outputs) {
    const int64_t channels = x.shape()[1];
    const Value y = conv(x, random_tensor({channels, 1, 3, 3}, 1), {}, {.pads = {1}, .groups = channels});
    return conv(relu(y), random_tensor({outputs, channels, 1, 1}, 2));
  };
  const Value stem = ConvCase{{2, 170, 53, 3}, 11, {3, 3}, {2, 2}, {1, 1, 1, 1}}.build();
  EXPECT_TRUE(runs_right(channels_last(block(block(stem, 13), 5)),
                         {"direct + depthwise + gemm + depthwise + gemm", kSumTolerance}));
}

TEST(CpuConvolution, KeepsTheResidualWhoseLinesABlockStillNeeds) {
  const Value x = tanh(channels_first(new_input({1, 90, 31, 5})));
  const Value wide = relu(conv(x, random_tensor({20, 5, 1, 1}, 1)));
  const Value y = conv(wide, random_tensor({20, 1, 3, 3}, 2), {}, {.pads = {1}, .groups = 20});
  EXPECT_TRUE(runs_right(max_pool(conv(y, random_tensor({5, 20, 1, 1}, 3)) + x, {3}),
                         {"gemm + depthwise + gemm", kSumTolerance}));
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

TEST(CpuConvolution, TurnsALargeResultIntoPlanes) {
  const ConvCase strided{{2, 131, 205, 3}, 21, {3, 3}, {2, 1}, {1, 1, 1, 1}};
  EXPECT_TRUE(runs_right(strided.build(), {"direct + planes", kSumTolerance}));
  const Value signal = conv(new_input({2, 1, 9001}), random_tensor({70, 1, 10}, 3), {}, {.strides = {3}});
  EXPECT_TRUE(runs_right(signal, {"turned direct + planes", kSumTolerance}));
  const ConvCase shallow{{2, 61, 75, 2}, 67, {3, 2}, {1, 1}, {1, 1, 2, 0}, {2, 1}};
  EXPECT_TRUE(runs_right(relu(shallow.build()), {"turned direct + planes", kSumTolerance}));
  const ConvCase head{{1, 70, 99, 5}, 43};
  const Value summed = tanh(with_residual(channels_last(head.build())) * 0.1);
  EXPECT_TRUE(runs_right(transpose(summed, {0, 3, 1, 2}), {"gemm + planes", kSumTolerance}));
  const Value after_expression =
      conv(transpose(tanh(new_input(head.input)), {0, 3, 1, 2}), random_tensor({43, 5, 1, 1}, 4));
  EXPECT_TRUE(runs_right(after_expression, {"expression + gemm + planes", kSumTolerance}));
  const Value chained = conv(relu(head.build()), random_tensor({50, 43, 1, 1}, 3));
  EXPECT_TRUE(runs_right(chained, {"gemm + gemm + planes", kSumTolerance}));
  EXPECT_TRUE(runs_right(transpose(channels_last(head.build()), {0, 3, 2, 1}), {"copy", kSumTolerance}));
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

// The clip keeps the outputs that do hold the pixel from widening the tolerance.
Expected in_lines(cpu::LinePlan plan, std::vector<Tensor> inputs = {}) {
  return {"in lines", kWinogradTolerance, std::move(inputs),
          [plan](cpu::CpuSegment& segment, const cpu::Target& target) {
            ConstantCache cache;
            segment.steps[0] = cpu::make_line_winograd_step(
                {segment.schedule, segment.memory, target, cache, segment.weights}, segment.schedule.layers[0], plan);
            segment.measure_scratch();
          }};
}

TEST(CpuWinograd, TakesLongFiltersAlongEitherAxis) {
  int64_t index = 0;
  for (const int64_t taps : {3, 4, 5, 6, 7, 9, 11, 31}) {
    for (const int64_t dilation : {1, 3}) {
      const int64_t reach = (taps - 1) * dilation;
      const ConvCase across{{2, 2, 23 + taps, 19}, 21, {1, taps}, {1, 1}, {0, reach, 0, 1}, {1, dilation}};
      const ConvCase down{{2, 8, 5, 5}, 70, {taps, 1}, {1, 1}, {reach / 2, 0, reach, 0}, {dilation, 1}};
      for (const ConvCase& test : {across, down}) {
        const Expected expected = in_lines({++index % 5 + 1, index % 3 + 1});
        EXPECT_TRUE(runs_right(relu(with_residual(channels_last(test.build()))), expected)) << test.text();
        EXPECT_TRUE(runs_right(with_residual(leaky_relu(channels_last(test.build()), 0.1)), expected)) << test.text();
      }
    }
  }
  const Value signal = new_input({1, 64, 900});
  EXPECT_TRUE(runs_right(conv(signal, random_constant(signal, {64, 64, 7})), {"in lines", kWinogradTolerance}));
}

TEST(CpuWinograd, KeepsAnOutlierInItsWindowsAlongALine) {
  for (const int64_t taps : {3, 5, 7, 11}) {
    int64_t index = 0;
    for (const float value : {-1e5F, 3e30F, INFINITY, NAN}) {
      const ConvCase test{{1, 1, 90, 19}, 21, {1, taps}, {1, 1}, {0, 2, 0, 1}, {1, ++index == 3 ? 2 : 1}};
      for (int64_t pixel = 40; pixel < 46; ++pixel) {
        const Value y = clip(with_residual(channels_last(test.build())), -8, 8);
        EXPECT_TRUE(runs_right(index % 2 == 0 ? y : leaky_relu(y, 0.1),
                               in_lines({2, 2}, {with_outlier(test.input, pixel * 19 + 17, value)})))
            << test.text() << ", pixel " << pixel << ", " << value;
      }
    }
  }
}

TEST(CpuWinograd, KeepsAnOutlierInItsWindows) {
  for (const auto& [size, side] : {std::pair(3, 4), {3, 6}, {3, 8}, {4, 8}, {5, 6}, {5, 8}}) {
    int64_t index = 0;
    for (const float value : {-1e5F, 3e30F, INFINITY, NAN}) {
      const bool cooperative = ++index % 2 == 0;
      const ConvCase test{{1, 11, 14, 19}, 21, {size, size}, {1, 1}, {1, 2, 1, 0}, {1, index == 3 ? 2 : 1}};
      const Value y = clip(with_residual(channels_last(test.build())), -8, 8);
      EXPECT_TRUE(
          runs_right(cooperative ? y : leaky_relu(y, 0.1), {"winograd",
                                                            2 * kWinogradTolerance,
                                                            {with_outlier(test.input, index * 601, value)},
                                                            forced_winograd({side, side + 1 - size, 2, cooperative})}))
          << test.text() << ", side " << side << ", " << value;
    }
  }
  const ConvCase pooled{{1, 23, 21, 32}, 32, {3, 3}, {1, 1}, {1, 1, 1, 1}};
  EXPECT_TRUE(runs_right(max_pool(clip(pooled.build(), -8, 8), {2}),
                         {",3) + pool", 2 * kWinogradTolerance, {with_outlier(pooled.input, 5000, 1e9)}}));
}

TEST(CpuWinograd, TakesGroupsAndKeepsAnOutlierInItsOwn) {
  int64_t index = 0;
  for (const auto& [inputs, outputs] : {std::pair(16, 16), {5, 19}, {24, 70}}) {
    for (const float value : {0.5F, -1e5F, INFINITY}) {
      const int side = 4 + 2 * static_cast<int>(++index / 2 % 3);
      const ConvCase test{{2, 11, 14, 3 * inputs}, 3 * outputs, {3, 3}, {1, 1}, {1, 2, 1, 0}, {1, index % 2 + 1}, 3};
      EXPECT_TRUE(runs_right(clip(with_residual(channels_last(test.build())), -8, 8),
                             {"winograd",
                              2 * kWinogradTolerance,
                              {with_outlier(test.input, index * 401, value)},
                              forced_winograd({side, side - 2, 2, index % 3 == 0})}))
          << test.text() << ", " << value;
    }
  }
  EXPECT_TRUE(runs_right(ConvCase{{1, 26, 26, 96}, 96, {3, 3}, {1, 1}, {0, 0, 0, 0}, {1, 1}, 3}.build(),
                         {"winograd", kWinogradTolerance}));
}

/// On an input whose channels are last.
Value volume_conv(const Shape& input, int64_t outputs, const ConvOptions& options) {
  const Value x = transpose(new_input(input), {0, 4, 1, 2, 3});
  return transpose(conv(x, random_tensor({outputs, input.back(), 3, 3, 3}, 2), {}, options), {0, 2, 3, 4, 1});
}

TEST(CpuConvolution, ReadsVolumesInPlace) {
  const auto is_one_layer = [](cpu::CpuSegment& segment, const cpu::Target&) { EXPECT_EQ(segment.steps.size(), 1); };
  for (const ConvOptions& options : {ConvOptions{.strides = {2}, .pads = {1}},
                                     {.strides = {1, 2, 1}, .pads = {2, 0, 1, 1, 3, 0}, .dilations = {2, 1, 2}}}) {
    for (const int64_t channels : {16, 48})
      EXPECT_TRUE(runs_right(relu(volume_conv({2, 6, 7, 9, channels}, 130, options)),
                             {"direct", kSumTolerance, {}, is_one_layer}));
  }
}

TEST(CpuConvolution, TakesADepthwiseWindowThroughItsSlicesInOnePass) {
  const auto is_one_layer = [](cpu::CpuSegment& segment, const cpu::Target&) { EXPECT_EQ(segment.steps.size(), 1); };
  for (ConvOptions options : {ConvOptions{.pads = {1}},
                              {.strides = {1, 2, 2}, .pads = {1}},
                              {.strides = {2}, .pads = {0, 1, 1, 2, 1, 0}},
                              {.pads = {2, 0, 1, 1, 3, 0}, .dilations = {2, 1, 2}}}) {
    for (const Shape& filters : {Shape{19, 1, 3, 3, 3}, Shape{38, 1, 2, 1, 5}}) {
      const int64_t channels = options.groups = filters[0];
      const Value x = transpose(new_input({2, 6, 5, 33, channels}), {0, 4, 1, 2, 3});
      const Value y = conv(x, random_tensor(filters, 2), random_tensor({channels}, 3), options);
      EXPECT_TRUE(runs_right(tanh(transpose(y, {0, 2, 3, 4, 1})), {"depthwise", kSumTolerance, {}, is_one_layer}));
    }
  }
}

TEST(CpuConvolution, AddsDepthwiseLayersOfDifferentVolumesApart) {
  const Value x = transpose(new_input({1, 4, 5, 6, 8}), {0, 4, 1, 2, 3});
  const auto of_slices = [](const Value& volume, unsigned seed) {
    return conv(volume, random_tensor({8, 1, 1, 3, 3}, seed), {}, {.groups = 8});
  };
  const Value shifted = pad(relu(x), {0, 0, 1, 0, 0}, {0, 0, -1, 0, 0});
  EXPECT_TRUE(runs_right(of_slices(x, 1) + of_slices(shifted, 2), {"depthwise", kSumTolerance}));
}

TEST(CpuWinograd, SharesAVolumesSlicesBetweenWindows) {
  const Shape input = {2, 7, 9, 10, 32};
  int64_t index = 0;
  for (const ConvOptions& options : {ConvOptions{.pads = {1}},
                                     {.pads = {0, 1, 1, 2, 1, 0}},
                                     {.strides = {2, 1, 1}, .pads = {1}},
                                     {.pads = {2}, .dilations = {2}}}) {
    for (const float value : {0.5F, -1e5F, NAN}) {
      const int side = 4 + 2 * static_cast<int>(++index / 2 % 3);
      EXPECT_TRUE(runs_right(clip(volume_conv(input, 70, options), -40, 40),
                             {"winograd",
                              2 * kWinogradTolerance,
                              {with_outlier(input, index * 3001, value)},
                              forced_winograd({side, side - 2, index % 5 + 1, index % 2 == 0})}))
          << index;
    }
  }
}

TEST(CpuWinograd, SeesAnOutlierBesideAChannelOfLargerUnits) {
  const Value x = new_input({1, 12, 12, 4});
  Tensor weights = random_tensor({8, 4, 3, 3}, 2);
  Tensor input = with_outlier(x.shape(), 4 * 53 + 1, -1e5);
  for (int64_t i = 0; i < weights.size(); ++i) weights.values<float>()[i] *= i / 9 % 4 == 0 ? 1e-5F : 1;
  for (int64_t i = 0; i < input.size(); i += 4) input.values<float>()[i] *= 1e5F;
  EXPECT_TRUE(runs_right(channels_last(clip(conv(channels_first(x), weights), -4, 4)),
                         {"winograd", kWinogradTolerance, {input}, forced_winograd({6, 4, 1, false})}));
}

TEST(CpuWinograd, LeavesWholeNumbersBeforeAThresholdToPlainSums) {
  const auto whole = [](const Shape& shape) {
    return evaluate(Op::Round, {random_tensor(shape, 1, DType::float32, 9)})[0];
  };
  const Value x = new_input({1, 32, 23, 21});
  EXPECT_TRUE(runs_right(add_op(Op::Floor, {conv(x, whole({32, 32, 3, 3}))}), {"direct", 0, {whole(x.shape())}}));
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

TEST(CpuConvolution, DepthwiseWithAMultiplier) {
  for (const int64_t channels : {2, 7, 19}) {
    for (const auto& [size, stride, multiplier] : {std::tuple(3, 1, 2), {7, 2, 2}, {3, 1, 4}, {4, 3, 4}}) {
      const ConvCase test{
          {2, 9, 23, channels}, channels * multiplier, {size, size}, {stride, stride}, {1, 2, 1, 0}, {1, 1}, channels};
      EXPECT_TRUE(runs_right(relu(with_residual(channels_last(test.build()))), {"depthwise", kSumTolerance}))
          << test.text();
    }
  }
}

}  // namespace
}  // namespace ingot::test
