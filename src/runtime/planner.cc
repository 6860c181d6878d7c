#include "runtime/planner.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "ingot/interrupt.h"

namespace ingot {
namespace {

constexpr size_t kMostPlans = 64;
/// A node becomes a layer, its slots, a step and a description, which each repeat its names.
constexpr size_t kPlanBytesPerGraphByte = 3;

std::string plan_key(const Program& program, std::span<const KnownInput> inputs) {
  std::string key = std::to_string(program.id);
  for (const KnownInput& input : inputs) {
    key += to_string(input.type);
    if (input.value) key.append(static_cast<const char*>(input.value.data()), input.value.bytes());
  }
  return key;
}

size_t device_bytes(const Segment& segment) {
  const PlanInfo info = segment.describe();
  return info.weight_bytes + info.activation_bytes + info.scratch_bytes;
}

FreeAxes free_axes_of(const Graph& graph) {
  FreeAxes axes = FreeAxes::none;
  for (const Value& input : graph.inputs()) {
    if (has_static_shape(input)) continue;
    if (!input.has_shape() || std::count(input.shape().begin() + 1, input.shape().end(), kFree) > 0)
      return FreeAxes::any;
    axes = FreeAxes::first;
  }
  return axes;
}

/// The body of a Loop, specialised to the constants that it captures so that they are packed like other weights.
std::shared_ptr<const Program> loop_body(const Node& loop, FreeAxes free_axes) {
  const Graph& body = attr::body(loop);
  std::vector<KnownInput> inputs;
  for (const Value& input : body.inputs()) {
    const Value outer = std::ssize(inputs) >= 2 + attr::carried(loop) ? loop.input(inputs.size()) : Value();
    inputs.push_back({type_of(input), outer ? outer.constant() : Tensor()});
  }
  return std::make_shared<Program>(specialize(body, inputs), free_axes);
}

}  // namespace

Program::Program(Graph graph, FreeAxes inherited)
    : graph(std::move(graph)),
      is_parameter(parameter_inputs(this->graph)),
      free_axes(std::max(inherited, free_axes_of(this->graph))) {
  static std::atomic<uint64_t> next_id;
  id = next_id++;
}

std::shared_ptr<const Plan> Planner::find(const std::string& key, const PlanRequest& request) {
  const std::lock_guard lock(listing_);
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->key != key || !(entry->request == request)) continue;
    entries_.splice(entries_.begin(), entries_, entry);
    return entry->plan;
  }
  return nullptr;
}

std::shared_ptr<const Plan> Planner::plan(const Program& program, std::span<const KnownInput> inputs,
                                          const PlanRequest& request) {
  const std::string key = plan_key(program, inputs);
  if (auto found = find(key, request)) return found;
  const std::lock_guard making(making_);
  if (auto found = find(key, request)) return found;
  auto made = make(program, inputs, request);
  check_interrupt();        // A rewrite may have taken the interrupt for a reason to pass over a node.
  std::list<Entry> oldest;  // freed after the lock
  const std::lock_guard listing(listing_);
  entries_.push_front({key, request, made});
  if (entries_.size() > kMostPlans) oldest.splice(oldest.end(), entries_, std::prev(entries_.end()));
  return made;
}

std::shared_ptr<const Plan> Planner::make(const Program& program, std::span<const KnownInput> inputs,
                                          PlanRequest request) {
  Stages stages = split_into_stages(specialize(program.graph, inputs));
  auto plan = std::make_shared<Plan>();
  for (Stages::DynamicNode& step : stages.dynamic_nodes) {
    const bool is_loop = op_of(step.node) == Op::Loop;
    if (!is_loop) note_host_node(step.node, request.options);
    auto body = is_loop ? loop_body(step.node, program.free_axes) : nullptr;
    plan->dynamic_steps.push_back({std::move(step), std::move(body)});
  }
  for (const Value& output : stages.now.outputs()) plan->segment_outputs.push_back(type_of(output));
  request.options.free_axes = program.free_axes;
  plan->charge.add(kPlanBytesPerGraphByte * described_bytes(stages.now));
  if (!stages.later || !plan->segment_outputs.empty()) plan->segment = compile(stages.now, request);
  if (stages.later) plan->later = std::make_shared<Program>(*stages.later, program.free_axes);
  plan->later_inputs = std::move(stages.later_inputs);
  return plan;
}

std::shared_ptr<const Segment> Planner::compile(const Graph& graph, const PlanRequest& request) {
  auto segment = backend_->compile(graph, request.options);
  if (request.memory_limit == 0 || device_bytes(*segment) <= request.memory_limit) return segment;
  PlanOptions lean = request.options;
  lean.lean = true;
  segment = backend_->compile(graph, lean);
  const PlanInfo info = segment->describe();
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

void Planner::warm_up(const Program& program, std::vector<KnownInput> inputs, const PlanOptions& options) {
  const std::vector<Value> declared = program.graph.inputs();
  const auto is_free = [](const Value& input) { return !has_static_shape(input); };
  if (device_.kind != DeviceKind::cuda || std::none_of(declared.begin(), declared.end(), is_free)) return;
  const std::lock_guard making(making_);
  // A batch of one lowers differently, since more of its copies become views; and a large one fuses more.
  for (const int64_t batch : {1, 3, 256}) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool has_batch = declared[i].has_shape() && !declared[i].shape().empty() && declared[i].shape()[0] == kFree;
      if (has_batch && !inputs[i].value) inputs[i].type.shape->front() = batch;
    }
    try {
      backend_->warm_up(split_into_stages(specialize(program.graph, inputs)).now, options);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument && error.code() != ErrorCode::limit_exceeded)
        throw;  // the network does not take this batch
    }
  }
}

std::vector<std::byte> Planner::save_cache() {
  const std::lock_guard making(making_);
  return backend_->save_cache();
}

}  // namespace ingot
