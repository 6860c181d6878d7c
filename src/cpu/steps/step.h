// A step is one layer made ready to run: its kernel chosen, its weights packed and its work divided.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "base/shape.h"
#include "cpu/device/buffer.h"
#include "cpu/device/thread_pool.h"
#include "cpu/device/topology.h"
#include "cpu/kernels/gemm.h"
#include "graph/constant_cache.h"
#include "plan/memory.h"
#include "runtime/backend.h"

namespace ingot::cpu {

/// A slot seen as rows, which are runs of its last axis.
struct Matrix {
  int slot = -1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t pitch = 0;  ///< Elements between the starts of rows.
  int64_t element_bytes = 0;
};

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
  /// Null if the matrix has no slot.
  template <class T>
  T* at(const Matrix& matrix, int64_t row = 0, int64_t column = 0) const {
    if (matrix.slot < 0) return nullptr;
    return reinterpret_cast<T*>(addresses[matrix.slot] + (row * matrix.pitch + column) * matrix.element_bytes);
  }
  template <class T>
  T* shared(size_t offset) const {
    return reinterpret_cast<T*>(shared_scratch + offset);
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
  /// The weights that a thread starts with, if the step has enough to wait for.
  virtual Upcoming first_weights(int /*thread*/, int /*threads*/) const { return {}; }

  std::string kernel;  ///< Empty for the name of its row.
  /// Empty, or for each thread the `first_weights` of the next step that has any. They are fetched as this one ends.
  std::vector<Upcoming> later_weights;
  ScratchLayout shared_scratch;
  ScratchLayout thread_scratch;
};
using StepPtr = std::unique_ptr<Step>;

/// A step that can compute any rows of its result by themselves, so that the next layer can take them while they are
/// in the cache. A row is a run of the last axis.
class RowStep : public Step {
 public:
  /// Comes before any rows of a run, on the caller's thread.
  virtual void begin(const Frame& /*frame*/) const {}
  /// At most `kMostRows` at a time. `output` is where row `first` goes.
  virtual void compute_rows(const Frame& frame, int thread, int64_t first, int64_t rows, void* output,
                            int64_t pitch) const = 0;
  static constexpr int64_t kMostRows = 192;
  /// Memory that is worth fetching before these rows are computed.
  virtual Upcoming inputs_of(const Frame& /*frame*/, int64_t /*first*/, int64_t /*rows*/) const { return {}; }

 protected:
  /// Computes the whole result in tasks of at least `grain` rows.
  void run_rows(const Frame& frame, const Matrix& output, int64_t grain) const;
};
using RowStepPtr = std::unique_ptr<RowStep>;

/// The fewest elements of simple work that are worth handing to another thread.
inline constexpr int64_t kGrain = 8192;

/// What steps are planned for.
struct Target {
  Isa isa;
  Caches caches;
  int threads = 1;
  bool lean = false;
  FreeAxes free_axes = FreeAxes::none;
  Precision precision = Precision::fp32;  ///< Or BF16, if the instruction set has it.
  std::span<const std::string> fp32_layers = {};
  bool has_spare_adders = false;
};

struct PackedWeights {
  std::vector<std::shared_ptr<const Buffer>> buffers;
  std::vector<const void*> sources;  ///< The constants that they stand for.
};

/// What a step is made from. None of it outlives the planning, except `weights`.
struct StepContext {
  const Schedule& schedule;
  const MemoryPlan& memory;
  Target target;
  ConstantCache& cache;
  PackedWeights& weights;
  std::vector<std::string>* recipes = nullptr;  ///< If set, it gets that of each of the `weights`' buffers.
  mutable std::unique_ptr<ThreadPool> packers = nullptr;

  const Slot& slot(int index) const { return schedule.slot(index); }
  Matrix matrix(int index) const;
  /// Elements between neighbours on each axis.
  Shape strides(int index) const;
  /// Runs the tasks that fill `packed`, on several threads if it is large.
  void fill(const Buffer& packed, int64_t tasks, const std::function<void(int64_t)>& task) const;
  /// The buffer that `make` returns, shared with other plans and kept as long as this one.
  template <class T, class Make>
  const T* pack(const std::string& recipe, const std::vector<Tensor>& sources, Make&& make) const {
    std::shared_ptr<const Buffer> buffer = begin_packing(recipe, sources);
    if (!buffer) buffer = cache.get<Buffer>(recipe, sources, make);
    return weights.buffers.emplace_back(std::move(buffer))->template as<T>();
  }
  /// For `pack`. Notes what is asked for, and returns it if the source is stowed in that form.
  std::shared_ptr<const Buffer> begin_packing(const std::string& recipe, const std::vector<Tensor>& sources) const;
};

}  // namespace ingot::cpu
