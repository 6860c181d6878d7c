#include "cuda/device/worker.h"

#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/shape.h"
#include "cuda/device/block_pool.h"
#include "cuda/device/loans.h"
#include "cuda/device/overflow.h"
#include "cuda/device/staging.h"

namespace ingot::cuda {
namespace {

constexpr size_t kMostReplays = 512;
constexpr size_t kMostReplaysOfOne = 16;

/// A segment bound to one set of addresses.
struct Replay {
  Worker::SegmentPtr segment;
  BoundSegment bound;
  /// Buffers of the caller's that are seen once may never come again, so they get a graph only the second time.
  bool worth_a_graph = false;
  Owned graph = {};
  /// A second graph also holds the first transfers that were asked for. Others are launched around the bare one.
  Owned whole_graph = {};
  Transfers whole_transfers = {};

  bool runs_as_graph() const {
    return worth_a_graph && bound.segment().only_kernels && !bound.segment().program.steps.empty() &&
           GraphBuilder::available();
  }
};

const GpuSegment& gpu_segment(const Worker::SegmentPtr& segment) { return static_cast<const GpuSegment&>(*segment); }

class GpuWorker : public Worker {
 public:
  GpuWorker(const Gpu& gpu, const Slice& slice)
      : gpu_(gpu),
        on_slice_(slice.units < gpu.info().cores),
        partition_(std::static_pointer_cast<const Partition>(slice.gpu_partition)),
        context_(gpu.context()),
        status_(gpu.allocate_pinned(sizeof(RunStatus))),
        mailbox_(gpu),
        pool_(gpu) {
    const ContextScope scope(context_);
    stream_ = make_stream(gpu, partition_.get());
    queued_ = make_event(gpu, false);
    stopwatch_.emplace(gpu);
    memory_.status = std::construct_at(static_cast<RunStatus*>(status_.get()));
  }

  ~GpuWorker() override {
    const BesideCaptures beside_captures(driver_);
    if (queued_segment_) driver_.synchronize_event(queued_.get());
    driver_.synchronize_stream(stream_.get());  // a run returns just before its last kernel does
    free_returned_loans();
  }

  /// The arena is followed by room for the inputs and outputs that are in host memory.
  void reserve(const SegmentPtr& segment) override {
    const Program& program = gpu_segment(segment).program;
    size_t bytes = program.memory.arena_bytes + program.scratch_bytes;
    for (const int slot : program.schedule.inputs) bytes += staged_bytes(program.schedule.slot(slot));
    for (const int slot : program.schedule.outputs) bytes += staged_bytes(program.schedule.slot(slot));
    if (arena_ && bytes <= arena_bytes_) return;
    drop_arena();
    arena_ = gpu_.allocate(bytes);
    arena_bytes_ = bytes;
  }

  void release() override {
    drop_arena();
    pool_.release_free_blocks();
  }

  std::shared_ptr<void> allocate(size_t bytes) override { return pool_.allocate(bytes); }

  void submit(const SegmentPtr& segment, Bindings inputs, Bindings outputs) override {
    const ContextScope scope(context_);
    // The status has room for the findings of one segment.
    if (submitted_ != segment) finish_submitted();
    Replay& replay = bind(segment, inputs, outputs);
    submitted_ = segment;
    ++submitted_runs_;
    replay.bound.run_transfers(send_inputs(replay.bound, inputs, on_slice_, stream_.get()), stream_.get());
    launch(replay, stream_.get());
  }

  void run(const SegmentPtr& segment, Bindings inputs, Bindings outputs, const Probe* probe) override {
    const ContextScope scope(context_);
    synchronize();
    Replay& replay = bind(segment, inputs, outputs);
    const Transfers transfers{send_inputs(replay.bound, inputs, on_slice_, stream_.get()),
                              mailbox_.fill(replay.bound, outputs)};
    if (probe) {
      replay.bound.run_transfers(transfers.before, stream_.get());
      run_watched(replay, *probe);
      replay.bound.run_transfers(transfers.after, stream_.get());
    } else {
      launch(replay, stream_.get(), transfers);
    }
    if (transfers.after.empty()) copy_outputs(replay.bound, outputs, stream_.get());
    if (transfers.after.empty() || !mailbox_.arrives_soon())
      check(api().synchronize_stream(stream_.get()), "run on the GPU");
    if (!transfers.after.empty()) mailbox_.empty(replay.bound, outputs);
    check_status(segment);
  }

