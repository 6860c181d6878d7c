// A step is one layer made ready to run: its kernel chosen, its weights packed and its work divided.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/shape.h"
#include "cpu/buffer.h"
#include "cpu/thread_pool.h"
#include "cpu/topology.h"
#include "plan/constant_cache.h"
#include "plan/memory.h"

namespace ingot::cpu {

/// The memory and threads of one run.
struct Frame {
  std::byte* const* addresses;  ///< One per slot.
  ThreadPool& pool;
  std::byte* shared_scratch;
  std::byte* thread_scratch;
  size_t thread_scratch_stride;

  /// Null for slot -1.
  template <class T>
  T* at(int slot) const {
    return slot < 0 ? nullptr : reinterpret_cast<T*>(addresses[slot]);
  }
  template <class T>
  T* scratch(int thread, size_t offset = 0) const {
    return reinterpret_cast<T*>(thread_scratch + thread * thread_scratch_stride + offset);
  }
};

/// Hands out the offsets of a step's regions of scratch memory.
class ScratchLayout {
 public:
  template <class T>
  size_t add(int64_t count) {
    const size_t offset = bytes_;
    bytes_ += round_up(checked_multiply(count, sizeof(T)), kCacheLine);
    return offset;
  }
  size_t bytes() const { return bytes_; }

 private:
  size_t bytes_ = 0;
};

/// Immutable once made, since contexts share it. Scratch memory holds nothing from one step to the next.
class Step {
 public:
  virtual ~Step() = default;
  virtual void run(const Frame& frame) const = 0;

  std::string kernel;
  ScratchLayout shared_scratch;
  ScratchLayout thread_scratch;
};
using StepPtr = std::unique_ptr<Step>;

/// What steps are planned for.
struct Target {
  Isa isa;
  Caches caches;
  int threads = 1;
  bool lean = false;
};

/// What a step is made from. None of it outlives the planning, except `weights`.
struct StepContext {
  const Schedule& schedule;
  const MemoryPlan& memory;
  Target target;
  ConstantCache& cache;
  std::vector<std::shared_ptr<const Buffer>>& weights;

  const Slot& slot(int index) const { return schedule.slot(index); }
  /// Elements between the starts of a slot's rows.
  int64_t pitch(int index) const {
    const Shape& shape = slot(index).shape;
    return std::max(memory.placements[index].pitch, shape.empty() ? 1 : shape.back());
  }
  /// The buffer that `make` returns, shared with other plans and kept as long as this one.
  template <class T, class Make>
  const T* pack(const std::string& recipe, const std::vector<Tensor>& sources, Make&& make) const {
    return weights.emplace_back(cache.get<Buffer>(recipe, sources, make))->template as<T>();
  }
};

/// One way of running layers.
struct StepKind {
  bool (*accepts)(const Schedule& schedule, const Layer& layer);
  StepPtr (*make)(const StepContext& context, const Layer& layer);
  /// Whether the slot may have gaps between its rows. Null means never.
  bool (*takes_pitch)(const Schedule& schedule, const Layer& layer, int slot) = nullptr;
  /// Whether the output may be written over an operand of its type and shape.
  bool in_place = false;
};

template <class Kind>
StepPtr make_step(const StepContext& context, const Layer& layer) {
  return std::make_unique<Kind>(context, layer);
}

/// The best kind that accepts the layer.
const StepKind& step_kind(const Schedule& schedule, const Layer& layer);

/// Runs any layer with the reference operators. It is slow, and it allocates.
extern const StepKind kReferenceStep;

}  // namespace ingot::cpu
