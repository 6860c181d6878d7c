// Meant to run under ThreadSanitizer and AddressSanitizer as well.
#include <malloc.h>

#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "runtime/executor_support.h"

namespace ingot::test {
namespace {

struct StressCase {
  Executable model;
  TensorMap inputs;
  Tensor alone;  ///< The result with nothing else running. Empty if the job must fail.
};

std::vector<StressCase> stress_cases(std::vector<Executor>& executors) {
  const Engine classifier = small_classifier_engine();
  const Engine lookup = lookup_engine();
  const Engine affine = affine_engine();
  std::vector<StressCase> cases;
  const auto add = [&](Executable& model, const Tensor& x, bool succeeds) {
    const TensorMap inputs = {{"x", x}};
    cases.push_back({model, inputs, succeeds ? model.submit(inputs).outputs().at("y") : Tensor()});
  };
  for (Executor& executor : executors) {
    Executable model = executor.prepare(classifier);
    for (const int64_t size : {6, 9, 16}) add(model, random_tensor({size % 4 + 1, 3, size, size}, size), true);
    add(model, random_tensor({1, 5, 8, 8}, 1), false);
    model = executor.prepare(lookup);
    add(model, Tensor::of<int64_t>({3}, {9, 0, 4}), true);
    add(model, Tensor::of<int64_t>({3}, {9, 99, 4}), false);
    model = executor.prepare(affine);
    add(model, random_tensor({7, 4}, 2), true);
  }
  return cases;
}

/// Threads that submit, stage, reorder, chain and cancel jobs at random.
class StressRun {
 public:
  static constexpr int kThreads = 8;

  StressRun() {
    const ExecutorOptions options{.device = executor_device(), .queue_limit = 8, .wait_when_full = true};
    executors_ = Executor::partition(2, options);
    executors_.emplace_back(ExecutorOptions{.device = executor_device(), .cores = 2, .queue_limit = 8});
    cases_ = stress_cases(executors_);
  }

  /// Shuts the executors down once that many jobs have ended, while the threads are still at work.
  void run(int jobs_before_shutdown) {
    std::vector<std::thread> threads;
    for (int seed = 0; seed < kThreads; ++seed) threads.emplace_back([this, seed] { make_jobs(seed); });
    for (int seen = 0; (seen = ended_) < jobs_before_shutdown;) ended_.wait(seen);
    for (Executor& executor : executors_) executor.shutdown();
    stop_ = true;
    for (std::thread& thread : threads) thread.join();
    EXPECT_EQ(ended_, accepted_);
  }

  int succeeded() const { return succeeded_; }
  int failed() const { return failed_; }

 private:
  void check(const StressCase& given, const Job& job) {
    const std::optional<ErrorCode> error = error_code_of(job);
    if (!error) {
      EXPECT_TRUE(given.alone && is_close(job.outputs().at("y"), given.alone));
      ++succeeded_;
    } else if (error != ErrorCode::cancelled) {
      EXPECT_FALSE(given.alone) << fails_with([&] { job.outputs(); }, "\n").message();
      ++failed_;
    }
    ++ended_;
    ended_.notify_one();
  }

  Job exchange_latest(Job job) {
    const std::lock_guard lock(mutex_);
    if (job) std::swap(job, latest_);
    return job ? job : latest_;
  }

  void make_jobs(int seed) {
    std::mt19937 random(seed);
    while (!stop_) {
      StressCase& chosen = cases_[random() % cases_.size()];
      JobOptions options{.on_done = [this, &chosen](const Job& job) { check(chosen, job); }};
      if (const Job other = exchange_latest({})) {
        if (random() % 4 == 0) options.wait_for = {other};
        if (random() % 4 == 0) (random() % 2 ? options.before : options.after) = other;
      }
      const bool staged = random() % 3 == 0;
      Job job;
      try {
        job = staged ? chosen.model.stage(chosen.inputs, options) : chosen.model.submit(chosen.inputs, options);
      } catch (const Error& error) {
        EXPECT_NE(error.code(), ErrorCode::internal);
        std::this_thread::yield();  // a full queue, an impossible place, or the shutdown
        continue;
      }
      ++accepted_;
      exchange_latest(job);
      if (random() % 16 == 0) job.cancel();
      if (staged) {
        for (Executor& executor : executors_) executor.trigger();
      }
      if (random() % 4 == 0) job.wait();
    }
  }

  std::vector<Executor> executors_;
  std::vector<StressCase> cases_;
  std::mutex mutex_;
  Job latest_;
  std::atomic<bool> stop_ = false;
  std::atomic<int> accepted_ = 0;
  std::atomic<int> ended_ = 0;
  std::atomic<int> succeeded_ = 0;
  std::atomic<int> failed_ = 0;
};

TEST(ExecutorStress, EveryJobEndsOnceWithTheBitsItGivesAlone) {
  StressRun stress;
  stress.run(3000);
  EXPECT_GT(stress.succeeded(), 1000);
  EXPECT_GT(stress.failed(), 200);
}

TEST(ExecutorStress, ShutdownComesAtAnyMoment) {
  for (const int jobs : {0, 1, 5, 20, 80}) StressRun().run(jobs);
}

TEST(ExecutorStress, ThreadsPrepareOneEngineAtOnce) {
  const Engine engine = small_classifier_engine();
  const TensorMap inputs = {{"x", random_tensor({1, 3, 12, 12}, 1)}};
  const Tensor want = reference_outputs(engine.graph(), inputs).at("y");
  std::vector<std::jthread> threads;
  for (int i = 0; i < 6; ++i) {
    threads.emplace_back([&, i] {
      Executor executor({.device = executor_device(), .cores = 1 + i % 2});
      EXPECT_TRUE(is_close(executor.prepare(engine).submit(inputs).outputs().at("y"), want, 1e-5));
    });
  }
}

TEST(ExecutorSoak, LosesNoJobAndKeepsNoMemory) {
  constexpr int kJobs = 100'000;
  std::vector<Executor> executors = Executor::partition(2, {.device = executor_device(), .wait_when_full = true});
  const Engine engine = affine_engine();
  std::vector<Executable> models = {executors[0].prepare(engine), executors[1].prepare(engine)};
  std::atomic<int> right = 0;
  Job previous;
  const auto heap_after = [&](int jobs) {
    for (int i = 0; i < jobs; ++i) {
      const auto x = static_cast<float>(i);
      JobOptions options{
          .on_done = [&right, x](const Job& job) { right += job.outputs().at("y").values<float>()[3] == 2 * x + 1; }};
      if (i % 64 == 1) options.wait_for = {previous};
      previous = models[i % 2].submit({{"x", row_of(x)}}, options);
    }
    for (Executor& executor : executors) executor.wait();
    return static_cast<int64_t>(mallinfo2().uordblks);
  };
  const int64_t warm = heap_after(kJobs / 10);
  EXPECT_LT(heap_after(kJobs - kJobs / 10) - warm, kJobs);  // about a byte a job
  EXPECT_EQ(right, kJobs);
}

}  // namespace
}  // namespace ingot::test
