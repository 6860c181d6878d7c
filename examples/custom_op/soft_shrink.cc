// Defines an operator outside the library, and takes it through the graph API, the engine file and a run.
//
//   soft_shrink [DEVICE]
#include <ingot/ingot.h>

#include <algorithm>
#include <cstdio>

#include "cuda_kernel.h"

namespace {

using namespace ingot;

float lambda_of(const Attributes& attributes) { return static_cast<float>(attributes.real("lambda")); }

std::vector<TensorInfo> infer(const Attributes& attributes, std::span<const TensorInfo> inputs) {
  if (inputs.size() != 1 || inputs[0].dtype != DType::float32) throw std::invalid_argument("takes one float32 tensor");
  if (lambda_of(attributes) < 0) throw std::invalid_argument("lambda cannot be negative");
  return {inputs[0]};
}

void run_on_cpu(const Attributes& attributes, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  const float lambda = lambda_of(attributes);
  std::ranges::transform(inputs[0].values<float>(), outputs[0].values<float>().begin(),
                         [lambda](float x) { return x - std::clamp(x, -lambda, lambda); });
}

void run_on_gpu(const Attributes& attributes, std::span<const Tensor> inputs, std::span<Tensor> outputs, void* stream) {
  launch_soft_shrink(inputs[0].data(), outputs[0].data(), inputs[0].size(), lambda_of(attributes), stream);
}

}  // namespace

int main(int argc, char** argv) try {
  // From here on, a layer of type SoftShrink in an ONNX, Caffe, UFF or TFLite file would import too.
  register_custom_op(
      {.name = "SoftShrink", .defaults = {{"lambda", 0.5}}, .infer = infer, .cpu = run_on_cpu, .cuda = run_on_gpu});

  Graph graph;
  const Value x = graph.input("x", {kFree});
  graph.output("y", graph.add("SoftShrink", {x * 2}, {{"lambda", 1.5}})[0] + 10);

  const Engine engine = Engine::deserialize(Engine(graph).serialize());
  Context context(engine, {.device = argc > 1 ? argv[1] : "cpu", .allow_fallback = false});
  const TensorMap outputs = context.run({{"x", Tensor::of<float>({5}, {-2, -0.5, 0, 1, 3})}});
  for (const float y : outputs.at("y").values<float>()) std::printf("%g\n", y);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
