// The arithmetic that keeps INT8 near FP32, and the check that a build makes of itself.
#include <algorithm>
#include <cmath>

#include "graph/graph.h"
#include "passes/quantized.h"
#include "quant/error_sum.h"
#include "quant/judge.h"
#include "quant/networks.h"
#include "quant/sample.h"

namespace ingot::test {
namespace {

const QuantizeOptions kUnbounded = {.max_error = INFINITY};

double error_in_int8(const Graph& graph, const Graph& quantized) {
  return held_out_error(graph, Engine(quantized, {.precision = Precision::int8}));
}

Quantized steps_of(const Graph& graph, const std::string& tensor) {
  return as_quantized(graph.value(tensor + "/8bit").producer()).value_or(Quantized());
}

/// What `action` logs, other than for debugging.
template <class Action>
std::string messages_of(Action action) {
  std::string text;
  set_log_handler([&](LogLevel level, std::string_view message) {
    if (level != LogLevel::debug) text.append(message) += '\n';
  });
  action();
  set_log_handler({});
  return text;
}

TEST(Steps, ALopsidedTensorGetsAZeroPoint) {
  Graph graph;
  const Value x = named_conv(graph.input("x", {kFree, 8, 10, 10}), "first", 16).rename("even") * 4;
  graph.output("y", named_conv((x * sigmoid(x)).rename("lopsided"), "second", 8, 1));
  const Graph quantized = quantize(graph, calibrated(graph));
  const Quantized steps = steps_of(quantized, "lopsided");
  EXPECT_EQ(steps.integers.dtype(), DType::uint8);
  EXPECT_NEAR(steps.scales[0] * steps.zero_points[0], 0.2785, steps.scales[0]) << "the least that x * sigmoid(x) is";
  EXPECT_EQ(steps_of(quantized, "x").zero_points[0], 0);
  EXPECT_LT(error_in_int8(graph, quantized), 0.02);
}

/// Channels from 1 to 1/64 times as large, which a depthwise layer evens out, and then a gate for each.
Graph uneven_network(bool channels_last) {
  std::vector<float> sizes(16);
  for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = std::exp2(-0.4F * static_cast<float>(i));
  Tensor weights = random_tensor({16, 1, 5, 5}, 3);
  for (int64_t i = 0; i < weights.size(); ++i) weights.values<float>()[i] /= sizes[i / 25];
  Graph graph;
  Value x = named_conv(graph.input("x", {kFree, 8, 16, 16}), "expand", 16, 1) * Tensor::of({16, 1, 1}, sizes);
  x = channels_last ? transpose(leaky_relu(transpose(x, {0, 2, 3, 1}), 0.5), {0, 3, 1, 2}) : leaky_relu(x, 0.5);
  graph.begin_layer("depthwise");
  x = relu(conv(x.rename("uneven"), weights, {}, {.pads = {2}, .groups = 16}) * Tensor::of({16, 1, 1}, sizes));
  const Value gate = sigmoid(named_conv(global_average_pool(x.rename("gated")), "gate", 16, 1));
  graph.output("y", named_conv(x * (gate / Tensor::of({16, 1, 1}, sizes)), "project", 8, 1));
  return graph;
}

TEST(Steps, DepthwiseLayersAndGatesReadAScaleForEachChannel) {
  for (const bool channels_last : {false, true}) {
    const Graph graph = uneven_network(channels_last);
    const Graph quantized = quantize(graph, calibrated(graph), kUnbounded);
    EXPECT_EQ(steps_of(quantized, "uneven").scales.size(), 16U);
    EXPECT_EQ(steps_of(quantized, "gated").scales.size(), 16U);
    EXPECT_LT(error_in_int8(graph, quantized), 0.04);
    const TensorMap inputs = random_inputs(graph, 2);
    EXPECT_LT(error_of(Context(Engine(quantized), quant_device()).run(inputs).at("y"),
                       reference_outputs(quantized, inputs).at("y")),
              0.005);
  }
}

TEST(Check, MovesOutlyingChannelsIntoTheWeights) {
  const Graph graph = planted_network(100, 2);
  const Calibration calibration = calibrated(graph);
  Graph quantized;
  EXPECT_TRUE(messages_of([&] { quantized = quantize(graph, calibration); }).starts_with("4 of 4 layers are INT8"));
  EXPECT_GT(error_in_int8(graph, quantize(graph, calibration, kUnbounded)), 0.1);
  EXPECT_LT(error_in_int8(graph, quantized), 0.04);
}

/// Its second layer takes the difference of two channels that are nearly equal, which no scale can hold.
Graph cancelling_network() {
  Graph graph;
  const Value x = named_conv(graph.input("x", {kFree, 4, 8, 8}), "first", 2);
  graph.begin_layer("mix");
  const Value pair = conv(relu(x), Tensor::of<float>({2, 2, 1, 1}, {100, 0.5F, 100, -0.5F}));
  graph.begin_layer("difference");
  graph.output("y", named_conv(relu(conv(relu(pair + 1), Tensor::of<float>({1, 2, 1, 1}, {1, -1}))), "last", 4));
  return graph;
}

TEST(Check, KeepsInFloatWhatRuinsTheResultAndACacheRepeatsThat) {
  const Graph graph = cancelling_network();
  const Calibration calibration = calibrated(graph);
  EXPECT_GT(error_in_int8(graph, quantize(graph, calibration, kUnbounded)), 0.15);
  const Graph quantized = quantize(graph, calibration);
  EXPECT_LT(error_in_int8(graph, quantized), 0.1);

  const Calibration cached = Calibration::deserialize(calibration.serialize());
  Graph again;
  EXPECT_NE(messages_of([&] { again = quantize(graph, cached); }).find("as checked when"), std::string::npos);
  EXPECT_EQ(Engine(again).serialize(), Engine(quantized).serialize());
  EXPECT_NE(messages_of([&] { again = quantize(graph, cached, {CalibrationMethod::min_max}); }).find("not checked"),
            std::string::npos);
  EXPECT_LT(error_in_int8(graph, again), 0.1);
}

TEST(Check, MeetsATighterBound) {
  const Graph graph = residual_network();
  const Calibration calibration = calibrated(graph);
  const double bound = error_in_int8(graph, quantize(graph, calibration)) / 2;
  EXPECT_LT(error_in_int8(graph, quantize(graph, calibration, {.max_error = bound})), 1.3 * bound);
  EXPECT_FALSE(is_quantized(quantize(graph, calibration, {.max_error = 1e-6})));
  EXPECT_TRUE(fails_with([&] { quantize(graph, calibration, {.max_error = 0}); }, "above 0"));
}

TEST(Check, SaysThatRangesAloneAreNotChecked) {
  const Graph graph = residual_network();
  const std::string text = calibrated(graph).to_tensorrt();
  const Calibration imported = Calibration::deserialize(std::as_bytes(std::span(text)));
  EXPECT_NE(messages_of([&] { quantize(graph, imported); }).find("not checked against FP32"), std::string::npos);
}

TEST(Check, JudgesASelectionByItsScoresAndLeavesWhatFollowsInFloat) {
  Graph graph;
  const Value scores = flatten(named_conv(graph.input("x", {4, 4, 6, 6}), "scores", 2).rename("map"));
  const Value best = graph.add("TopK", {scores, graph.constant(Tensor::scalar<int64_t>(8))}, {}).at(1);
  graph.begin_layer("later");
  graph.output("y", linear(cast(best, DType::float32), random_tensor({3, 8}, 1)));
  const std::string message = messages_of([&] { quantize(graph, calibrated(graph)); });
  EXPECT_TRUE(message.starts_with("1 of 2 layers are INT8")) << message;
  EXPECT_NE(message.find("'map'"), std::string::npos) << message;
}

TEST(Cache, StandsOnlyForItsOwnDataAndOptions) {
  const Graph graph = residual_network();
  const Calibration cached = Calibration::deserialize(calibrated(graph).serialize());
  EXPECT_TRUE(cached.stands_for(graph, random_batches(graph)));
  EXPECT_FALSE(cached.stands_for(graph, random_batches(graph, 3)));
  EXPECT_FALSE(cached.stands_for(graph, random_batches(graph), {.max_error = 0.01}));
  EXPECT_FALSE(cached.stands_for(graph, random_batches(graph), {.float_layers = {"stem"}}));
}

/// The finding that is furthest past its bound, for a network that gives `got` where FP32 gives `want`.
Finding worst_finding(const Tensor& got, const Tensor& want) {
  Graph graph;
  graph.output("y", graph.input("x", got.shape()) * 1);
  Context context{Engine(graph)};
  const std::vector<TensorMap> batches = {{{"x", got}}};
  return std::ranges::max(Judge({{{"y", want}}}, {}).assess(context, batches), {}, &Finding::excess);
}

TEST(Judge, SeesLostScoresAmongLargeCoordinates) {
  Tensor want = random_tensor({1, 200, 6}, 1, DType::float32, 400);
  for (int64_t row = 0; row < 200; ++row) std::fill_n(&want.values<float>()[6 * row + 4], 2, row < 5 ? 0.9F : 0.01F);
  Tensor got = want.clone();
  got.values<float>()[4] = 0.1F;
  ASSERT_LT(error_of(got, want), 1e-3);
  for (const Ints& order : {Ints{0, 1, 2}, Ints{0, 2, 1}}) {
    const auto turned = [&](const Tensor& x) { return evaluate(Op::Transpose, {x}, {{"permutation", order}})[0]; };
    const Finding finding = worst_finding(turned(got), turned(want));
    EXPECT_EQ(finding.measure, "change of confident scores");
    EXPECT_NEAR(finding.error, 0.8 / 4.5, 1e-6);
  }
}

TEST(Judge, TellsScoresThatAllFallFromNoiseOfTheSameSize) {
  Tensor want = random_tensor({1, 2000, 6}, 1, DType::float32, 400);
  for (int64_t row = 0; row < 2000; ++row) std::fill_n(&want.values<float>()[6 * row + 4], 2, row < 200 ? 0.8F : 0.01F);
  Tensor lower = want.clone();
  Tensor noisy = want.clone();
  for (int64_t row = 0; row < 200; ++row) {
    for (const int64_t at : {6 * row + 4, 6 * row + 5}) {
      lower.values<float>()[at] -= 0.02F;
      noisy.values<float>()[at] += row % 2 == 0 ? 0.02F : -0.02F;
    }
  }
  const Finding finding = worst_finding(lower, want);
  EXPECT_EQ(finding.measure, "drift of confident scores");
  EXPECT_NEAR(finding.error, 0.02 / 0.8 * (1 - 2 / std::sqrt(400)), 1e-6);
  EXPECT_GT(finding.excess(), 1);
  EXPECT_LT(worst_finding(noisy, want).excess(), 1);
}

TEST(Judge, SeesChangedClassesUnderALargeOffset) {
  Tensor want = Tensor::of({10, 20}, std::vector<float>(200, -100));
  for (int64_t row = 0; row < 10; ++row) want.values<float>()[21 * row] = -95;
  Tensor got = want.clone();
  got.values<float>()[1] = -90;
  ASSERT_LT(error_of(got, want), 0.01);
  const Finding finding = worst_finding(got, want);
  EXPECT_EQ(finding.measure, "change of class");
  EXPECT_NEAR(finding.error, std::tanh(1.25) / 10, 1e-6);
  EXPECT_EQ(worst_finding(random_tensor({10, 20}, 1), random_tensor({10, 20}, 2)).measure, "relative error");
}

TEST(BatchSampler, KeepsABoundedDrawFromTheWholeStream) {
  BatchSampler sampler;
  for (int i = 0; i < 5000; ++i) sampler.add({{"x", Tensor::scalar<int32_t>(i)}});
  const std::vector<TensorMap> kept = sampler.batches();
  EXPECT_EQ(kept.size(), 256U);
  const auto is_late = [](const TensorMap& batch) { return batch.at("x").values<int32_t>()[0] >= 2500; };
  EXPECT_NEAR(std::ranges::count_if(kept, is_late), 128, 30);
}

}  // namespace
}  // namespace ingot::test
