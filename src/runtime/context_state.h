// A context's bindings, its current plan, and its worker.
#pragma once

#include "ingot/context.h"
#include "runtime/runner.h"

namespace ingot::detail {

class ContextState {
 public:
  ContextState(const Engine& engine, const ContextOptions& options, const Slice& slice);

  /// The calls below go through one of these, as in `Call(state)->run()`. In a forked child it refuses the parent's
  /// GPU, and replaces a state that another of the parent's threads was using.
  class Call {
   public:
    explicit Call(std::unique_ptr<ContextState>& state);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() { state_->called_in_ = 0; }

    ContextState* operator->() const { return state_; }

   private:
    ContextState* state_;
  };

  /// False in a forked child for what `Call` refuses or replaces. Such a state must not even be destroyed.
  bool is_sound() const;
  const Engine& engine() const { return engine_; }

  Tensor pinned_tensor(DType dtype, const Shape& shape);

  void bind(std::string_view name, const Held& memory);
  void bind_allocator(std::string_view output, std::function<DeviceBuffer(const Shape&)> allocate);
  void clear_bindings();
  void feed_back(std::string_view output, std::string_view input);
  void release_scratch();
  /// For contexts that the library makes for its own measurements.
  void keep_quiet() { warns_ = false; }
  TensorMap run(const TensorMap& inputs);
  /// A profile, which has `watch.layers`, does not move the state on.
  void run(const Watch& watch);
  void enqueue(void* stream);
  /// Waits for what was enqueued, and throws if it has failed.
  void synchronize();
  double time_ms();
  Tensor output(std::string_view name) const;
  Shape output_shape(std::string_view name);
  PlanInfo prepare(const std::map<std::string, Shape>& shapes);

 private:
  struct Bound {
    bool by_caller = false;
    Held memory;
    std::function<DeviceBuffer(const Shape&)> allocate = {};  ///< Gives an output its memory, for each run.
  };

  /// An output that is fed back.
  struct Feed {
    size_t output = 0;
    std::vector<size_t> inputs;
    Held state;  ///< What the last run gave. No run writes to it.
  };

  const Feed* feed_of(size_t output) const;
  /// Gives each input that the caller has not bound the state that is fed to it.
  void take_states();
  void keep_states();
  size_t output_position(std::string_view name) const;
  Tensor host_input(size_t position) const { return inputs_[position].memory.on_host(*worker_); }
  /// Makes `plan_` the plan for the bound inputs.
  void settle_plan();
  /// Fills `output_memory_` for a static plan. Outputs that the caller has not bound get memory of their own.
  void settle_outputs(bool pinned);
  /// Of one that the caller has bound. It asks the allocator first, if there is one.
  void settle_callers_output(size_t position, const Shape& shape);
  void run_in_stages(const Watch& watch);
  void run_once(const Watch& watch);
  /// If FP16 has overflowed, makes later plans keep the layers at fault in FP32, and says so. Else returns nothing.
  std::string widen_overflowed_layers();

  const Engine engine_;
  const ContextOptions options_;
  const Slice slice_;
  std::atomic<uint32_t> called_in_ = 0;  ///< The `process_generation` of the call that is under way, or 0.
  Planner& planner_;
  PlanRequest request_;
  std::shared_ptr<const Program> program_;
  std::unique_ptr<Worker> worker_;

  std::vector<Bound> inputs_;
  std::vector<Bound> outputs_;
  std::vector<Binding> input_memory_;
  std::vector<Binding> output_memory_;
  std::vector<KnownInput> planned_for_;
  std::shared_ptr<const Plan> plan_;
  std::vector<Feed> feeds_;
  bool has_run_ = false;
  bool warns_ = slice_.device.kind != DeviceKind::reference;
};

}  // namespace ingot::detail
