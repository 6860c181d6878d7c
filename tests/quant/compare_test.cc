#include <cmath>

#include <algorithm>

#include "quant/networks.h"

namespace ingot::test {
namespace {

using PinnedNames = std::vector<std::string>;

Comparison compared(const Graph& graph, const Engine& engine) {
  return compare(graph, engine, random_inputs(graph, 2, 50), quant_device());
}

PinnedLayers pinned_for(const Graph& graph, const std::function<Engine(const PinnedNames&)>& build, double max_error) {
  return pin_layers(
      graph, build, [&] { return random_batches(graph); }, max_error, quant_device());
}

std::function<Engine(const PinnedNames&)> int8_builder(const Graph& graph) {
  return [graph, calibration = calibrated(graph)](const PinnedNames& names) {
    const Graph quantized = quantize(graph, calibration, {.float_layers = names, .max_error = INFINITY});
    return Engine(quantized, {is_quantized(quantized) ? Precision::int8 : Precision::fp16, names});
  };
}

TEST(Compare, FindsFp32Exact) {
  const Graph graph = residual_network();
  const Comparison comparison = compared(graph, Engine(graph));
  EXPECT_GE(comparison.layers.size(), 9U);
  for (const LayerError& row : comparison.layers) {
    EXPECT_LT(row.own, 1e-5) << row.layer.name;
    EXPECT_LT(row.accumulated, 1e-5) << row.layer.name;
  }
  EXPECT_LT(comparison.outputs.at("y"), 1e-5);
}

TEST(Compare, SeesThePlanThatRuns) {
  const Graph graph = residual_network(2);
  const Engine engine = int8_builder(graph)({});
  const Comparison comparison = compared(graph, engine);
  const std::vector<LayerInfo> plan = Context(engine, quant_device()).prepare().layers;
  auto next = plan.begin();
  for (const LayerError& row : comparison.layers) {
    next = std::find_if(next, plan.end(), [&](const LayerInfo& layer) {
      return layer.name == row.layer.name && layer.operators == row.layer.operators && layer.kernel == row.layer.kernel;
    });
    ASSERT_TRUE(next++ != plan.end()) << row.layer.name;
    EXPECT_LT(row.own, 0.03) << row.layer.name;
  }
  for (const std::string name : {"stem", "a2", "projection", "depthwise", "b2", "head", "classifier"}) {
    EXPECT_TRUE(std::ranges::any_of(comparison.layers, [&](const LayerError& row) {
      return row.layer.name == name || std::ranges::count(row.fused_with, name) > 0;
    })) << name;
  }
  EXPECT_DOUBLE_EQ(comparison.layers.back().accumulated, comparison.outputs.at("y"));
}

TEST(Compare, TellsOwnErrorFromInherited) {
  // The engine's middle layer is 10% off, and the others are right.
  const auto network = [](double factor) {
    Graph graph;
    const Value x = relu(named_conv(graph.input("x", {1, 4, 6, 6}), "first", 4)).rename("a");
    graph.output("y", named_conv(relu(named_conv(x, "middle", 4) * factor).rename("b"), "last", 4));
    return graph;
  };
  const Comparison comparison = compared(network(2), Engine(network(2.2)));
  EXPECT_EQ(comparison.worst(1).at(0).layer.name, "middle");
  EXPECT_NEAR(comparison.worst(1).at(0).own, 0.1, 1e-5);
  EXPECT_LT(comparison.layers.back().own, 1e-5);
  EXPECT_GT(comparison.layers.back().accumulated, 0.05);
}

TEST(Compare, NamesAndRepairsAnOverflow) {
  const Graph graph = planted_network(1e5, 16);
  const auto build = [&](const PinnedNames& names) {
    return Engine(graph, {.precision = Precision::fp16, .fp32_layers = names});
  };
  const LayerError worst = compared(graph, build({})).worst(1).at(0);
  EXPECT_EQ(worst.layer.name, "planted");
  EXPECT_EQ(worst.overflows_in, "planted");
  EXPECT_GT(worst.overflows, 0);

  const PinnedLayers pinned = pinned_for(graph, build, 5e-3);
  EXPECT_EQ(pinned.names, (PinnedNames{"planted", "reader"}));
  EXPECT_LT(held_out_error(graph, build(pinned.names)), 5e-3);
  for (const LayerError& row : compared(graph, build(pinned.names)).layers)
    EXPECT_EQ(row.overflows, 0) << row.layer.name;
}

TEST(Compare, DoesNotFlagWhatStaysInFp32) {
  Graph graph;
  const Value x = named_conv(graph.input("x", {1, 8, 6, 6}), "first", 8) * 1000;
  graph.begin_layer("norm");
  const Value unit = x / sqrt(reduce(x * x, Reduction::sum, {1}, true));
  graph.output("y", named_conv(unit, "last", 8));
  graph.begin_layer("boxes");
  graph.output("boxes", exp(graph.outputs()[0] + 20));
  const Comparison comparison = compared(graph, Engine(graph, {.precision = Precision::fp16}));
  for (const LayerError& row : comparison.layers) EXPECT_EQ(row.overflows, 0) << row.layer.operators;
  for (const auto& [name, error] : comparison.outputs) EXPECT_LT(error, 5e-3) << name;
}

TEST(Compare, NamesAndRepairsALayerThatRuinsInt8) {
  const Graph graph = planted_network(1000, 2);
  const auto build = int8_builder(graph);
  const Comparison comparison = compared(graph, build({}));
  EXPECT_GT(comparison.outputs.at("y"), 0.3);
  EXPECT_EQ(comparison.worst(1).at(0).layer.name, "reader");
  EXPECT_EQ(comparison.worst(1).at(0).rounded_by, "planted");

  const PinnedLayers pinned = pinned_for(graph, build, 0.04);
  EXPECT_EQ(pinned.names, PinnedNames{"reader"});
  EXPECT_LE(pinned.error, 0.04);
  EXPECT_LT(held_out_error(graph, build(pinned.names)), 0.05);
}

TEST(PinLayers, PinsNoMoreThanItMust) {
  const Graph graph = residual_network();
  const auto build = int8_builder(graph);
  const PinnedLayers loose = pinned_for(graph, build, 0.5);
  EXPECT_EQ(loose.names, PinnedNames{});
  const PinnedLayers tight = pinned_for(graph, build, loose.error / 2);
  EXPECT_LE(tight.error, loose.error / 2);
  EXPECT_LT(tight.names.size(), 10U);
  for (size_t i = 0; i < tight.names.size(); ++i) {
    PinnedNames fewer = tight.names;
    fewer.erase(fewer.begin() + static_cast<int>(i));
    EXPECT_GT(pinned_for(
                  graph, [&](const PinnedNames&) { return build(fewer); }, 1)
                  .error,
              loose.error / 2)
        << i;
  }
  EXPECT_TRUE(fails_with(
      [&] {
        pinned_for(
            graph, [&](const PinnedNames&) { return build({}); }, 1e-6);
      },
      "cannot be met"));
}

}  // namespace
}  // namespace ingot::test
