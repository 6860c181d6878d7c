#include <sched.h>

#include <future>
#include <set>
#include <thread>

#include "runtime/executor_support.h"

namespace ingot::test {
namespace {

class Executors : public testing::Test {
 protected:
  /// Options whose callback adds `name` to `order`.
  JobOptions recorded(char name, JobOptions options = {}) {
    options.on_done = [this, name](const Job&) { order += name; };
    return options;
  }

  static bool has_ended(const Job& job) { return job.wait_for(std::chrono::milliseconds(10)); }

  std::string order;
  const Engine engine = affine_engine();
  const TensorMap one = {{"x", row_of(1)}};
  Executor executor{{.device = executor_device(), .cores = 1}};
  Executable affine = executor.prepare(engine);
  Executor other_executor{{.device = executor_device(), .cores = 1}};
  Executable other_affine = other_executor.prepare(engine);
};

TEST_F(Executors, EachJobKeepsItsOwnOutputs) {
  const Job first = affine.submit(one);
  const Job second = affine.submit({{"x", row_of(5)}});
  EXPECT_TRUE(is_close(second.outputs().at("y"), row_of(11)));
  EXPECT_TRUE(is_close(first.outputs().at("y"), row_of(3)));
}

TEST_F(Executors, StagedJobsWaitForTheTriggerAndRunInTheirPlaces) {
  const Job a = affine.stage(one, recorded('a'));
  const Job b = affine.stage(one, recorded('b'));
  affine.stage(one, recorded('c', {.before = a}));
  affine.stage(one, recorded('d', {.after = a}));
  affine.submit(one, recorded('e'));
  executor.wait();
  EXPECT_FALSE(has_ended(b));
  executor.trigger();
  executor.wait();
  EXPECT_EQ(order, "ecadb");
}

TEST_F(Executors, AJobTakesTheBindingsOfItsMoment) {
  const Tensor destination = row_of(0);
  affine.bind("x", row_of(1));
  const Job unbound_output = affine.stage();
  affine.bind("x", row_of(2));
  affine.bind("y", destination);
  const Job bound_output = affine.stage({}, {.before = unbound_output});
  executor.trigger();
  EXPECT_TRUE(is_close(unbound_output.outputs().at("y"), row_of(3)));
  EXPECT_TRUE(is_close(destination, row_of(5)));
  EXPECT_EQ(bound_output.outputs().at("y").data(), destination.data());
  EXPECT_TRUE(fails_with([&] { affine.bind("z", destination); }, "no input or output called 'z'"));
}

TEST_F(Executors, AnInputDoesNotOutliveItsJob) {
  const auto values = std::make_shared<std::vector<float>>(4);
  affine.submit({{"x", Tensor::wrap(DType::float32, {1, 4}, values->data(), values)}}).wait();
  EXPECT_EQ(values.use_count(), 1);
  EXPECT_EQ(error_code_of(affine.submit()), ErrorCode::invalid_argument);
}

TEST_F(Executors, AJobWaitsForOneOnAnotherExecutor) {
  const Tensor between = affine.pinned_tensor(DType::float32, {1, 4});
  const Job first = affine.stage({{"x", row_of(1)}, {"y", between}});
  const Job second = other_affine.submit({{"x", between}}, {.wait_for = {first}});
  const Job third = other_affine.submit(one);
  EXPECT_FALSE(has_ended(third));
  executor.trigger();
  EXPECT_TRUE(is_close(second.outputs().at("y"), row_of(7)));
  EXPECT_EQ(error_code_of(third), std::nullopt);
}

TEST_F(Executors, AFailureReachesOnlyTheJobsThatWaitForIt) {
  const Job failing = executor.prepare(lookup_engine()).submit({{"x", Tensor::of<int64_t>({1}, {10})}});
  const Job next = affine.submit(one);
  const Job dependent = other_affine.submit(one, {.wait_for = {failing}});
  EXPECT_TRUE(fails_with([&] { failing.outputs(); }, "out of range"));
  EXPECT_TRUE(fails_with([&] { dependent.outputs(); }, "out of range"));
  EXPECT_EQ(error_code_of(dependent), ErrorCode::cancelled);
  EXPECT_TRUE(is_close(next.outputs().at("y"), row_of(3)));
}

TEST_F(Executors, RefuseAnOrderThatCannotBeKept) {
  const Job finished = affine.submit(one);
  finished.wait();
  const Job staged = affine.stage(one);
  const Job elsewhere = other_affine.submit(one, {.wait_for = {staged}});
  EXPECT_TRUE(fails_with([&] { affine.stage(one, {.before = staged, .wait_for = {elsewhere}}); }, "older than"));
  EXPECT_TRUE(fails_with([&] { affine.submit(one, {.before = finished}); }, "already started"));
  EXPECT_TRUE(fails_with([&] { affine.submit(one, {.after = staged}); }, "must be staged too"));
  EXPECT_TRUE(fails_with([&] { other_affine.stage(one, {.before = elsewhere}); }, "already released"));
  EXPECT_TRUE(fails_with([&] { affine.stage(one, {.after = elsewhere}); }, "same executor"));
  EXPECT_TRUE(fails_with([&] { affine.stage(one, {.before = staged, .after = staged}); }, "not both"));
  EXPECT_TRUE(fails_with([&] { affine.stage(one, {.wait_for = {Job()}}); }, "empty"));
  EXPECT_EQ(error_code_of(affine.submit(one, {.after = finished})), std::nullopt);
}

TEST_F(Executors, CancellingAJobLetsTheNextRun) {
  const Job blocked = affine.submit(one, recorded('a', {.wait_for = {other_affine.stage(one)}}));
  const Job next = affine.submit(one);
  EXPECT_TRUE(blocked.cancel());
  EXPECT_EQ(order, "a");
  EXPECT_EQ(error_code_of(blocked), ErrorCode::cancelled);
  EXPECT_EQ(error_code_of(next), std::nullopt);
  EXPECT_FALSE(next.cancel());
}

TEST_F(Executors, AFullQueueRefusesOrWaits) {
  for (const bool waits : {false, true}) {
    Executor small({.device = executor_device(), .cores = 1, .queue_limit = 1, .wait_when_full = waits});
    Executable model = small.prepare(engine);
    model.stage(one, {.wait_for = {affine.stage(one)}});
    EXPECT_TRUE(fails_with([&] { model.submit(one); }, "queue is full"));  // a staged job would never make room
    small.trigger();
    auto submitted = std::async(std::launch::async, [&] { return model.submit(one); });
    if (waits) {
      EXPECT_EQ(submitted.wait_for(std::chrono::milliseconds(10)), std::future_status::timeout);
      executor.trigger();
      EXPECT_EQ(error_code_of(submitted.get()), std::nullopt);
    } else {
      EXPECT_TRUE(fails_with([&] { submitted.get(); }, "queue is full"));
    }
  }
}

TEST_F(Executors, ShutdownEndsEveryJob) {
  const Job never = other_affine.stage(one);
  const Job blocked = affine.submit(one, recorded('a', {.wait_for = {never}}));
  const Job staged = affine.stage(one, recorded('b'));
  executor.shutdown();
  executor.shutdown();
  EXPECT_EQ(order, "ab");
  EXPECT_EQ(error_code_of(blocked), ErrorCode::cancelled);
  EXPECT_EQ(error_code_of(staged), ErrorCode::cancelled);
  EXPECT_TRUE(fails_with([&] { affine.submit(one); }, "shut down"));
}

TEST_F(Executors, ACallbackMaySubmitButNotWait) {
  std::string warning;
  set_log_handler([&](LogLevel, std::string_view message) { warning = message; });
  affine.submit(one, {.on_done = [&](const Job& job) {
                  affine.submit({{"x", job.outputs().at("y")}}, recorded('a')).wait();
                }});
  executor.wait();
  set_log_handler({});
  EXPECT_EQ(order, "a");
  EXPECT_EQ(warning, "a job's callback failed: an executor's callback cannot wait for jobs");
}

TEST_F(Executors, ACallbackMayDestroyItsExecutor) {
  auto doomed = std::make_unique<Executor>(ExecutorOptions{.device = executor_device(), .cores = 1});
  Executable model = doomed->prepare(engine);
  const Job gate = affine.stage(one);
  model.submit(one, {.wait_for = {gate}, .on_done = [&](const Job&) { doomed.reset(); }});
  const Job dropped = model.submit(one);
  executor.trigger();
  EXPECT_EQ(error_code_of(dropped), ErrorCode::cancelled);
}

TEST(ExecutorSlices, ArePinnedToDifferentCpus) {
  const int count = std::min(device_info("cpu").cores, 4);
  std::set<int> used;
  for (Executor& executor : Executor::partition(count, {.cores = 1})) {
    cpu_set_t mask;
    const auto read_mask = [&](const Job&) { sched_getaffinity(0, sizeof(mask), &mask); };
    executor.prepare(affine_engine()).submit({{"x", row_of(1)}}, {.on_done = read_mask});
    executor.wait();
    EXPECT_EQ(CPU_COUNT(&mask), 1);
    EXPECT_TRUE(CPU_ISSET(executor.cpus().at(0), &mask));
    EXPECT_EQ(Executor({.cpus = executor.cpus()}).cpus(), executor.cpus());
    used.insert(executor.cpus()[0]);
  }
  EXPECT_EQ(used.size(), count);
}

TEST(ExecutorSlices, GiveTheReferenceResults) {
  const Engine engine = small_classifier_engine();
  const TensorMap inputs = {{"x", random_tensor({2, 3, 20, 20}, 1)}};
  const Tensor want = reference_outputs(engine.graph(), inputs).at("y");
  for (Executor& executor : Executor::partition(2, {.device = executor_device()})) {
    EXPECT_EQ(executor.device(), executor_device());
    Executable model = executor.prepare(engine, {.allow_fallback = false}, {{"x", {2, 3, 20, 20}}});
    EXPECT_TRUE(is_close(model.submit(inputs).outputs().at("y"), want, 1e-5));
  }
}

TEST(ExecutorSlices, RefuseImpossibleOptions) {
  EXPECT_TRUE(fails_with([] { Executor::partition(0); }, "from 1 to"));
  EXPECT_TRUE(fails_with([] { Executor::partition(1, {.cores = -1}); }, "-1 cores"));
  EXPECT_TRUE(fails_with([] { Executor::partition(1, {.cores = 1 << 30}); }, "cores"));
  EXPECT_TRUE(fails_with([] { Executor({.cpus = {1 << 20}}); }, "may not use CPU"));
  EXPECT_TRUE(fails_with([] { Executor({.queue_limit = 0}); }, "at least 1"));
}

}  // namespace
}  // namespace ingot::test
