// Runs a Loop, with its carried and scanned values left on the device.
#include <algorithm>
#include <array>

#include "base/interrupt.h"
#include "ops/loop.h"
#include "runtime/runner.h"

namespace ingot {
namespace {

/// One scanned result, as it grows.
class Stack {
 public:
  explicit Stack(const Value& declared) : dtype_(declared.dtype()), shape_(no_passes_shape(declared)) {}

  /// `items` starts with `passes` of the shape `item`. `expected` is the passes in all, or 0 if that is not known.
  void push(Worker& worker, const Held& items, const Shape& item, int64_t passes, int64_t expected) {
    const int64_t used = element_count(shape_);
    shape_ = after_passes(shape_, item, passes);
    check_shape(shape_, dtype_);
    const int64_t needed = element_count(shape_);
    const size_t element = size_of(dtype_);
    if (!store_ || needed > store_.shape()[0]) {
      const double most = static_cast<double>(limits().tensor_bytes) / static_cast<double>(element);
      const double wanted = expected > 0 ? static_cast<double>(expected) * static_cast<double>(element_count(item))
                                         : 2.0 * static_cast<double>(needed);
      const Held larger(dtype_, {std::max(needed, static_cast<int64_t>(std::min(wanted, most)))}, worker);
      if (store_) worker.copy(larger.binding(), store_.binding(), used * element);
      store_ = larger;
    }
    worker.copy(store_.binding(used * element), items.binding(), (needed - used) * element);
  }

  Held whole() const { return store_ ? store_.start(shape_) : Held(Tensor(dtype_, shape_)); }

 private:
  DType dtype_;
  Shape shape_;
  Held store_;
};

class LoopRun {
 public:
  LoopRun(const Runner& runner, const Plan::DynamicStep& step, std::vector<Held> inputs)
      : runner_(runner),
        worker_(runner.worker),
        loop_(step.loop),
        carried_(attr::carried(step.source.node)),
        arguments_(std::move(inputs)) {
    const Node& node = step.source.node;
    arguments_.resize(std::max<size_t>(arguments_.size(), 2));
    if (arguments_[0]) trips_ = to_ints(arguments_[0].on_host(worker_)).at(0);
    if (arguments_[1] && !is_true(arguments_[1].on_host(worker_))) trips_ = 0;
    const std::vector<Value> declared = attr::body(node).outputs();
    for (size_t i = 1 + carried_; i < declared.size(); ++i) stacks_.emplace_back(declared[i]);
    arguments_[0] = Held(Tensor::scalar(int64_t{0}));
    arguments_[1] = Held(Tensor::scalar(true));
    for (size_t i = 0; i < arguments_.size() && trips_ > 0; ++i) {
      const bool is_inside = i >= 2 + carried_ && node.input(i).constant();
      if (!is_inside) arguments_[i] = arguments_[i].on_device(worker_);
    }
  }

  std::vector<Held> run() {
    if (loop_.joined) run_steadily(*loop_.joined, loop_.joined_passes);
    if (loop_.is_steady) run_steadily(*loop_.body, 1);
    while (iteration_ < trips_) run_one_pass();
    worker_.synchronize();
    std::vector<Held> outputs(arguments_.begin() + 2, arguments_.begin() + 2 + static_cast<ptrdiff_t>(carried_));
    for (const Stack& stack : stacks_) outputs.push_back(stack.whole());
    return outputs;
  }

 private:
  void run_one_pass() {
    count_.add(1);
    arguments_[0] = Held(Tensor::scalar(iteration_++));
    const auto room_for = [&](size_t output, const TensorType& type, const std::vector<Held>& /*inputs*/) {
      return output == 0 && !loop_.only_counts ? Held(Tensor(type.dtype, type.shape.value())) : Held();
    };
    const std::vector<Held> results = runner_.run(loop_.body, arguments_, room_for);
    if (!loop_.only_counts && !is_true(results[0].on_host(worker_))) trips_ = iteration_;
    std::copy_n(results.begin() + 1, carried_, arguments_.begin() + 2);
    for (size_t i = 0; i < stacks_.size(); ++i) {
      const Held& item = results[1 + carried_ + i];
      stacks_[i].push(worker_, item, item.shape(), 1, 0);
    }
  }

  /// Runs `program`, which makes that many passes, for as long as they fit. Its results take turns in two sets of
  /// buffers, so that the worker meets the same addresses again.
  void run_steadily(const Program& program, int64_t passes) {
    if (trips_ - iteration_ < passes) return;
    const std::shared_ptr<const Plan> plan = runner_.plan_for(program, arguments_);
    std::array<std::vector<Held>, 2> results;
    for (std::vector<Held>& set : results) {
      for (const auto& [dtype, shape] : plan->segment_outputs) set.emplace_back(dtype, shape.value(), worker_);
    }
    const std::array outputs = {bindings_of(results[0]), bindings_of(results[1])};
    std::vector<Binding> inputs = bindings_of(arguments_);
    int64_t rounds = 0;
    for (; trips_ - iteration_ >= passes; ++rounds) {
      check_interrupt();
      const std::vector<Held>& made = results.at(rounds % 2);
      worker_.submit(plan->segment, inputs, outputs.at(rounds % 2));
      if (!loop_.only_counts && !is_true(made[0].on_host(worker_)))
        trips_ = to_ints(made.back().on_host(worker_))[0] + 1;
      const int64_t done = std::min(passes, trips_ - iteration_);
      count_.add(done);
      iteration_ += done;
      for (size_t i = 0; i < stacks_.size(); ++i) {
        const Held& items = made[1 + carried_ + i];
        stacks_[i].push(worker_, items, {items.shape().begin() + 1, items.shape().end()}, done, expected_passes());
      }
      inputs[0] = made.back().binding();
      std::copy_n(outputs.at(rounds % 2).begin() + 1, carried_, inputs.begin() + 2);
    }
    const std::vector<Held>& last = results.at((rounds - 1) % 2);
    arguments_[0] = last.back();
    std::copy_n(last.begin() + 1, carried_, arguments_.begin() + 2);
    runner_.tally.add(plan, rounds);
  }

  int64_t expected_passes() const { return loop_.only_counts && trips_ <= limits().loop_iterations ? trips_ : 0; }

  const Runner& runner_;
  Worker& worker_;
  const Plan::Loop& loop_;
  size_t carried_;
  std::vector<Held> arguments_;  ///< Of the next pass.
  std::vector<Stack> stacks_;
  int64_t trips_ = std::numeric_limits<int64_t>::max();
  int64_t iteration_ = 0;
  IterationCount count_;
};

}  // namespace

std::vector<Held> run_loop(const Runner& runner, const Plan::DynamicStep& step, std::vector<Held> inputs) {
  return LoopRun(runner, step, std::move(inputs)).run();
}

}  // namespace ingot
