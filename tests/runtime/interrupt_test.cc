#include <atomic>
#include <thread>

#include "runtime/executor_support.h"

namespace ingot::test {
namespace {

TEST(Interrupt, StopsARepeatedRunAndLeavesTheContextUsable) {
  for (const int threads : {1, 2}) {
    Context context(small_classifier_engine(), {.threads = threads});
    const Tensor x = random_tensor({2, 3, 32, 32}, 1);
    const Tensor want = context.run({{"x", x}}).at("y");
    {
      const InterruptScope scope([] { return true; });
      // With its memory bound, a run allocates nothing, so only its layers can notice.
      const auto run_forever = [&] {
        while (true) context.run();
      };
      EXPECT_TRUE(fails_with(run_forever, "interrupted"));
    }
    EXPECT_TRUE(is_close(context.run({{"x", x}}).at("y"), want));
  }
}

TEST(Interrupt, AbortStopsTheRunningJob) {
  static std::atomic<bool> has_begun;
  register_custom_op({
      .name = "Endless",
      .infer = [](const Attributes&, std::span<const TensorInfo> inputs) { return std::vector{inputs[0]}; },
      .cpu =
          [](const Attributes&, std::span<const Tensor>, std::span<Tensor>) {
            for (has_begun = true;; std::this_thread::yield()) check_interrupt();
          },
  });
  Graph graph;
  graph.output("y", graph.add("Endless", {graph.input("x", {1, 4})}, {})[0]);
  Executor executor;
  const Job job = executor.prepare(Engine(graph)).submit({{"x", row_of(1)}});
  while (!has_begun) std::this_thread::yield();
  executor.abort();
  EXPECT_EQ(error_code_of(job), ErrorCode::cancelled);
}

}  // namespace
}  // namespace ingot::test
