// The order in which an executor's jobs run, and the thread that runs them. It knows nothing of engines.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "base/failure.h"
#include "base/fork.h"
#include "ingot/executor.h"
#include "runtime/backend.h"

namespace ingot::detail {

using JobList = std::list<std::shared_ptr<JobState>>;

struct JobState {
  JobState() = default;
  JobState(const JobState&) = delete;
  JobState& operator=(const JobState&) = delete;
  ~JobState() { repair_after_fork(); }

  /// In a forked child, ends the job as cancelled unless it has ended. It is the parent's to run and to call back.
  void repair_after_fork();

  ForkRepair repair;
  std::weak_ptr<JobQueue> queue;
  /// Never falls along a queue, and is above that of every job waited for. So no jobs can wait for each other.
  uint64_t age_rank = 0;

  // Under the queue's mutex while the job is queued, and then the business of whoever took it out.
  enum class Place { staged, released, taken };
  Place place = Place::staged;
  JobList::iterator position;
  std::function<TensorMap()> work;
  std::vector<std::shared_ptr<JobState>> prerequisites;
  std::function<void(const Job&)> on_done;

  /// Guards the rest. It may be locked while a queue's mutex is held, but not the other way round.
  std::mutex mutex;
  std::condition_variable ended;
  std::atomic<bool> has_ended = false;  ///< Set last, so that a forked child can go by it without the lock.
  TensorMap outputs;
  std::optional<Failure> error;
  std::vector<std::weak_ptr<JobQueue>> waiting_queues;
};

/// No job's work or callback is run or destroyed under a lock: either may call back in, or take Python's lock.
class JobQueue : public std::enable_shared_from_this<JobQueue> {
 public:
  /// The thread keeps the queue alive until `shutdown`.
  static std::shared_ptr<JobQueue> start(Slice slice, const ExecutorOptions& options);
  JobQueue(Slice slice, const ExecutorOptions& options);
  ~JobQueue();

  Job add(std::function<TensorMap()> work, const JobOptions& options, JobState::Place place);
  void release_staged();
  void wait_until_idle();
  void shutdown();
  void abort();
  const Slice& slice() const { return slice_; }

  /// Throws for an empty job.
  static const std::shared_ptr<JobState>& state_of(const Job& job);
  static bool cancel(const std::shared_ptr<JobState>& job);
  /// Throws on an executor's own thread, where waiting could never end.
  static void check_may_wait();

 private:
  /// Locks `mutex_`. A forked child gets an empty queue, whose thread starts with its first job.
  std::unique_lock<std::mutex> locked();
  void start_thread();
  void wait_for_room(std::unique_lock<std::mutex>& lock);
  JobList::iterator find_position(JobState& job, const JobOptions& options);
  std::shared_ptr<JobState> take(JobState& job);
  std::shared_ptr<JobState> take_next();
  void serve();
  static void end(const std::shared_ptr<JobState>& job, TensorMap outputs, std::optional<Failure> error);

  const Slice slice_;
  const size_t limit_;
  const bool wait_when_full_;

  ForkRepair repair_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable progressed_;  ///< There is more room, or the thread has gone idle.
  JobList jobs_;
  size_t released_ = 0;
  bool busy_ = false;
  bool stopping_ = false;
  std::atomic<bool> aborted_ = false;

  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace ingot::detail