  double time_ms(const SegmentPtr& segment, Bindings inputs, Bindings outputs) override {
    const ContextScope scope(context_);
    synchronize();
    Replay& replay = bind(segment, inputs, outputs);
    bare_graph(replay);  // so that its making is not timed
    stopwatch_->time(stream_.get(), [&] { launch(replay, stream_.get()); });
    const double milliseconds = stopwatch_->milliseconds();
    check_status(segment);
    return milliseconds;
  }

  void enqueue(const SegmentPtr& segment, Bindings inputs, Bindings outputs, void* stream) override {
    const ContextScope scope(context_);
    Replay& replay = bind(segment, inputs, outputs);
    int capturing = 0;
    Handle callers_graph = nullptr;
    check(api().capture_info(stream, &capturing, nullptr, &callers_graph, nullptr, nullptr), "use the caller's stream");
    if (capturing) {
      lend_to_graph(callers_graph, all_that_is_used(gpu_segment(segment), outputs));
      captured_segment_ = segment;
    } else {
      free_returned_loans();
    }
    // Runs share the arena, so one on another stream must be over first.
    if (queued_segment_ && !capturing) check(api().wait_event(stream, queued_.get(), 0), "use the caller's stream");
    replay.bound.run_transfers(send_inputs(replay.bound, inputs, on_slice_, stream), stream);
    if (capturing) {
      replay.bound.capture_steps(stream);
    } else {
      launch(replay, stream);
    }
    copy_outputs(replay.bound, outputs, stream);
    if (capturing) return;
    check(api().record_event(queued_.get(), stream), "use the caller's stream");
    queued_segment_ = segment;
  }

  void synchronize() override {
    free_returned_loans();
    finish_submitted();
    wait_for_queued_work();
    if (const SegmentPtr last = queued_segment_ ? std::exchange(queued_segment_, nullptr) : captured_segment_)
      check_status(last);
  }

  bool has_overflowed() const override {
    const SegmentPtr& last = queued_segment_ ? queued_segment_ : captured_segment_;
    return !overflows_.empty() || (last && has_overflows(gpu_segment(last).program, *memory_.status));
  }

  std::vector<std::string> take_overflows() override { return std::exchange(overflows_, {}); }

  Tensor pinned_tensor(DType dtype, const Shape& shape) override {
    check_shape(shape, dtype);
    INGOT_CHECK(is_static(shape), invalid_argument, "a tensor cannot have the free shape {}", to_string(shape));
    const size_t bytes = element_count(shape) * size_of(dtype);
    const Owned memory = gpu_.allocate_pinned(bytes);
    std::fill_n(static_cast<std::byte*>(memory.get()), bytes, std::byte{0});
    std::erase_if(pinned_, [](const auto& entry) { return entry.second.expired(); });
    pinned_[memory.get()] = memory;
    return Tensor::wrap(dtype, shape, memory.get(), memory);
  }

  void copy(Binding to, Binding from, size_t bytes) override {
    const ContextScope scope(context_);
    if (bytes > 0) check(api().copy(to.data, from.data, bytes, stream_.get()), "copy to or from the GPU");
    is_copying_ = true;
    if (!to.on_device || !from.on_device) finish_submitted();
  }

 private:
  void drop_arena() {
    wait_for_queued_work();
    replays_.clear();
    arena_.reset();
  }

