#include "runtime/context_state.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/shape.h"
#include "base/text.h"
#include "runtime/engine_state.h"

namespace ingot::detail {
namespace {

std::string port_names(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back("'" + port.name + "'");
  return join(names, ", ");
}

size_t input_position(const Engine& engine, std::string_view name) {
  const size_t position = EngineAccess::state(engine).inputs().position(name);
  INGOT_CHECK(position < engine.inputs().size(), invalid_argument, "there is no input called '{}'; the inputs are {}",
              name, port_names(engine.inputs()));
  return position;
}

void check_port_shape(const Port& port, std::string_view role, const Shape& shape) {
  INGOT_CHECK(is_static(shape) && (!port.has_shape || fits(shape, port.shape)), invalid_argument,
              "{} '{}' has shape {}, but {} is given", role, port.name, to_string(port.shape), to_string(shape));
  check_shape(shape, port.dtype);
}

PlanRequest request_for(const Engine& engine, const ContextOptions& options, const Slice& slice) {
  PlanOptions plan{options.precision.value_or(engine.options().precision), engine.options().fp32_layers,
                   engine.options().allow_tf32, options.allow_fallback, options.tune};
  plan.units = slice.units;
  if (options.precision) check_precision(EngineAccess::state(engine).graph(), plan.precision);
  if ((plan.precision == Precision::fp16 || plan.precision == Precision::bf16) &&
      std::ranges::count(device_info(slice.device).fast_precisions, plan.precision) == 0) {
    log_message(LogLevel::warning,
                fmt::format("device '{}' has no {} kernels, so it computes in FP32", to_string(slice.device),
                            plan.precision == Precision::fp16 ? "FP16" : "BF16"));
    plan.precision = Precision::fp32;
  }
  return {plan, options.memory_limit};
}

}  // namespace

ContextState::ContextState(const Engine& engine, const ContextOptions& options, const Slice& slice)
    : engine_(engine),
      options_(options),
      slice_(slice),
      planner_(EngineAccess::state(engine).planner(slice.device)),
      request_(request_for(engine, options, slice)),
      program_(EngineAccess::state(engine).program(planner_, request_.options)),
      worker_(planner_.backend().make_worker(slice)),
      inputs_(engine.inputs().size()),
      outputs_(engine.outputs().size()),
      input_memory_(inputs_.size()),
      output_memory_(outputs_.size()) {
  for (const auto& [input, output] : EngineAccess::state(engine).graph().states()) {
    feed_back(output, input);
    const Port& port = engine.inputs()[input_position(engine, input)];
    feeds_.back().state = Held(Tensor(port.dtype, port.shape));
  }
}

ContextState::Call::Call(std::unique_ptr<ContextState>& state) : state_(state.get()) {
  if (!state_->is_sound()) {
    check_not_inherited(state_->slice_.device.kind);
    auto fresh = std::make_unique<ContextState>(state_->engine_, state_->options_, state_->slice_);
    for (const Feed& feed : state_->feeds_) {
      if (!fresh->feed_of(feed.output)) fresh->feeds_.push_back({feed.output, feed.inputs, {}});
    }
    state_ = fresh.get();
    std::construct_at(&state, std::move(fresh));
  }
  state_->called_in_ = process_generation();
}

bool ContextState::is_sound() const {
  if (slice_.device.kind == DeviceKind::cuda && is_gpu_inherited()) return false;
  return called_in_ == 0 || called_in_ == process_generation();
}

Tensor ContextState::pinned_tensor(DType dtype, const Shape& shape) {
  Tensor tensor = worker_->pinned_tensor(dtype, shape);
  if (slice_.device.kind != DeviceKind::cuda) return tensor;
  return Tensor::wrap(dtype, shape, tensor.data(), std::shared_ptr<Tensor>(make_process_owned<Tensor>(tensor)));
}

size_t ContextState::output_position(std::string_view name) const {
  const size_t position = EngineAccess::state(engine_).outputs().position(name);
  INGOT_CHECK(position < outputs_.size(), invalid_argument, "there is no output called '{}'; the outputs are {}", name,
              port_names(engine_.outputs()));
  return position;
}

void ContextState::bind(std::string_view name, const Held& given) {
  const Binding memory = given.binding();
  const Shape& shape = given.shape();
  const DType dtype = given.dtype();
  size_t position = EngineAccess::state(engine_).inputs().position(name);
  const bool is_input = position < inputs_.size();
  if (!is_input) position = EngineAccess::state(engine_).outputs().position(name);
  INGOT_CHECK(is_input || position < outputs_.size(), invalid_argument,
              "there is no input or output called '{}'; the inputs are {} and the outputs {}", name,
              port_names(engine_.inputs()), port_names(engine_.outputs()));
  const Port& port = (is_input ? engine_.inputs() : engine_.outputs())[position];
  const std::string_view role = is_input ? "input" : "output";
  INGOT_CHECK(memory.data || (memory.on_device && element_count(shape) == 0), invalid_argument,
              "{} '{}' is bound to no memory", role, name);
  INGOT_CHECK(dtype == port.dtype, invalid_argument, "{} '{}' holds {}, but {} is given", role, name,
              to_string(port.dtype), to_string(dtype));
  check_port_shape(port, role, shape);
  if (memory.on_device) {
    INGOT_CHECK(slice_.device.kind == DeviceKind::cuda, invalid_argument,
                "{} '{}' is in GPU memory, but the context is on '{}'", role, name, to_string(slice_.device));
    INGOT_CHECK(reinterpret_cast<uintptr_t>(memory.data) % 16 == 0, invalid_argument,
                "{} '{}' is not aligned to 16 bytes", role, name);
  }
  INGOT_CHECK(is_input || !feed_of(position), invalid_argument, "output '{}' is fed back, so the context keeps it",
              name);
  Bound& bound = (is_input ? inputs_ : outputs_)[position];
  bound.by_caller = true;
  bound.memory = given;
  bound.allocate = nullptr;
  has_run_ = has_run_ && is_input;
}

void ContextState::bind_allocator(std::string_view output, std::function<DeviceBuffer(const Shape&)> allocate) {
  const size_t position = output_position(output);
  INGOT_CHECK(allocate, invalid_argument, "the allocator of output '{}' is empty", output);
  INGOT_CHECK(!feed_of(position), invalid_argument, "output '{}' is fed back, so the context keeps it", output);
  outputs_[position] = {true, {}, std::move(allocate)};
  has_run_ = false;
}

void ContextState::clear_bindings() {
  for (std::vector<Bound>* side : {&inputs_, &outputs_}) {
    for (Bound& bound : *side) {
      if (bound.by_caller) bound = {};
    }
  }
  has_run_ = false;
}

const ContextState::Feed* ContextState::feed_of(size_t output) const {
  const auto found = std::ranges::find(feeds_, output, &Feed::output);
  return found == feeds_.end() ? nullptr : &*found;
}

void ContextState::feed_back(std::string_view output, std::string_view input) {
  const size_t from = output_position(output);
  const size_t to = input_position(engine_, input);
  const Port& source = engine_.outputs()[from];
  const Port& target = engine_.inputs()[to];
  INGOT_CHECK(source.dtype == target.dtype, invalid_argument, "output '{}' holds {}, but input '{}' holds {}", output,
              to_string(source.dtype), input, to_string(target.dtype));
  INGOT_CHECK(!source.has_shape || !target.has_shape || fits(source.shape, target.shape), invalid_argument,
              "output '{}' has shape {}, but input '{}' has {}", output, to_string(source.shape), input,
              to_string(target.shape));
  for (Feed& feed : feeds_) std::erase(feed.inputs, to);
  if (!feed_of(from)) feeds_.push_back({from, {}, {}});
  std::ranges::find(feeds_, from, &Feed::output)->inputs.push_back(to);
  std::erase_if(feeds_, [](const Feed& feed) { return feed.inputs.empty(); });
  if (!inputs_[to].by_caller) inputs_[to] = {};
  outputs_[from] = {};
  has_run_ = false;
}

void ContextState::take_states() {
  for (const Feed& feed : feeds_) {
    for (const size_t input : feed.inputs) {
      if (inputs_[input].by_caller || !feed.state) continue;
      check_port_shape(engine_.inputs()[input], "input", feed.state.shape());
      inputs_[input].memory = feed.state;
    }
  }
}

void ContextState::keep_states() {
  for (Feed& feed : feeds_) {
    std::swap(feed.state, outputs_[feed.output].memory);
    for (const size_t input : feed.inputs) {
      inputs_[input].by_caller = false;
      inputs_[input].memory = feed.state;
    }
  }
}

void ContextState::release_scratch() {
  synchronize();
  for (Bound& bound : outputs_) {
    if (!bound.by_caller) bound = {};
  }
  has_run_ = false;
  worker_->release();
}

void ContextState::settle_plan() {
  take_states();
  bool current = plan_ != nullptr;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    INGOT_CHECK(inputs_[i].memory, invalid_argument, "input '{}' is not given", engine_.inputs()[i].name);
    input_memory_[i] = inputs_[i].memory.binding();
    current = current && *planned_for_[i].type.shape == inputs_[i].memory.shape();
    if (current && program_->is_parameter[i]) {
      const Tensor& planned = planned_for_[i].value;
      current = std::memcmp(planned.data(), host_input(i).data(), planned.bytes()) == 0;
    }
  }
  if (current) return;
  std::vector<KnownInput> known;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    known.push_back({{engine_.inputs()[i].dtype, inputs_[i].memory.shape()},
                     program_->is_parameter[i] ? host_input(i).clone() : Tensor()});
  }
  plan_ = planner_.plan(*program_, known, request_, worker_.get());
  planned_for_ = std::move(known);
  if (warns_ && !plan_->later) planner_.warn_if_untuned(plan_->estimate, *plan_);
}

