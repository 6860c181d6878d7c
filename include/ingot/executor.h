// Many models at once, each on its own part of a device. All of this is safe to use from any thread.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/context.h"

namespace ingot {

namespace detail {
struct JobState;
struct ExecutableState;
class JobQueue;
}  // namespace detail

/// One run of an `Executable`, and the future of its results. Copies refer to the same job; dropping all of them does
/// not cancel it.
class INGOT_API Job {
 public:
  /// No job. It converts to false.
  Job() = default;
  explicit operator bool() const { return state_ != nullptr; }
  bool operator==(const Job&) const = default;

  /// Waits until the job has succeeded, failed or been cancelled.
  void wait() const;
  /// The same for at most `timeout`, which may be zero. Returns whether the job has ended.
  bool wait_for(std::chrono::nanoseconds timeout) const;
  /// Waits, then returns the outputs or throws the job's error. Outputs that are bound to GPU memory are left out.
  TensorMap outputs() const;
  /// Ends the job with `ErrorCode::cancelled`. Returns false if it has already started.
  bool cancel() const;

 private:
  friend class detail::JobQueue;
  std::shared_ptr<detail::JobState> state_;
};

struct JobOptions {
  /// Puts the job just before, or just after, another of the same executor instead of last.
  Job before = {};
  Job after = {};
  /// Jobs of any executor that must succeed first; if one does not, this job is cancelled. Later jobs keep their order,
  /// so they wait too. With `before` or `after`, these must be older than that job, which rules out deadlock.
  std::vector<Job> wait_for = {};
  /// Called once, when the job has ended in any way: on the executor's thread, or on the one that cancels it. It may
  /// submit jobs, but must not wait for any.
  std::function<void(const Job&)> on_done = {};
};

/// An engine that is prepared for one executor. Copies refer to the same one.
class INGOT_API Executable {
 public:
  /// Binds an input, or the memory that an output is written to, for the jobs that are made from now on.
  void bind(std::string_view name, const Tensor& tensor);
  void bind(std::string_view name, const DeviceBuffer& buffer);
  /// As `Context::pinned_tensor`.
  Tensor pinned_tensor(DType dtype, const Shape& shape);

  /// Queues a job on what is bound, and on `tensors`, which are bound for this job alone. Nothing is copied: the job
  /// reads its inputs when it runs. Mistakes in them are the job's error.
  Job submit(const TensorMap& tensors = {}, const JobOptions& options = {});
  /// The same, but the job is held back until `Executor::trigger`.
  Job stage(const TensorMap& tensors = {}, const JobOptions& options = {});

  const Engine& engine() const;

 private:
  friend class Executor;
  explicit Executable(std::shared_ptr<detail::ExecutableState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::ExecutableState> state_;
};

struct ExecutorOptions {
  Device device = {};
  /// CPU cores or GPU multiprocessors for each executor; 0 means an equal share of the device.
  int cores = 0;
  /// The CPUs, by the system's numbers, to pin a single executor to. It replaces `cores`.
  std::vector<int> cpus = {};
  /// The most jobs that may be queued and not yet started.
  size_t queue_limit = 1024;
  /// Whether a job for a full queue waits for room, or is refused with `ErrorCode::limit_exceeded`.
  bool wait_when_full = false;
};

/// Runs jobs one at a time, in order, on a thread of its own. A job that fails leaves the others running.
class INGOT_API Executor {
 public:
  /// An executor that shares the device with everything else: a plain stream on a GPU, and threads that the system
  /// places on a CPU, unless `cpus` is given.
  explicit Executor(const ExecutorOptions& options = {});
  /// Divides a device among `count` executors: each gets pinned CPU cores, or a group of GPU multiprocessors. They
  /// overlap, with a warning, only if the device is too small.
  static std::vector<Executor> partition(int count, const ExecutorOptions& options = {});

  Executor(Executor&&) noexcept = default;
  Executor& operator=(Executor&& other) noexcept;
  /// Calls `shutdown`.
  ~Executor();

  /// Readies `engine` on the calling thread, and plans for `shapes` as `Context::prepare` does; if that needs shapes
  /// that are not given, the first job does it. The executor's device and cores replace those of `options`.
  Executable prepare(const Engine& engine, const ContextOptions& options = {},
                     const std::map<std::string, Shape>& shapes = {});

  /// Releases every staged job, and returns.
  void trigger();
  /// Waits until no job is running or ready to, and every callback has returned. Staged jobs do not count.
  void wait();
  /// Lets the running job finish, cancels all others and refuses new ones. Call `wait` first to lose none.
  void shutdown();
  /// The same, but interrupts the running job, as `shutdown` does once its own caller is interrupted.
  void abort();

  Device device() const;
  /// How many CPU cores or GPU multiprocessors it uses.
  int cores() const;
  /// The CPUs that it is pinned to, if any.
  std::vector<int> cpus() const;

 private:
  explicit Executor(std::shared_ptr<detail::JobQueue> queue) : queue_(std::move(queue)) {}
  detail::JobQueue& queue() const;
  std::shared_ptr<detail::JobQueue> queue_;
};

}  // namespace ingot