  void finish_submitted() {
    if (!submitted_ && !is_copying_) return;
    const ContextScope scope(context_);
    const SegmentPtr segment = std::exchange(submitted_, nullptr);
    const bool was_repeated = std::exchange(submitted_runs_, 0) > 1;
    is_copying_ = false;
    check(api().synchronize_stream(stream_.get()), "run on the GPU");
    if (segment) check_status(segment, was_repeated);
  }

  void wait_for_queued_work() const {
    if (!queued_segment_) return;
    const BesideCaptures beside_captures(api());
    check(api().synchronize_event(queued_.get()), "run on the GPU");
  }

  /// What a run of `segment` points to, apart from the caller's own buffers.
  Loan all_that_is_used(const GpuSegment& segment, Bindings outputs) const {
    Loan loan = {arena_, status_};
    loan.insert(loan.end(), segment.constants.begin(), segment.constants.end());
    for (Owned& module : segment.kernels.modules()) loan.push_back(std::move(module));
    for (const Binding& output : outputs) {
      if (const auto found = pinned_.find(output.data); found != pinned_.end()) loan.push_back(found->second.lock());
    }
    return loan;
  }

  void check_status(const SegmentPtr& segment, bool was_repeated = false) {
    const Program& program = gpu_segment(segment).program;
    for (std::string& name : cuda::take_overflows(program, *memory_.status, was_repeated)) {
      if (std::ranges::count(overflows_, name) == 0) overflows_.push_back(std::move(name));
    }
    const int status = std::exchange(memory_.status->bad_index, 0);
    if (status == 0) return;
    const std::vector<Layer>& layers = program.schedule.layers;
    const Layer& layer = layers[std::min<size_t>(status, layers.size()) - 1];
    fail(ErrorCode::invalid_argument, "'{}' ({}): an index is out of range{}", layer.name, layer.operators(),
         layer.is<work::Regions>() ? ", or a region needs too many samples" : "");
  }

  /// A wrong pointer would otherwise end in a fault that the whole process cannot recover from.
  static void check_device_buffers(const Schedule& schedule, const std::vector<int>& slots, Bindings bindings) {
    constexpr int kRangeStart = 11;
    for (size_t i = 0; i < slots.size(); ++i) {
      void* start = nullptr;
      if (!bindings[i].on_device || bytes_of(schedule.slot(slots[i])) == 0) continue;
      INGOT_CHECK(api().pointer_attribute(&start, kRangeStart, bindings[i].data) == 0, invalid_argument,
                  "'{}' is bound to an address that is not GPU memory", schedule.slot(slots[i]).name);
    }
  }

  Replay& bind(const SegmentPtr& segment, Bindings inputs, Bindings outputs) {
    reserve(segment);
    const Program& program = gpu_segment(segment).program;
    memory_.arena = static_cast<std::byte*>(arena_.get());
    std::byte* staging = memory_.arena + program.memory.arena_bytes + program.scratch_bytes;
    bool all_staged = true;
    const auto place = [&](const std::vector<int>& slots, Bindings bindings, std::vector<void*>& pointers) {
      pointers.resize(slots.size());
      for (size_t i = 0; i < slots.size(); staging += staged_bytes(program.schedule.slot(slots[i++]))) {
        pointers[i] = bindings[i].on_device ? bindings[i].data : staging;
        all_staged = all_staged && !bindings[i].on_device;
      }
    };
    place(program.schedule.inputs, inputs, memory_.inputs);
    place(program.schedule.outputs, outputs, memory_.outputs);

    const auto found = std::find_if(replays_.begin(), replays_.end(), [&](const Replay& replay) {
      return replay.segment == segment && replay.bound.memory() == memory_;
    });
    if (found != replays_.end()) {
      replays_.splice(replays_.begin(), replays_, found);
      found->worth_a_graph = true;
      return *found;
    }
    check_device_buffers(program.schedule, program.schedule.inputs, inputs);
    check_device_buffers(program.schedule, program.schedule.outputs, outputs);
    if (std::ranges::count(replays_, segment, &Replay::segment) == kMostReplaysOfOne) {
      replays_.erase(
          std::next(std::ranges::find(replays_.rbegin(), replays_.rend(), segment, &Replay::segment)).base());
    } else if (replays_.size() == kMostReplays) {
      wait_for_queued_work();  // it may hold the last claim on weights in use
      replays_.pop_back();
    }
    return replays_.emplace_front(Replay{segment, BoundSegment(gpu_segment(segment), memory_), all_staged});
  }

