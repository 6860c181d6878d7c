#include "ingot/executor.h"

#include <algorithm>
#include <variant>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/shape.h"
#include "runtime/context_access.h"
#include "runtime/executor_queue.h"

namespace ingot {

using detail::ContextAccess;
using detail::JobQueue;
using detail::JobState;

namespace detail {

/// Its jobs keep it alive.
struct ExecutableState : std::enable_shared_from_this<ExecutableState> {
  using Bound = std::map<std::string, std::variant<Tensor, DeviceBuffer>, std::less<>>;

  ExecutableState(std::shared_ptr<JobQueue> queue, Context context)
      : queue(std::move(queue)), engine(context.engine()), context(std::move(context)) {}

  void bind(std::string_view name, Bound::mapped_type memory) {
    const auto has_name = [&](const Port& port) { return port.name == name; };
    INGOT_CHECK(std::ranges::any_of(engine.inputs(), has_name) || std::ranges::any_of(engine.outputs(), has_name),
                invalid_argument, "the engine has no input or output called '{}'", name);
    const std::lock_guard lock(bound_mutex);
    std::swap(bound[std::string(name)], memory);  // the old tensor is released after the lock
  }

  Job add_job(const TensorMap& tensors, const JobOptions& options, JobState::Place place) {
    Bound all(tensors.begin(), tensors.end());
    {
      const std::lock_guard lock(bound_mutex);
      all.insert(bound.begin(), bound.end());
    }
    return queue->add([self = shared_from_this(), all = std::move(all)] { return self->run(all); }, options, place);
  }

  TensorMap run(const Bound& all) {
    const std::lock_guard lock(context_mutex);
    context.clear_bindings();  // In a forked child, the parent's job may have left some.
    // Nothing of one job may reach the next, even if it fails.
    const std::unique_ptr<Context, void (*)(Context*)> unbinder(&context,
                                                                [](Context* used) { used->clear_bindings(); });
    for (const auto& entry : all) {
      std::visit([&](const auto& memory) { context.bind(entry.first, memory); }, entry.second);
    }
    context.run();
    TensorMap outputs;
    for (const Port& port : engine.outputs()) {
      const auto given = all.find(port.name);
      const Tensor* destination = given == all.end() ? nullptr : std::get_if<Tensor>(&given->second);
      if (given != all.end() && !destination) continue;
      const Tensor output = context.output(port.name);
      outputs[port.name] = destination && destination->data() == output.data() ? output : output.clone();
    }
    return outputs;
  }

