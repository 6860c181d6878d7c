#include <cmath>

#include "base/shape.h"
#include "passes/passes.h"
#include "passes/quantized.h"
#include "plan/lower.h"
#include "quant/networks.h"

namespace ingot::test {
namespace {

Engine int8_engine(const Graph& graph, const QuantizeOptions& options = {}) {
  return Engine(quantize(graph, calibrated(graph), options), {.precision = Precision::int8});
}

/// The names of the layers that have an `op`, once integer layers are fused.
std::vector<std::string> layers_with(const Engine& engine, const std::string& op) {
  std::vector<std::string> names;
  for (const Node& node : fuse_integer(engine.graph()).nodes()) {
    if (node.op() == op) names.push_back(node.name());
  }
  return names;
}

using Names = std::vector<std::string>;

TEST(Quantize, StaysCloseWithEveryMethod) {
  const Graph graph = residual_network();
  for (const CalibrationMethod method : {CalibrationMethod::mse, CalibrationMethod::entropy,
                                         CalibrationMethod::percentile, CalibrationMethod::min_max}) {
    const double error = held_out_error(graph, int8_engine(graph, {.method = method}));
    EXPECT_GT(error, 1e-4);
    EXPECT_LT(error, 0.02) << static_cast<int>(method);
  }
}

TEST(Quantize, KeepsTensorsIn8BitsFromLayerToLayer) {
  const Engine engine = int8_engine(residual_network(1));
  EXPECT_EQ(layers_with(engine, "Conv"), Names{});
  EXPECT_EQ(layers_with(engine, "MatMulInteger"), Names{"classifier"});
  ConstantCache cache;
  const Schedule plan = lower(fuse_integer(engine.graph()),
                              {[](const Schedule& alone) { return !alone.layers[0].is<work::Concat>(); }}, cache);
  Names layers;
  for (const Layer& layer : plan.layers) {
    if (layer.is<work::Reshape>() || layer.is<work::Transpose>()) continue;
    layers.push_back(layer.name + ' ' + std::string(to_string(plan.slot(layer.outputs[0]).dtype)));
  }
  EXPECT_EQ(layers, (Names{"stem int8", "stem uint8", "stem uint8", "a1 uint8", "a2 int8", "projection uint8",
                           "depthwise uint8", "b2 uint8", "left uint8", "right uint8", "right uint8", "head float32",
                           "classifier uint8", "classifier float32"}));
}

TEST(Quantize, SharesScalesAcrossCopies) {
  const Graph graph = fuse_integer(int8_engine(residual_network()).graph());
  for (const Node& node : graph.nodes()) {
    if (node.op() != "Pool" && node.op() != "Concat") continue;
    EXPECT_EQ(node.output().dtype(), DType::uint8);
    for (const Value& input : node.inputs()) EXPECT_EQ(input.producer().input(0).producer().op(), "Relu");
  }
}

TEST(Quantize, APartWithOtherReadersTakesAConcatsStepsOnlyIfTheyAreNearItsOwn) {
  const auto requantizations = [](float factor) {
    Graph graph;
    const Value part = relu(named_conv(graph.input("x", {kFree, 8, 10, 10}), "part", 16));
    const Value next = relu(named_conv(part, "next", 16) * factor);
    graph.output("y", named_conv(concat({part, next}, 1), "last", 8));
    const Engine engine = int8_engine(graph);
    EXPECT_LT(held_out_error(graph, engine), 0.02);
    return std::ranges::count_if(fuse_integer(engine.graph()).nodes(), [](const Node& node) {
      return node.op() == "Quantize" && node.input(0).producer() && node.input(0).producer().op() == "Dequantize";
    });
  };
  EXPECT_EQ(requantizations(1), 0);
  EXPECT_EQ(requantizations(5), 1);
}

TEST(Quantize, ScalesWeightsPerChannel) {
  Graph graph;
  const Tensor weights = Tensor::of<float>({3, 2, 1, 1}, {254, -2, 0.01F, -0.04F, 0, 0});
  graph.output("y", conv(graph.input("x", {1, 2, 4, 4}), weights));
  const Node layer = quantize(graph, calibrated(graph), {.correct_bias = false}).outputs()[0].producer();
  const Quantized stored = as_quantized(layer.input(1).producer()).value_or(Quantized());
  EXPECT_EQ(to_ints(stored.integers.constant()), (Ints{127, -1, 32, -127, 0, 0}));
  EXPECT_EQ(stored.scales, (CountedVector<float>{2, 0.04F / 127, 1}));
}

TEST(Quantize, BalancesTheRoundingOfAKernel) {
  Graph graph;
  graph.output("y", conv(graph.input("x", {1, 1, 4, 4}), Tensor::of<float>({1, 1, 2, 2}, {127, 0.3F, 5.4F, -1.8F})));
  const Node layer = quantize(graph, calibrated(graph)).outputs()[0].producer();
  EXPECT_EQ(to_ints(layer.input(1).producer().input(0).constant()), (Ints{127, 0, 6, -2}));
}

TEST(Quantize, SeesThroughTheTransposesOfChannelsLastModels) {
  const auto layer = [](const Value& x, const std::string& name, int64_t channels) {
    return transpose(named_conv(transpose(x, {0, 3, 1, 2}), name, channels), {0, 2, 3, 1});
  };
  Graph graph;
  const Value x = relu(layer(graph.input("x", {1, 6, 6, 3}), "a", 4));
  const Value wider = layer(x, "b", 8);
  graph.output("y", layer(relu(wider + pad(x, {0}, {4})), "c", 2));
  EXPECT_EQ(layers_with(int8_engine(graph), "Quantize"), (Names{"transpose_0", "a", "b"}));
}

TEST(Quantize, CorrectsBiases) {
  // Every small weight rounds the same way, and the inputs are far from 0 on average.
  std::vector<float> weights(128, 0.4F);
  weights[0] = weights[127] = 127;
  for (const bool dense : {false, true}) {
    Graph graph;
    const Value x = graph.input("x", dense ? Shape{kFree, 50, 64} : Shape{kFree, 128, 7, 7}) + 5;
    graph.output("y", dense ? linear(x, Tensor::of({2, 64}, weights))
                            : conv(x, Tensor::of({2, 64, 1, 1}, weights), {}, {.groups = 2}));
    EXPECT_GT(held_out_error(graph, int8_engine(graph, {.correct_bias = false, .max_error = INFINITY})), 0.1);
    EXPECT_LT(held_out_error(graph, int8_engine(graph)), 0.005);
  }
}

TEST(Quantize, LeavesPinnedLayersInFloat) {
  const Graph graph = residual_network();
  const Engine engine = int8_engine(graph, {.float_layers = {"stem", "b2"}});
  EXPECT_EQ(layers_with(engine, "Conv"), (Names{"stem", "b2"}));
  for (const Node& node : engine.graph().nodes()) {
    if (node.name() == "b2") {
      EXPECT_NE(node.op(), "Dequantize");
    }
  }
  EXPECT_TRUE(fails_with([&] { int8_engine(graph, {.float_layers = {"b3"}}); }, "no layer called 'b3'"));
}

TEST(Quantize, LeavesWideRangesAndOutputsInFloat) {
  Graph graph;
  const Value x = graph.output("features", named_conv(graph.input("x", {1, 4, 6, 6}), "features", 8));
  const Value boxes = named_conv(softmax(named_conv(x, "logits", 8), 1), "decode", 1, 1);
  graph.output("y", boxes + named_conv(x * x, "energy", 1, 1));
  const Engine engine = int8_engine(graph);
  EXPECT_EQ(layers_with(engine, "ConvInteger"), (Names{"features", "logits"}));
  EXPECT_EQ(layers_with(engine, "Quantize").size(), 2U);
  EXPECT_EQ(layers_with(engine, "Dequantize"), Names{});
  EXPECT_EQ(engine.outputs()[0].dtype, DType::float32);
}

TEST(Quantize, RefusesBadData) {
  const Graph graph = residual_network();
  const auto measure = [&](const TensorMap& batch) {
    Calibration::measure(graph, {[&] { return batch; }}, quant_device());
  };
  Tensor poisoned(DType::float32, {1, 3, 12, 12});
  poisoned.values<float>()[5] = NAN;
  EXPECT_TRUE(fails_with([&] { measure({{"x", poisoned}}); }, "batch 0: input 'x': element 5 is NaN"));
  EXPECT_TRUE(fails_with([&] { measure({{"x", random_tensor({1, 3, 9, 9}, 1)}}); }, "[1, 3, 9, 9]"));
  EXPECT_TRUE(fails_with([&] { measure({}); }, "input 'x' is missing"));
  EXPECT_TRUE(fails_with([&] { Calibration::measure(graph, random_batches(graph, 0)); }, "no batches"));
  EXPECT_TRUE(fails_with([&] { int8_engine(graph, {.quantile = 99.9}); }, "at most 1"));
}

}  // namespace
}  // namespace ingot::test