void ContextState::settle_callers_output(size_t position, const Shape& shape) {
  if (const auto allocate = outputs_[position].allocate) {
    const DeviceBuffer buffer = allocate(shape);
    bind(engine_.outputs()[position].name, Held(buffer.dtype, buffer.shape, buffer.data));
    outputs_[position].allocate = allocate;
  }
  INGOT_CHECK(outputs_[position].memory.shape() == shape, invalid_argument,
              "output '{}' has shape {} for these inputs, but is bound to {}", engine_.outputs()[position].name,
              to_string(shape), to_string(outputs_[position].memory.shape()));
}

void ContextState::settle_outputs(bool pinned) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    Bound& bound = outputs_[i];
    const Port& port = engine_.outputs()[i];
    const Shape& shape = *plan_->segment_outputs[i].shape;
    // Kernels write outputs while others still read inputs, so the two must not share memory.
    const auto overlaps = [&](const Bound& other) { return bound.memory.overlaps(other.memory); };
    if (bound.by_caller) settle_callers_output(i, shape);
    const bool is_read = std::ranges::any_of(inputs_, overlaps);
    if (bound.by_caller) {
      INGOT_CHECK(!is_read && std::ranges::none_of(std::span(outputs_).first(i), overlaps), invalid_argument,
                  "output '{}' shares memory with an input or another output", port.name);
    } else if (!bound.memory || bound.memory.shape() != shape || is_read) {
      bound.memory = feed_of(i) ? Held(port.dtype, shape, *worker_)
                                : Held(pinned ? pinned_tensor(port.dtype, shape) : Tensor(port.dtype, shape));
    }
    output_memory_[i] = bound.memory.binding();
  }
}