  const std::shared_ptr<JobQueue> queue;
  const Engine engine;
  TurnMutex context_mutex;
  Context context;
  BriefMutex bound_mutex;
  Bound bound;
};

}  // namespace detail

namespace {

/// The device's size, once the options have passed their checks.
int checked_device_cores(const ExecutorOptions& options) {
  constexpr int kMostOversubscribed = 1024;
  const int available = device_info(options.device).cores;
  INGOT_CHECK(options.cores >= 0 && options.cores <= std::max(available, kMostOversubscribed), invalid_argument,
              "an executor cannot have {} cores; {} has {}", options.cores, to_string(options.device), available);
  return available;
}

Slice shared_slice(const ExecutorOptions& options) {
  const int available = checked_device_cores(options);
  const bool is_gpu = options.device.kind == DeviceKind::cuda;
  if (options.cpus.empty()) {
    const int units = options.cores > 0 ? options.cores : available;
    return {options.device, is_gpu ? std::min(units, available) : units, {}, nullptr};
  }
  INGOT_CHECK(!is_gpu, invalid_argument, "'cpus' is for executors on the CPU");
  const std::vector<int> allowed = allowed_cores();
  for (const int id : options.cpus) {
    INGOT_CHECK(std::ranges::count(allowed, id) > 0, invalid_argument, "this process may not use CPU {}", id);
    INGOT_CHECK(std::ranges::count(options.cpus, id) == 1, invalid_argument, "CPU {} is listed twice", id);
  }
  return {options.device, static_cast<int>(options.cpus.size()), options.cpus, nullptr};
}

}  // namespace

void Job::wait() const {
  JobState& job = *JobQueue::state_of(*this);
  std::unique_lock lock(job.mutex);
  if (!job.has_ended) JobQueue::check_may_wait();
  wait_or_throw(job.ended, lock, [&] { return job.has_ended.load(); });
}

bool Job::wait_for(std::chrono::nanoseconds timeout) const {
  constexpr std::chrono::nanoseconds kLongest = std::chrono::years(100);  // more would overflow the clock
  JobState& job = *JobQueue::state_of(*this);
  std::unique_lock lock(job.mutex);
  if (timeout.count() <= 0) return job.has_ended;
  return job.ended.wait_for(lock, std::min(timeout, kLongest), [&] { return job.has_ended.load(); });
}

TensorMap Job::outputs() const {
  wait();
  if (state_->error) throw Error(state_->error->code, state_->error->message);
  return state_->outputs;
}

bool Job::cancel() const { return JobQueue::cancel(JobQueue::state_of(*this)); }

void Executable::bind(std::string_view name, const Tensor& tensor) { state_->bind(name, tensor); }
void Executable::bind(std::string_view name, const DeviceBuffer& buffer) { state_->bind(name, buffer); }
const Engine& Executable::engine() const { return state_->engine; }

Tensor Executable::pinned_tensor(DType dtype, const Shape& shape) {
  const std::lock_guard lock(state_->context_mutex);
  return state_->context.pinned_tensor(dtype, shape);
}

Job Executable::submit(const TensorMap& tensors, const JobOptions& options) {
  return state_->add_job(tensors, options, JobState::Place::released);
}

Job Executable::stage(const TensorMap& tensors, const JobOptions& options) {
  return state_->add_job(tensors, options, JobState::Place::staged);
}

Executor::Executor(const ExecutorOptions& options) : queue_(JobQueue::start(shared_slice(options), options)) {}

std::vector<Executor> Executor::partition(int count, const ExecutorOptions& options) {
  constexpr int kMostExecutors = 4096;
  INGOT_CHECK(count >= 1 && count <= kMostExecutors, invalid_argument,
              "the number of executors must be from 1 to {}, not {}", kMostExecutors, count);
  INGOT_CHECK(options.cpus.empty(), invalid_argument, "'cpus' is for a single executor, not for a partition");
  const int available = checked_device_cores(options);
  std::vector<Executor> executors;
  int64_t used = 0;
  for (Slice& slice : driver_for(options.device.kind).partition(options.device.index, count, options.cores)) {
    used += slice.units;
    if (const auto partition = slice.gpu_partition) {
      const std::shared_ptr<const void> owner = make_process_owned<std::shared_ptr<const void>>(partition);
      slice.gpu_partition = {owner, partition.get()};
    }
    executors.push_back(Executor(JobQueue::start(std::move(slice), options)));
  }
  if (used > available && options.device.kind != DeviceKind::reference) {
    log_message(LogLevel::warning, fmt::format("{} executors use {} cores in all, but {} has {}, so they overlap",
                                               count, used, to_string(options.device), available));
  }
  return executors;
}

Executor& Executor::operator=(Executor&& other) noexcept {
  Executor replaced(std::move(other));
  std::swap(queue_, replaced.queue_);
  return *this;
}

Executor::~Executor() {
  if (queue_) queue_->shutdown();
}

JobQueue& Executor::queue() const {
  INGOT_CHECK(queue_, invalid_argument, "the executor has been moved from");
  return *queue_;
}

Executable Executor::prepare(const Engine& engine, const ContextOptions& options,
                             const std::map<std::string, Shape>& shapes) {
  Context context = ContextAccess::on_slice(engine, options, queue().slice());
  const auto is_settled = [](const Port& port) {
    return port.has_shape && (port.shape.empty() || is_static(std::span(port.shape).subspan(1)));
  };
  if (!shapes.empty() || std::ranges::all_of(engine.inputs(), is_settled)) context.prepare(shapes);
  return Executable(std::make_shared<detail::ExecutableState>(queue_, std::move(context)));
}

void Executor::trigger() { queue().release_staged(); }
void Executor::wait() { queue().wait_until_idle(); }
void Executor::shutdown() { queue().shutdown(); }
void Executor::abort() { queue().abort(); }
Device Executor::device() const { return queue().slice().device; }
int Executor::cores() const { return queue().slice().units; }
std::vector<int> Executor::cpus() const { return queue().slice().cores; }

}  // namespace ingot
