#include "runtime/executor_queue.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/machine.h"

namespace ingot::detail {
namespace {

thread_local const JobQueue* thread_queue = nullptr;
thread_local uint32_t thread_queue_generation = 0;

/// The queue whose thread this is, if any. In a child that a callback has forked, the thread is like any other.
const JobQueue* served_queue() { return thread_queue_generation == process_generation() ? thread_queue : nullptr; }

bool is_free_to_start(const JobState& job) {
  return std::all_of(job.prerequisites.begin(), job.prerequisites.end(), [](const auto& other) {
    const std::lock_guard lock(other->mutex);
    return other->has_ended.load();
  });
}

/// Every prerequisite has ended, so their errors no longer change.
void check_prerequisites(const JobState& job) {
  for (const auto& other : job.prerequisites) {
    if (!other->error) continue;
    // Passing a cancellation on as it is keeps the message short at the end of a long chain.
    const bool cancelled = other->error->code == ErrorCode::cancelled;
    fail(ErrorCode::cancelled, "{}{}",
         cancelled ? "" : "a job that this one waits for has failed: ", other->error->message);
  }
}

}  // namespace

void JobState::repair_after_fork() {
  repair.if_forked([&] {
    renew(mutex, ended, work, prerequisites, on_done, waiting_queues);
    place = Place::taken;
    if (has_ended) return;
    renew(outputs, error);
    error = Failure{ErrorCode::cancelled, "the job was submitted before the fork, so only the parent runs it"};
    has_ended = true;
  });
}

JobQueue::JobQueue(Slice slice, const ExecutorOptions& options)
    : slice_(std::move(slice)), limit_(options.queue_limit), wait_when_full_(options.wait_when_full) {
  INGOT_CHECK(limit_ > 0, invalid_argument, "an executor's queue limit must be at least 1");
}

JobQueue::~JobQueue() {
  const std::unique_lock lock = locked();
  // It was shut down from one of its own callbacks, and this is the last that its thread does.
  if (thread_.joinable()) thread_.detach();
}

std::shared_ptr<JobQueue> JobQueue::start(Slice slice, const ExecutorOptions& options) {
  auto queue = std::make_shared<JobQueue>(std::move(slice), options);
  queue->start_thread();
  return queue;
}

void JobQueue::start_thread() {
  try {
    thread_ = std::thread([queue = shared_from_this()] { queue->serve(); });
  } catch (const std::system_error& error) {
    fail(ErrorCode::out_of_memory, "cannot start an executor's thread: {}", error.what());
  }
  if (!slice_.cores.empty()) pin(thread_, slice_.cores[0]);
}

std::unique_lock<std::mutex> JobQueue::locked() {
  repair_.if_forked([&] { renew(mutex_, has_work_, progressed_, jobs_, released_, busy_, joined_, thread_); });
  return std::unique_lock(mutex_);
}

const std::shared_ptr<JobState>& JobQueue::state_of(const Job& job) {
  INGOT_CHECK(job, invalid_argument, "the job is empty");
  job.state_->repair_after_fork();
  return job.state_;
}

void JobQueue::check_may_wait() {
  INGOT_CHECK(!served_queue(), invalid_argument, "an executor's callback cannot wait for jobs");
}

void JobQueue::wait_for_room(std::unique_lock<std::mutex>& lock) {
  // Staged jobs make no room by themselves, and neither does an executor that is waiting here.
  if (wait_when_full_ && !served_queue()) {
    wait_or_throw(progressed_, lock, [&] { return jobs_.size() < limit_ || released_ == 0; });
  }
  INGOT_CHECK(!stopping_, cancelled, "the executor has been shut down");
  INGOT_CHECK(jobs_.size() < limit_, limit_exceeded, "the executor's queue is full, with {} jobs", limit_);
}

JobList::iterator JobQueue::find_position(JobState& job, const JobOptions& options) {
  using Place = JobState::Place;
  static std::atomic<uint64_t> jobs_made;
  job.age_rank = ++jobs_made;
  if (!options.before && !options.after) return jobs_.end();

  INGOT_CHECK(!options.before || !options.after, invalid_argument, "give a job 'before' or 'after', not both");
  const JobState& other = *state_of(options.before ? options.before : options.after);
  INGOT_CHECK(!other.queue.owner_before(job.queue) && !job.queue.owner_before(other.queue), invalid_argument,
              "'before' and 'after' take a job of the same executor; 'wait_for' takes any");
  if (options.before) {
    INGOT_CHECK(other.place != Place::taken, invalid_argument, "the job to go before has already started");
    INGOT_CHECK(other.place == Place::staged || job.place == Place::released, invalid_argument,
                "a staged job cannot go before one that is already released");
  } else {
    if (other.place == Place::taken) return jobs_.end();
    INGOT_CHECK(other.place == Place::released || job.place == Place::staged, invalid_argument,
                "a job that goes after a staged one must be staged too");
  }
  job.age_rank = other.age_rank;
  for (const auto& prerequisite : job.prerequisites) {
    INGOT_CHECK(prerequisite->age_rank < job.age_rank, invalid_argument,
                "a job that goes before or after another can wait only for jobs older than that one");
  }
  return options.before ? other.position : std::next(other.position);
}

Job JobQueue::add(std::function<TensorMap()> work, const JobOptions& options, JobState::Place place) {
  Job handle;
  handle.state_ = std::make_shared<JobState>();
  JobState& job = *handle.state_;
  job.queue = weak_from_this();
  job.place = place;
  job.work = std::move(work);
  job.on_done = options.on_done;
  for (const Job& other : options.wait_for) {
    JobState& prerequisite = *job.prerequisites.emplace_back(state_of(other));
    const std::lock_guard lock(prerequisite.mutex);
    if (!prerequisite.has_ended) prerequisite.waiting_queues.push_back(job.queue);
  }

  std::unique_lock lock = locked();
  wait_for_room(lock);
  if (!thread_.joinable()) start_thread();
  job.position = jobs_.insert(find_position(job, options), handle.state_);
  if (place == JobState::Place::released) ++released_;
  lock.unlock();
  has_work_.notify_one();
  return handle;
}

void JobQueue::release_staged() {
  const std::unique_lock lock = locked();
  for (const auto& job : jobs_) job->place = JobState::Place::released;
  released_ = jobs_.size();
  has_work_.notify_one();
}

void JobQueue::wait_until_idle() {
  check_may_wait();
  std::unique_lock lock = locked();
  wait_or_throw(progressed_, lock, [&] { return released_ == 0 && !busy_; });
}

std::shared_ptr<JobState> JobQueue::take(JobState& job) {
  if (std::exchange(job.place, JobState::Place::taken) == JobState::Place::released) --released_;
  std::shared_ptr<JobState> taken = std::move(*job.position);
  jobs_.erase(job.position);
  progressed_.notify_all();
  return taken;
}

bool JobQueue::cancel(const std::shared_ptr<JobState>& job) {
  const std::shared_ptr<JobQueue> queue = job->queue.lock();
  if (!queue) return false;
  {
    const std::unique_lock lock = queue->locked();
    if (job->place == JobState::Place::taken) return false;
    queue->take(*job);
    queue->has_work_.notify_one();
  }
  end(job, {}, Failure{ErrorCode::cancelled, "the job was cancelled"});
  return true;
}

void JobQueue::shutdown() {
  JobList dropped;
  {
    const std::unique_lock lock = locked();
    stopping_ = true;
    while (!jobs_.empty()) dropped.push_back(take(*jobs_.front()));
    has_work_.notify_one();
  }
  for (const auto& job : dropped) end(job, {}, Failure{ErrorCode::cancelled, "the executor was shut down"});
  if (served_queue() == this) return;
  if (std::unique_lock lock = locked(); !wait_unless_interrupted(progressed_, lock, [&] { return !busy_; })) {
    aborted_ = true;
  }
  std::call_once(joined_, [&] {
    if (thread_.joinable()) thread_.join();
  });
}

void JobQueue::abort() {
  aborted_ = true;
  shutdown();
}

std::shared_ptr<JobState> JobQueue::take_next() {
  if (served_queue() != this) return nullptr;
  std::unique_lock lock = locked();
  busy_ = false;
  if (released_ == 0) progressed_.notify_all();
  while (!stopping_) {
    const auto first = std::find_if(jobs_.begin(), jobs_.end(),
                                    [](const auto& job) { return job->place == JobState::Place::released; });
    if (first != jobs_.end() && is_free_to_start(**first)) {
      busy_ = true;
      return take(**first);
    }
    has_work_.wait(lock);
  }
  return nullptr;
}

void JobQueue::serve() {
  thread_queue = this;
  thread_queue_generation = process_generation();
  pthread_setname_np(pthread_self(), "ingot-executor");
  while (const std::shared_ptr<JobState> job = take_next()) {
    TensorMap outputs;
    std::optional<Failure> error;
    try {
      check_prerequisites(*job);
      const InterruptScope scope([this] { return aborted_.load(); });
      outputs = job->work();
    } catch (...) {
      error = current_failure();
    }
    end(job, std::move(outputs), std::move(error));
  }
}

void JobQueue::end(const std::shared_ptr<JobState>& job, TensorMap outputs, std::optional<Failure> error) {
  job->work = nullptr;
  job->prerequisites.clear();
  std::vector<std::weak_ptr<JobQueue>> waiting;
  {
    const std::lock_guard lock(job->mutex);
    job->outputs = std::move(outputs);
    job->error = std::move(error);
    job->has_ended = true;
    waiting.swap(job->waiting_queues);
  }
  job->ended.notify_all();
  for (const auto& entry : waiting) {
    if (const std::shared_ptr<JobQueue> queue = entry.lock()) {
      const std::unique_lock lock = queue->locked();
      queue->has_work_.notify_one();
    }
  }
  const auto on_done = std::exchange(job->on_done, nullptr);
  if (!on_done) return;
  Job handle;
  handle.state_ = job;
  try {
    on_done(handle);
  } catch (...) {
    log_message(LogLevel::warning, fmt::format("a job's callback failed: {}", current_failure().message));
  }
}

}  // namespace ingot::detail
