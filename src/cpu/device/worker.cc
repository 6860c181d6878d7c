#include <chrono>
#include <cstring>

#include "base/error.h"
#include "base/fork.h"
#include "cpu/device/float_mode.h"
#include "cpu/segment.h"
#include "ingot/interrupt.h"

namespace ingot::cpu {
namespace {

class CpuWorker final : public Worker {
 public:
  explicit CpuWorker(Slice slice) : slice_(std::move(slice)) { start_threads(); }

  void reserve(const SegmentPtr& erased) override {
    const auto& segment = static_cast<const CpuSegment&>(*erased);
    INGOT_CHECK(segment.threads == slice_.units, internal, "a plan for {} threads was given to {}", segment.threads,
                slice_.units);
    const size_t bytes = scratch_offset(segment) + segment.info.scratch_bytes;
    if (bytes > memory_.bytes()) {
      memory_ = {};  // Never holds both.
      memory_ = Buffer(bytes);
    }
    if (addresses_.size() < segment.memory.placements.size()) addresses_.resize(segment.memory.placements.size());
  }

  void expect_run() override { pool_->expect_job(); }
  void release() override { memory_ = {}; }

  void run(const SegmentPtr& erased, Bindings inputs, Bindings outputs, const Probe* probe) override {
    reserve(erased);
    if (pool_.get_deleter().is_inherited()) start_threads();
    const auto& segment = static_cast<const CpuSegment&>(*erased);
    locate_slots(segment, inputs, outputs);
    std::byte* scratch = memory_.as<std::byte>() + scratch_offset(segment);
    const Frame frame{addresses_.data(), *pool_, scratch, scratch + segment.shared_scratch_bytes,
                      segment.thread_scratch_bytes};
    if (probe && probe->layer_milliseconds) probe->layer_milliseconds->clear();
    for (size_t i = 0; i < segment.steps.size(); ++i) {
      check_interrupt();
      probe ? run_watched(segment, i, frame, *probe) : run_step(segment, i, frame);
    }
  }

 private:
  void start_threads() { pool_ = make_process_owned<ThreadPool>(slice_.units, slice_.cores); }

  static size_t scratch_offset(const CpuSegment& segment) {
    return round_up(static_cast<int64_t>(segment.memory.arena_bytes), kCacheLine);
  }

  void locate_slots(const CpuSegment& segment, Bindings inputs, Bindings outputs) {
    for (size_t slot = 0; slot < segment.memory.placements.size(); ++slot) {
      const SlotPlacement& placement = segment.memory.placements[slot];
      void* base = nullptr;
      switch (placement.space) {
        case SlotPlacement::Space::unused:
        case SlotPlacement::Space::constant:
          break;
        case SlotPlacement::Space::input:
          base = inputs[placement.index].data;
          break;
        case SlotPlacement::Space::output:
          base = outputs[placement.index].data;
          break;
        case SlotPlacement::Space::arena:
          base = memory_.as<void>();
          break;
      }
      addresses_[slot] = base ? static_cast<std::byte*>(base) + placement.offset : nullptr;
    }
    for (const auto& [slot, constant] : segment.constants)
      addresses_[slot] = static_cast<std::byte*>(const_cast<void*>(constant.data()));
  }

  static void run_step(const CpuSegment& segment, size_t index, const Frame& frame) {
    try {
      const FlushSubnormals mode(segment.info.layers[index].flops > 0);
      segment.steps[index]->run(frame);
    } catch (const Error& error) {
      const LayerInfo& layer = segment.info.layers[index];
      fail(error.code(), "'{}' ({}): {}", layer.name, layer.operators, error.what());
    }
  }

  static void run_watched(const CpuSegment& segment, size_t index, const Frame& frame, const Probe& probe) {
    const auto start = std::chrono::steady_clock::now();
    run_step(segment, index, frame);
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    if (probe.layer_milliseconds) probe.layer_milliseconds->push_back(elapsed.count());
    if (!probe.observer) return;
    for (auto next = std::ranges::lower_bound(segment.watched, index, {}, &CpuSegment::Watched::step);
         next != segment.watched.end() && next->step == index; ++next) {
      const auto& [step, output, slot] = *next;
      if (!frame.addresses[output]) continue;
      const Tensor stored = dense_copy(slot, frame.addresses[output], segment.memory.placements[output].pitch);
      probe.observer(slot.name, segment.info.layers[index], to_source_layout(slot, stored));
    }
  }

  static Tensor dense_copy(const Slot& slot, const std::byte* data, int64_t pitch) {
    Tensor copy(slot.dtype, slot.shape);
    const size_t element = size_of(slot.dtype);
    const size_t row = element * (slot.shape.empty() ? 1 : slot.shape.back());
    for (size_t done = 0; done < copy.bytes(); done += row, data += std::max(row, pitch * element)) {
      std::memcpy(static_cast<std::byte*>(copy.data()) + done, data, row);
    }
    return copy;
  }

  const Slice slice_;
  ProcessOwned<ThreadPool> pool_;
  Buffer memory_;  ///< The arena, then the shared scratch, then each thread's.
  std::vector<std::byte*> addresses_;
};

}  // namespace

std::unique_ptr<Worker> make_cpu_worker(const Slice& slice) { return std::make_unique<CpuWorker>(slice); }

}  // namespace ingot::cpu
