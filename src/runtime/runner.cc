#include "runtime/runner.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"

namespace ingot {

void Tally::add(const std::shared_ptr<const Plan>& plan, int64_t times) {
  total.add(plan->estimate, times);
  const double untuned = plan->estimate.untuned_milliseconds * static_cast<double>(times);
  if (worst && untuned <= worst_milliseconds) return;
  worst = plan;
  worst_milliseconds = untuned;
}

void Runner::run_segment(const Worker::SegmentPtr& segment, Worker::Bindings inputs, Worker::Bindings outputs) const {
  if (!watch.layers) return worker.run(segment, inputs, outputs, watch.probe);
  std::vector<double> milliseconds;
  const Probe probe{&milliseconds};
  worker.run(segment, inputs, outputs, &probe);
  size_t position = 0;
  for (LayerInfo layer : segment->info.layers) {
    layer.milliseconds = milliseconds.at(position++);
    watch.layers->push_back(std::move(layer));
  }
}

std::vector<Held> Runner::run_step(const Plan::DynamicStep& step, const std::vector<Held>& tensors) const {
  const Node& node = step.source.node;
  std::vector<Held> inputs;
  for (const int position : step.source.inputs) {
    const Value input = node.input(inputs.size());
    inputs.push_back(position >= 0 ? tensors[position] : input ? Held(input.constant()) : Held());
  }
  const auto start = std::chrono::steady_clock::now();
  std::vector<Held> results = with_context(describe(node), [&] {
    if (step.loop.body) return run_loop({planner, worker, request, tally, {}}, step, std::move(inputs));
    std::vector<Tensor> on_host;
    on_host.reserve(inputs.size());
    for (const Held& input : inputs) on_host.push_back(input.on_host(worker));
    const std::vector<Tensor> made = evaluate(definition(node), node.attributes(), on_host);
    return std::vector<Held>(made.begin(), made.end());
  });
  if (watch.layers) {
    LayerInfo& layer = watch.layers->emplace_back(describe_host_step(step));
    layer.shape = results[0].shape();
    layer.milliseconds = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    if (step.loop.body) std::tie(layer.kernel, layer.tier) = std::pair("loop", Tier::general);
  }
  return results;
}

std::shared_ptr<const Plan> Runner::plan_for(const Program& program, const std::vector<Held>& tensors) const {
  std::vector<KnownInput> known;
  known.reserve(tensors.size());
  for (const Held& tensor : tensors) {
    const bool is_parameter = program.is_parameter[known.size()];
    known.push_back({{tensor.dtype(), tensor.shape()}, is_parameter ? tensor.on_host(worker).clone() : Tensor()});
  }
  return planner.plan(program, known, request);
}

std::vector<Held> Runner::run(std::shared_ptr<const Program> program, std::vector<Held> tensors,
                              const OutputRoom& room_for) const {
  while (true) {
    const std::shared_ptr<const Plan> plan = plan_for(*program, tensors);
    tally.add(plan, 1);
    std::vector<Held> results;
    for (const TensorType& type : plan->segment_outputs) {
      Held room;
      if (plan->later && plan->host_reads[results.size()]) room = Held(Tensor(type.dtype, type.shape.value()));
      if (!plan->later && room_for) room = room_for(results.size(), type, tensors);
      results.push_back(room ? std::move(room) : Held(type.dtype, type.shape.value(), worker));
    }
    if (plan->segment) {
      const std::vector<Binding> inputs = bindings_of(tensors);
      const std::vector<Binding> outputs = bindings_of(results);
      const bool need_not_wait = std::ranges::all_of(outputs, &Binding::on_device) && !watch.probe && !watch.layers;
      need_not_wait ? worker.submit(plan->segment, inputs, outputs) : run_segment(plan->segment, inputs, outputs);
    }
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
