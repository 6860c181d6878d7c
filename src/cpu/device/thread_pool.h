#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace ingot::cpu {

/// Runs numbered tasks on the calling thread and `size() - 1` others. For one caller at a time.
///
/// Each thread starts on its own consecutive share of the tasks, so that successive layers find their data in the same
/// core's cache, and then takes from the ends of the others' shares. The caller waits for tasks and never for threads,
/// so a thread that the system does not schedule costs nothing unless it is in the middle of a task.
class ThreadPool {
 public:
  /// Thread i is pinned to `cores[i]` if there is such an entry. Thread 0, the caller, is left alone.
  explicit ThreadPool(int threads, const std::vector<int>& cores = {});
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  int size() const { return static_cast<int>(shares_.size()); }

  /// Has the threads stay awake for the next job, if that comes within a few milliseconds.
  void expect_job();

  /// The first task of a thread's share, and so one past the last of the share before.
  static int64_t share_start(int64_t tasks, int thread, int threads) {
    return (tasks * thread + threads - 1) / threads;
  }
  /// The task that lies as far from the other end of the same share.
  int64_t mirrored(int64_t task, int64_t tasks) const {
    const auto thread = static_cast<int>(task * size() / tasks);
    return share_start(tasks, thread, size()) + share_start(tasks, thread + 1, size()) - 1 - task;
  }

  /// Calls `work(task, thread)` for each task below `tasks`, which is less than 2^32. If one throws, or the caller
  /// is interrupted, no more are begun, and the exception is rethrown once the others have ended.
  template <class Work>
  void run(int64_t tasks, const Work& work) {
    dispatch(tasks, &work,
             [](const void* erased, int64_t task, int thread) { (*static_cast<const Work*>(erased))(task, thread); });
  }

  /// Calls `work(first, last, thread)` on ranges that cover [0, count), none shorter than `grain` unless it is the only
  /// one.
  template <class Work>
  void run_ranges(int64_t count, int64_t grain, const Work& work) {
    const int64_t tasks = range_count(count, grain);
    run(tasks, [&](int64_t task, int thread) { work(count * task / tasks, count * (task + 1) / tasks, thread); });
  }

 private:
  using Call = void (*)(const void* work, int64_t task, int thread);
  /// The tasks not yet claimed: the first in the low half, one past the last in the high half.
  struct alignas(64) Share {
    std::atomic<uint64_t> range = 0;
  };

  int64_t range_count(int64_t count, int64_t grain) const;
  void dispatch(int64_t tasks, const void* work, Call call);
  void drain(int thread);
  void serve(int thread);
  void stop();

  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  // A thread reads these only after claiming a task, which keeps the job from ending and being replaced.
  const void* work_ = nullptr;
  Call call_ = nullptr;
  bool flushes_subnormals_ = false;  ///< As the caller does.
  std::exception_ptr error_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;

  /// A number that threads wait on: by spinning at first, then asleep.
  struct alignas(64) Signal {
    std::atomic<uint32_t> value = 0;
    std::atomic<int> sleepers = 0;
    std::atomic<bool> is_expected = false;  ///< A change, so that it is worth spinning for longer.

    /// Returns the value once it is not `old`.
    uint32_t await_change(uint32_t old);
    void wake();
  };
  Signal jobs_started_;
  Signal tasks_left_;
};

}  // namespace ingot::cpu