void ContextState::run_in_stages(const Watch& watch) {
  std::vector<Held> tensors;
  tensors.reserve(inputs_.size());
  for (const Bound& input : inputs_) tensors.push_back(input.memory);
  const auto room_for = [&](size_t output, const TensorType& type, const std::vector<Held>& inputs) {
    const Bound& bound = outputs_[output];
    if (bound.by_caller) settle_callers_output(output, type.shape.value());
    if (feed_of(output)) return Held();
    if (!bound.memory.is_on_device()) return Held(Tensor(type.dtype, type.shape.value()));
    const auto overlaps = [&](const Held& other) { return bound.memory.overlaps(other); };
    const bool is_shared = std::ranges::any_of(inputs, overlaps) ||
                           std::ranges::any_of(std::span(outputs_).first(output), overlaps, &Bound::memory);
    return bound.by_caller && !is_shared ? bound.memory : Held();
  };
  Tally tally;
  try {
    tensors = Runner{planner_, *worker_, request_, tally, watch}.run(program_, std::move(tensors), room_for);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (!outputs_[i].by_caller) {
        outputs_[i].memory = tensors[i];
      } else if (outputs_[i].memory.binding().data != tensors[i].binding().data) {
        worker_->copy(outputs_[i].memory.binding(), tensors[i].binding(), tensors[i].bytes());
      }
    }
  } catch (const Error&) {
    worker_->synchronize();  // An earlier failure on the device may be the cause.
    throw;
  }
  worker_->synchronize();
  if (warns_) planner_.warn_if_untuned(tally.total, *tally.worst);
}

std::string ContextState::widen_overflowed_layers() {
  constexpr size_t kMostNamed = 8;
  std::vector<std::string> names = worker_->take_overflows();
  PlanOptions& options = request_.options;
  if (names.empty() || options.precision == Precision::fp32) return {};
  plan_ = nullptr;
  std::erase_if(names, [&](const std::string& name) { return std::ranges::count(options.fp32_layers, name) > 0; });
  if (names.empty()) {
    options.precision = Precision::fp32;
    return "FP16 overflows, so this context now computes in FP32";
  }
  options.fp32_layers.insert(options.fp32_layers.end(), names.begin(), names.end());
  const std::string more = names.size() > kMostNamed ? fmt::format(" and {} more", names.size() - kMostNamed) : "";
  names.resize(std::min(names.size(), kMostNamed));
  return fmt::format("FP16 overflows, so this context now computes '{}'{} in FP32", join(names, "', '"), more);
}

void ContextState::synchronize() {
  worker_->synchronize();
  const std::string remedy = widen_overflowed_layers();
  INGOT_CHECK(remedy.empty(), invalid_argument, "the results of a queued run are wrong, and it must be repeated: {}",
              remedy);
}

