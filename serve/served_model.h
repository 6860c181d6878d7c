// One model of the server: its file, its queue, and the executors that run its batches.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "ingot/executor.h"
#include "results.h"
#include "statistics.h"

namespace ingot::serve {

struct ServeOptions : cli::Options {
  cli::ResultOptions results;
  int64_t batch_size = 16;
  double batch_delay_ms = 0;
  int64_t queue_limit = 1024;
};

/// What one reading of the model's file gave. Requests keep to the version that they were parsed for.
struct Version {
  Version(const ServeOptions& options, cli::Model model, std::vector<Executor>& executors);

  Engine engine;
  cli::Results results;
  Preprocessing pictures;
  /// Whether its first axis is a free batch of independent samples.
  bool has_free_batch = false;
  cli::Batching batching;               ///< Under its model's lock.
  std::vector<Executable> executables;  ///< One for each executor.
};

struct Request {
  std::shared_ptr<Version> version;
  TensorMap inputs;
  /// Called once, on any thread, with the outputs or else an exception.
  std::function<void(const TensorMap&, const std::exception_ptr&)> answer;
  Clock::time_point arrived = Clock::now();
  bool runs_alone = false;
};

/// Any thread may use it.
class ServedModel {
 public:
  ServedModel(ServeOptions options, std::vector<Executor> executors);
  ServedModel(const ServedModel&) = delete;
  ServedModel& operator=(const ServedModel&) = delete;
  ~ServedModel();

  const std::string& name() const { return name_; }
  std::shared_ptr<Version> version() const;
  size_t queued() const;
  /// False if the queue is full.
  bool submit(Request request);
  /// If its files have changed. On an error it says so, and the old version stays. For one thread at a time.
  void reload();

  Statistics statistics;

 private:
  using Batch = std::vector<Request>;

  std::string stamp_of_files() const;
  std::shared_ptr<Version> read_version();
  /// These two hold the lock. The first returns when the oldest request that is left will have waited long enough.
  Clock::time_point dispatch();
  /// Where in the queue the requests are that can run with its first.
  std::vector<size_t> gather(int64_t& rows);
  void start(size_t executor, Batch batch, int64_t rows);
  void finish(size_t executor, Batch& batch, const Job& job, Clock::time_point started, bool was_joined);

  const ServeOptions options_;
  const std::string name_;
  std::string stamp_;
  mutable std::recursive_mutex mutex_;
  std::condition_variable_any wake_;
  std::shared_ptr<Version> version_;
  std::deque<Request> queue_;
  std::vector<int> in_flight_;  ///< By executor.
  bool is_stopping_ = false;
  std::vector<Executor> executors_;
  std::thread timer_;  ///< Only with a delay.
};

}  // namespace ingot::serve
