#include "quant/networks.h"

#include <cmath>
#include <cstdlib>

#include "quant/error_sum.h"

namespace ingot::test {

ContextOptions quant_device() {
  const char* name = std::getenv("INGOT_TEST_DEVICE");
  return {.device = name ? name : "cpu", .threads = 2, .allow_fallback = false};
}

Value named_conv(const Value& x, const std::string& name, int64_t channels, int64_t kernel, int64_t groups) {
  x.graph().begin_layer(name);
  const int64_t inputs = x.shape()[1] / groups;
  const auto seed = static_cast<unsigned>(x.graph().nodes().size());
  const double spread = std::sqrt(6 / static_cast<double>(inputs * kernel * kernel));
  return conv(x, random_tensor({channels, inputs, kernel, kernel}, 100 * seed, DType::float32, spread),
              random_tensor({channels}, seed, DType::float32, 0.1), {.pads = {kernel / 2}, .groups = groups});
}

Graph residual_network(int64_t batch) {
  Graph graph;
  Value x = max_pool(relu(named_conv(graph.input("x", {batch, 3, 12, 12}), "stem", 8)).rename("stem out"), {2});
  const Value main = named_conv(relu(named_conv(x, "a1", 16)), "a2", 16);
  x = relu(main + named_conv(x, "projection", 16, 1)).rename("block a");
  x = relu(named_conv(relu(named_conv(x, "depthwise", 16, 3, 16)), "b2", 16, 1) + x);
  const Value left = relu(named_conv(x, "left", 8, 1));
  x = named_conv(concat({left, relu(named_conv(x, "right", 8))}, 1), "head", 16, 1);
  graph.begin_layer("classifier");
  graph.output("y", linear(flatten(global_average_pool(relu(x))), random_tensor({10, 16}, 5), random_tensor({10}, 6)));
  return graph;
}

Graph planted_network(float factor, int64_t channels) {
  std::vector<float> factors(16, 1);
  std::fill_n(factors.begin(), channels, factor);
  Tensor weights = random_tensor({16, 16, 1, 1}, 3);
  for (int64_t i = 0; i < weights.size(); ++i) weights.values<float>()[i] /= factors[i % 16];

  Graph graph;
  const Value first = relu(named_conv(graph.input("x", {1, 8, 10, 10}), "first", 16));
  const Value x = relu(named_conv(first, "planted", 16) * Tensor::of({16, 1, 1}, factors));
  graph.begin_layer("reader");
  graph.output("y", named_conv(relu(first + conv(x, weights)), "last", 8));
  return graph;
}

Batches random_batches(const Graph& graph, int count) {
  return {[graph, count, given = 0]() mutable {
    return given++ < count ? std::optional(random_inputs(graph, 4, given)) : std::nullopt;
  }};
}

Calibration calibrated(const Graph& graph) {
  return Calibration::measure(graph, random_batches(graph), quant_device());
}

double held_out_error(const Graph& graph, const Engine& engine) {
  const TensorMap inputs = random_inputs(graph, 4, 99);
  return error_of(Context(engine, quant_device()).run(inputs).at("y"), reference_outputs(graph, inputs).at("y"));
}

}  // namespace ingot::test