void ContextState::run(const Watch& watch) {
  has_run_ = false;
  synchronize();
  while (true) {
    std::exception_ptr failure;
    try {
      run_once(watch);
    } catch (const Error&) {
      failure = std::current_exception();  // an overflow may have spoiled an index or a shape
    }
    if (watch.probe) worker_->take_overflows();  // those who watch want to see them
    const std::string remedy = widen_overflowed_layers();
    if (remedy.empty() && failure) std::rethrow_exception(failure);
    if (remedy.empty()) break;
    log_message(LogLevel::warning, remedy);
    if (watch.layers) watch.layers->clear();
  }
  if (!watch.layers) keep_states();
  has_run_ = true;
}

void ContextState::run_once(const Watch& watch) {
  settle_plan();
  if (plan_->later) {
    run_in_stages(watch);
  } else {
    settle_outputs(true);
    Tally unused;
    Runner{planner_, *worker_, request_, unused, watch}.run_segment(plan_->segment, input_memory_, output_memory_);
  }
}

TensorMap ContextState::run(const TensorMap& inputs) {
  clear_bindings();
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!feed_of(i)) outputs_[i] = {};
  }
  for (const auto& [name, tensor] : inputs) {
    input_position(engine_, name);
    bind(name, Held(tensor));
  }
  settle_plan();
  if (!plan_->later) settle_outputs(false);
  run(Watch());
  TensorMap results;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!feed_of(i)) results[engine_.outputs()[i].name] = std::exchange(outputs_[i], {}).memory.on_host(*worker_);
  }
  return results;
}

void ContextState::enqueue(void* stream) {
  has_run_ = false;
  INGOT_CHECK(feeds_.empty(), unsupported, "a context that feeds outputs back cannot queue a run; use Context::run");
  if (worker_->has_overflowed()) synchronize();
  settle_plan();
  INGOT_CHECK(!plan_->later, unsupported,
              "this network's shapes or branches depend on its data, so it cannot be queued; use Context::run");
  settle_outputs(true);
  worker_->enqueue(plan_->segment, input_memory_, output_memory_, stream);
  has_run_ = true;
}

double ContextState::time_ms() {
  INGOT_CHECK(has_run_, invalid_argument, "there is no run to repeat yet");
  settle_plan();
  if (!plan_->later) {
    settle_outputs(true);
    return worker_->time_ms(plan_->segment, input_memory_, output_memory_);
  }
  const auto start = std::chrono::steady_clock::now();
  run_in_stages({});
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

Tensor ContextState::output(std::string_view name) const {
  check_not_inherited(slice_.device.kind);
  const size_t position = output_position(name);
  const Feed* feed = feed_of(position);
  const Held& memory = feed ? feed->state : outputs_[position].memory;
  INGOT_CHECK(feed || !memory.is_on_device(), invalid_argument, "output '{}' is bound to GPU memory", name);
  INGOT_CHECK(is_sound() && (has_run_ || feed) && memory, invalid_argument,
              "output '{}' is not there until Context::run() has made it", name);
  return memory.on_host(*worker_);
}

Shape ContextState::output_shape(std::string_view name) {
  const size_t position = output_position(name);
  settle_plan();
  return plan_->later ? plan_->later->graph.outputs()[position].shape() : *plan_->segment_outputs[position].shape;
}

PlanInfo ContextState::prepare(const std::map<std::string, Shape>& shapes) {
  for (const auto& [name, shape] : shapes)
    check_port_shape(engine_.inputs()[input_position(engine_, name)], "input", shape);
  take_states();
  std::vector<KnownInput> known;
  for (const Port& port : engine_.inputs()) {
    const size_t position = known.size();
    const Held& bound = inputs_[position].memory;
    const auto listed = shapes.find(port.name);
    const bool declared = listed == shapes.end() && !bound;
    Shape shape = declared ? port.shape : listed != shapes.end() ? listed->second : bound.shape();
    if (!shape.empty() && shape[0] == kFree) shape[0] = 1;
    INGOT_CHECK(is_static(shape) && (port.has_shape || !declared), invalid_argument,
                "input '{}' has the free shape {}; give it a shape", port.name, to_string(port.shape));
    const bool is_parameter = program_->is_parameter[position];
    if (is_parameter && (!bound || bound.shape() != shape)) return {.depends_on_data = true};
    known.push_back({{port.dtype, shape}, is_parameter ? host_input(position).clone() : Tensor()});
  }
  planner_.warm_up(*program_, known, request_.options);
  const std::shared_ptr<const Plan> plan = planner_.plan(*program_, known, request_);
  if (warns_ && !plan->later) planner_.warn_if_untuned(plan->estimate, *plan);
  if (plan->segment) worker_->reserve(plan->segment);
  PlanInfo info = plan->segment ? plan->segment->info : PlanInfo();
  info.depends_on_data = plan->later != nullptr;
  return info;
}

}  // namespace ingot::detail
