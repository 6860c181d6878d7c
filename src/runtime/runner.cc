#include "runtime/runner.h"

#include <chrono>

#include "base/error.h"
#include "ops/loop.h"

namespace ingot {

void Runner::run_segment(const Worker::SegmentPtr& segment, Worker::Bindings inputs, Worker::Bindings outputs) const {
  if (!watch.layers) return worker.run(segment, inputs, outputs, watch.probe);
  std::vector<double> milliseconds;
  const Probe probe{&milliseconds};
  worker.run(segment, inputs, outputs, &probe);
  size_t position = 0;
  for (LayerInfo& layer : segment->describe().layers) {
    layer.milliseconds = milliseconds.at(position++);
    watch.layers->push_back(std::move(layer));
  }
}

std::vector<Tensor> Runner::run_step(const Plan::DynamicStep& step, const std::vector<Tensor>& tensors) const {
  const Node& node = step.source.node;
  std::vector<Tensor> inputs;
  for (const int position : step.source.inputs) {
    const Value input = node.input(inputs.size());
    inputs.push_back(position >= 0 ? tensors[position] : input ? input.constant() : Tensor());
  }
  const auto start = std::chrono::steady_clock::now();
  std::vector<Tensor> results = with_context(describe(node), [&] {
    if (!step.loop_body) return evaluate(definition(node), node.attributes(), inputs);
    const Runner unwatched{planner, worker, request, {}};
    return run_loop(node.attributes(), inputs, [&](std::span<const Tensor> arguments) {
      return unwatched.run(step.loop_body, {arguments.begin(), arguments.end()});
    });
  });
  if (watch.layers) {
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    watch.layers->push_back(
        {node.name(), node.op(), "host", results[0].dtype(), results[0].shape(), 0, elapsed.count()});
  }
  return results;
}

std::vector<Tensor> Runner::run(std::shared_ptr<const Program> program, std::vector<Tensor> tensors) const {
  while (true) {
    std::vector<KnownInput> known;
    std::vector<Binding> inputs;
    for (Tensor& tensor : tensors) {
      known.push_back(
          {{tensor.dtype(), tensor.shape()}, program->is_parameter[known.size()] ? tensor.clone() : Tensor()});
      inputs.push_back({tensor.data()});
    }
    const std::shared_ptr<const Plan> plan = planner.plan(*program, known, request);

    std::vector<Tensor> results;
    std::vector<Binding> outputs;
    for (const TensorType& type : plan->segment_outputs) {
      outputs.push_back({results.emplace_back(type.dtype, *type.shape).data()});
    }
    if (plan->segment) run_segment(plan->segment, inputs, outputs);
    if (!plan->later) return results;

    tensors.insert(tensors.end(), results.begin(), results.end());
    for (const Plan::DynamicStep& step : plan->dynamic_steps) {
      results = run_step(step, tensors);
      tensors.insert(tensors.end(), results.begin(), results.end());
    }
    results.clear();
    for (const int position : plan->later_inputs) results.push_back(tensors[position]);
    tensors = std::move(results);
    program = plan->later;
  }
}

}  // namespace ingot
