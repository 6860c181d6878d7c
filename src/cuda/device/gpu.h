// A GPU, its memory, and slices of it.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "cuda/device/api.h"
#include "cuda/device/target.h"
#include "runtime/backend.h"

namespace ingot::cuda {

/// Owns a driver object or a block of memory.
using Owned = std::shared_ptr<void>;

class Gpu {
 public:
  /// Throws an error that says what is missing if the GPU cannot be used. The object lives as long as the process.
  static const Gpu& get(int index);
  static int count();

  const DeviceInfo& info() const { return info_; }
  const Target& target() const { return target_; }
  /// The primary context, which PyTorch and the CUDA runtime use too. Made on first use.
  Handle context() const;

  Owned allocate(size_t bytes) const;
  /// Page-locked host memory that kernels can reach at the same address.
  Owned allocate_pinned(size_t bytes) const;
  /// Takes over `handle`, to be given to `destroy` in this GPU's context.
  Owned own(Handle handle, Result (*destroy)(Handle)) const;
  std::vector<Slice> partition(int count, int units) const;

 private:
  explicit Gpu(int index);

  int device_ = 0;
  DeviceInfo info_;
  Target target_;
  mutable Handle context_ = nullptr;
};

/// A group of multiprocessors: what `Slice::gpu_partition` points to.
struct Partition {
  Owned green_context;
  /// May be current to one thread only, which holds `current`. Launches need only a stream of the partition.
  Handle context = nullptr;
  mutable std::mutex current;
};

/// While it lasts, this thread's allocations and waits do not spoil a stream capture that the caller has under way.
class BesideCaptures {
 public:
  explicit BesideCaptures(const Api& driver) : exchange_(driver.exchange_capture_mode) { swap_modes(); }
  BesideCaptures(const BesideCaptures&) = delete;
  BesideCaptures& operator=(const BesideCaptures&) = delete;
  ~BesideCaptures() { swap_modes(); }

 private:
  void swap_modes() {
    if (exchange_) exchange_(&mode_);
  }

  Result (*exchange_)(int*);
  int mode_ = 2;  ///< Relaxed.
};

/// Makes a context current on this thread, and restores the caller's afterwards.
class ContextScope {
 public:
  explicit ContextScope(Handle context) { check(api().push_context(context), "enter the GPU's context"); }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() { pop_(nullptr); }

 private:
  Result (*pop_)(Handle*) = api().pop_context;
  BesideCaptures beside_captures_{api()};
};

/// A stream that does not wait for the default one, in the partition if there is one. A context must be current.
Owned make_stream(const Gpu& gpu, const Partition* partition = nullptr);
Owned make_event(const Gpu& gpu, bool timed);

}  // namespace ingot::cuda
