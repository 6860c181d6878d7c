#include "runtime/planner.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/stowage.h"
#include "base/text.h"
#include "ingot/interrupt.h"
#include "passes/passes.h"
#include "runtime/decompose.h"
#include "runtime/steady_loop.h"
#include "runtime/warm_sizes.h"

namespace ingot {
namespace {

/// A node becomes a layer, its slots, a step and a description, which each repeat its names.
constexpr size_t kPlanBytesPerGraphByte = 3;
constexpr size_t kMostWarmed = 256;

size_t device_bytes(const Segment& segment) {
  const PlanInfo& info = segment.info;
  return info.weight_bytes + info.activation_bytes + info.scratch_bytes;
}

Plan::Loop plan_loop(const Node& loop, FreeAxes free_axes, int64_t most_passes) {
  const auto program = [&](const Graph& graph) { return std::make_shared<Program>(graph, free_axes); };
  if (const std::optional<SteadyBody> steady = steady_body(loop)) {
    const int64_t passes = std::min(steady->most_passes, most_passes);
    return {program(join_passes(loop, *steady, 1)), passes > 1 ? program(join_passes(loop, *steady, passes)) : nullptr,
            passes, true, steady->only_counts};
  }
  // The constants that it captures go inside, so that they are packed like other weights.
  const Graph& body = attr::body(loop);
  std::vector<KnownInput> inputs;
  for (const Value& input : body.inputs()) {
    const Value outer = std::ssize(inputs) >= 2 + attr::carried(loop) ? loop.input(inputs.size()) : Value();
    inputs.push_back({type_of(input), outer ? outer.constant() : Tensor()});
  }
  return {.body = program(specialize(body, inputs)), .only_counts = !loop.input(1)};
}

std::vector<bool> host_reads_of(const Plan& plan, size_t input_count) {
  std::vector<bool> reads(plan.segment_outputs.size());
  const auto read = [&](int position) {
    const size_t output = position - input_count;
    if (position >= 0 && output < reads.size()) reads[output] = true;
  };
  for (const Plan::DynamicStep& step : plan.dynamic_steps) {
    const std::vector<int>& inputs = step.source.inputs;
    std::for_each_n(inputs.begin(), step.loop.body ? std::min<size_t>(inputs.size(), 2) : inputs.size(), read);
  }
  for (size_t i = 0; i < plan.later_inputs.size(); ++i) {
    if (plan.later->is_parameter[i]) read(plan.later_inputs[i]);
  }
  return reads;
}

/// Those that were folded for these sizes, with room for their packed forms.
size_t own_constant_bytes(const Graph& graph, const Program& program) {
  std::set<std::pair<const void*, size_t>> own;
  for_each_constant(graph, [&](const Tensor& constant) {
    const std::pair block(address_of(constant), constant.bytes());
    if (!std::ranges::binary_search(program.weights, block)) own.insert(block);
  });
  size_t bytes = 0;
  for (const auto& [data, size] : own) bytes += 2 * size;
  return bytes;
}

void estimate_time(Plan& plan) {
  constexpr ptrdiff_t kMostNamed = 5;
  // A run costs about this much besides its layers, and a plan that takes less is not worth a warning.
  plan.estimate.milliseconds = 0.002;
  std::vector<LayerInfo> layers;
  const auto add = [&](const LayerInfo& layer) {
    plan.estimate.add(layer);
    if (layer.tier != Tier::tuned) layers.push_back(layer);
  };
  if (plan.segment) std::ranges::for_each(plan.segment->info.layers, add);
  for (const Plan::DynamicStep& step : plan.dynamic_steps) {
    if (!step.loop.body) add(describe_host_step(step));
  }
  std::ranges::stable_sort(layers, std::greater(), &LayerInfo::estimated_milliseconds);
  plan.slowest_untuned.assign(layers.begin(), layers.begin() + std::min(std::ssize(layers), kMostNamed));
}

}  // namespace

std::shared_ptr<const Plan> Planner::plan(const Program& program, std::span<const KnownInput> inputs,
                                          const PlanRequest& request, Worker* waiting) {
  const PlanCache::Key key(program, inputs);
  if (auto found = plans_.find(key, request)) return found;
  if (waiting) waiting->expect_run();
  const std::lock_guard making(making_);
  if (auto found = plans_.find(key, request)) return found;
  auto made = make(program, inputs, request);
  check_interrupt();  // A rewrite may have taken the interrupt for a reason to pass over a node.
  plans_.add(key, request, made);
  return made;
}

Stages Planner::stages_for(const Program& program, std::span<const KnownInput> inputs, PlanOptions& options) {
  Graph graph = specialize(program.graph, inputs);
  if (device_.kind != DeviceKind::reference) graph = recognize_composites(graph, options.fp32_layers);
  for_each_node(graph, [&](const Node& node) {
    if (definition(node).needs_fp32) options.fp32_layers.push_back(node.name());
  });
  const auto has_kernel = [&](const Node& node) { return backend_->has_kernel(node, options); };
  return split_into_stages(decompose(graph, has_kernel, constants_));
}

std::shared_ptr<const Plan> Planner::make(const Program& program, std::span<const KnownInput> inputs,
                                          PlanRequest request) {
  Stages stages = stages_for(program, inputs, request.options);
  auto plan = std::make_shared<Plan>();
  for (Stages::DynamicNode& source : stages.dynamic_nodes) {
    Plan::DynamicStep& step = plan->dynamic_steps.emplace_back(Plan::DynamicStep{std::move(source)});
    if (op_of(step.source.node) == Op::Loop) {
      step.loop = plan_loop(step.source.node, program.free_axes, backend_->most_passes());
    } else {
      note_host_node(step.source.node, request.options);
    }
  }
  for (const Value& output : stages.now.outputs()) plan->segment_outputs.push_back(type_of(output));
  request.options.free_axes = program.free_axes;
  plan->charge.add(kPlanBytesPerGraphByte * described_bytes(stages.now));
  if (!stages.later || !plan->segment_outputs.empty()) plan->segment = compile(stages.now, request);
  if (stages.later) plan->later = std::make_shared<Program>(*stages.later, program.free_axes);
  plan->later_inputs = std::move(stages.later_inputs);
  plan->host_reads = host_reads_of(*plan, inputs.size());
  plan->own_bytes = plan->charge.bytes() + own_constant_bytes(stages.now, program);
  estimate_time(*plan);
  return plan;
}

std::shared_ptr<const Segment> Planner::compile(const Graph& graph, const PlanRequest& request) {
  auto segment = backend_->compile(graph, request.options);
  if (request.memory_limit == 0 || device_bytes(*segment) <= request.memory_limit) return segment;
  PlanOptions lean = request.options;
  lean.lean = true;
  segment = backend_->compile(graph, lean);
  const PlanInfo& info = segment->info;
  INGOT_CHECK(device_bytes(*segment) <= request.memory_limit, out_of_memory,
              "the memory limit of {} cannot be met: the leanest plan needs {} ({} of weights, {} of activations)",
              format_bytes(request.memory_limit), format_bytes(device_bytes(*segment)), format_bytes(info.weight_bytes),
              format_bytes(info.activation_bytes + info.scratch_bytes));
  return segment;
}

void Planner::note_host_node(const Node& node, const PlanOptions& options) {
  if (device_.kind != DeviceKind::cuda) return;
  const std::string message =
      fmt::format("{} has no GPU kernel, as the size of its result depends on the data", describe(node));
  INGOT_CHECK(options.allow_fallback, unsupported, "{}, and fallback to the CPU is off", message);
  if (warned_.insert(message).second) log_message(LogLevel::warning, message + "; it runs on the CPU");
}

void Planner::warn_if_untuned(const Estimate& estimate, const Plan& worst) {
  constexpr double kMostUntunedShare = 0.2;
  const double share = estimate.untuned_milliseconds / estimate.milliseconds;
  if (!(share > kMostUntunedShare) || worst.slowest_untuned.empty()) return;
  {
    const std::lock_guard lock(naming_);
    if (!named_.insert(worst.slowest_untuned[0].name).second) return;
    for (const LayerInfo& layer : worst.slowest_untuned) named_.insert(layer.name);
  }
  std::vector<std::string> names;
  for (const LayerInfo& layer : worst.slowest_untuned)
    names.push_back(fmt::format("'{}' ({})", layer.name, layer.operators));
  log_message(LogLevel::warning,
              fmt::format("about {:.0f}% of the time on {} goes to layers that have no tuned kernel: {}", 100 * share,
                          to_string(device_), join(names, ", ")));
}

void Planner::warm_up(const Program& program, const std::vector<KnownInput>& inputs, const PlanOptions& options) {
  if (device_.kind != DeviceKind::cuda) return;
  const std::lock_guard making(making_);
  FoldedGrowth growth;
  for (const std::vector<KnownInput>& sized : sizes_to_warm(program.graph, inputs)) {
    std::pair<PlanCache::Key, PlanOptions> job(PlanCache::Key(program, sized), options);
    if (std::ranges::count(warmed_, job) > 0) continue;
    try {
      growth.check(sized);
      PlanOptions own = options;
      own.free_axes = program.free_axes;
      const Graph graph = stages_for(program, sized, own).now;
      growth.note(sized, graph);
      backend_->warm_up(graph, own);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument && error.code() != ErrorCode::limit_exceeded)
        throw;  // Otherwise the network does not take these sizes.
    }
    warmed_.push_front(std::move(job));
    if (warmed_.size() > kMostWarmed) warmed_.pop_back();
  }
  backend_->finish_warming();
}

std::vector<std::byte> Planner::save_cache() {
  const std::lock_guard making(making_);
  return backend_->save_cache();
}

}  // namespace ingot