  /// Null while the steps are launched one by one.
  Handle bare_graph(Replay& replay) const {
    if (!replay.graph && replay.runs_as_graph()) replay.graph = replay.bound.as_graph(partition_.get(), {});
    return replay.graph.get();
  }

  void launch(Replay& replay, Handle stream, const Transfers& transfers = {}) const {
    if (!replay.whole_graph && replay.runs_as_graph() && transfers != Transfers()) {
      replay.whole_graph = replay.bound.as_graph(partition_.get(), transfers);
      replay.whole_transfers = transfers;
    }
    if (replay.whole_graph && transfers == replay.whole_transfers)
      return check(api().launch_graph(replay.whole_graph.get(), stream), "launch a CUDA graph");

    const Handle graph = bare_graph(replay);
    replay.bound.run_transfers(transfers.before, stream);
    if (graph) {
      check(api().launch_graph(graph, stream), "launch a CUDA graph");
    } else {
      replay.bound.run_steps(stream);
    }
    replay.bound.run_transfers(transfers.after, stream);
  }

  void run_watched(Replay& replay, const Probe& probe) const {
    const Program& program = gpu_segment(replay.segment).program;
    const PlanInfo& info = replay.segment->info;
    // A run ahead of the timed one keeps the GPU busy while the host queues, so the times hold no waiting for the host.
    if (probe.layer_milliseconds) launch(replay, stream_.get());
    std::vector<Stopwatch> stopwatches;
    for (size_t step = 0; step < program.steps.size(); ++step) stopwatches.emplace_back(gpu_);
    for (size_t step = 0; step < program.steps.size(); ++step) {
      stopwatches[step].time(stream_.get(), [&] { replay.bound.run_step(step, stream_.get()); });
      for (const int index : program.schedule.layers[step].outputs) {
        const Slot& slot = program.schedule.slot(index);
        if (!probe.observer || !slot.in_source) continue;
        probe.observer(slot.name, info.layers[step],
                       to_source_layout(slot, replay.bound.download(index, stream_.get())));
      }
    }
    if (!probe.layer_milliseconds) return;
    probe.layer_milliseconds->clear();
    for (const Stopwatch& stopwatch : stopwatches) probe.layer_milliseconds->push_back(stopwatch.milliseconds());
  }

  const Gpu& gpu_;
  bool on_slice_;
  const Api& driver_ = api();
  std::shared_ptr<const Partition> partition_;
  Handle context_;
  Owned status_, stream_, arena_;
  Mailbox mailbox_;
  BlockPool pool_;
  size_t arena_bytes_ = 0;
  std::map<const void*, std::weak_ptr<void>> pinned_;  ///< What `pinned_tensor` has given out.
  /// Marks the end of the last `enqueue`, whose segment is kept until `synchronize`.
  Owned queued_;
  SegmentPtr queued_segment_;
  SegmentPtr submitted_;  ///< Has runs on the worker's own stream that nothing has waited for.
  int64_t submitted_runs_ = 0;
  bool is_copying_ = false;
  SegmentPtr captured_segment_;  ///< The last in a graph of the caller's, which may run at any time.
  std::vector<std::string> overflows_;
  std::optional<Stopwatch> stopwatch_;
  RunMemory memory_;
  std::list<Replay> replays_;  ///< Most recently used first.
};

}  // namespace

std::unique_ptr<Worker> make_gpu_worker(const Gpu& gpu, const Slice& slice) {
  return std::make_unique<GpuWorker>(gpu, slice);
}

}  // namespace ingot::cuda
