// What a device must provide. A Backend turns static graphs into Segments, and a Worker runs them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "ingot/context.h"

namespace ingot {

/// The part of a device that a context runs on.
struct Slice {
  Device device;
  int units = 1;           ///< CPU threads, or GPU multiprocessors.
  std::vector<int> cores;  ///< If not empty, CPU thread i is pinned to `cores[i]`. Thread 0 is the caller's to pin.
  std::shared_ptr<const void> gpu_partition;  ///< Null for a whole GPU.
};

/// The axes of a graph's inputs that may have other sizes in other plans. Each value includes those before it.
enum class FreeAxes : uint8_t { none, first, any };

/// Everything but the graph that a segment depends on.
struct PlanOptions {
  Precision precision = Precision::fp32;
  std::vector<std::string> fp32_layers;
  bool allow_tf32 = false;
  bool allow_fallback = true;
  bool tune = false;
  /// Prefer kernels that need little memory. Set when the default plan is past the caller's memory limit.
  bool lean = false;
  int units = 1;
  FreeAxes free_axes = FreeAxes::none;  ///< Set by the planner.

  bool operator==(const PlanOptions&) const = default;
};

/// A compiled graph whose shapes are all known. Immutable, and shared by contexts.
class Segment {
 public:
  virtual ~Segment() = default;

  PlanInfo info;
};

/// The memory of one input or output, whose type and shape the segment knows.
struct Binding {
  void* data = nullptr;
  bool on_device = false;

  bool operator==(const Binding&) const = default;
};

/// Ways to watch a run. None of them changes the kernels or their results.
struct Probe {
  /// Receives one time per layer of `Segment::info`.
  std::vector<double>* layer_milliseconds = nullptr;
  /// Is shown each stored tensor that the engine's graph has, once it is written, on the host and in the graph's
  /// layout, with the layer that wrote it. The tensor keeps the type it is stored in, and is the observer's to keep.
  std::function<void(const std::string& tensor_name, const LayerInfo& layer, const Tensor& tensor)> observer;
};

/// One context's threads or stream, and its arena. For one thread at a time.
class Worker {
 public:
  using SegmentPtr = std::shared_ptr<const Segment>;
  using Bindings = std::span<const Binding>;

  virtual ~Worker() = default;
  /// Gets the memory that `segment` needs, ahead of its first run.
  virtual void reserve(const SegmentPtr& segment) = 0;
  /// Says that a run is being planned, and will follow at once.
  virtual void expect_run() {}
  /// Gives it back, and all else that a later run can make again.
  virtual void release() {}
  /// Returns when the outputs are written. Allocates nothing when it repeats a segment. `probe` may be null.
  virtual void run(const SegmentPtr& segment, Bindings inputs, Bindings outputs, const Probe* probe) = 0;
  /// Repeats a run that has just been made, and returns its time without host transfers.
  virtual double time_ms(const SegmentPtr& segment, Bindings inputs, Bindings outputs);

  // Only devices with streams and memory of their own override these.
  virtual void enqueue(const SegmentPtr& segment, Bindings inputs, Bindings outputs, void* stream);
  /// Null if the device works in host memory. It is for this worker alone, which uses it again once it is let go.
  virtual std::shared_ptr<void> allocate(size_t /*bytes*/) { return nullptr; }
  /// A run whose outputs are all in such memory, so that it need not wait. Later calls follow it in order.
  virtual void submit(const SegmentPtr& segment, Bindings inputs, Bindings outputs) {
    run(segment, inputs, outputs, nullptr);
  }
  /// Waits for what was enqueued or submitted, and throws if it has failed.
  virtual void synchronize() {}
  /// Whether FP16 is known to have overflowed since `take_overflows`. It does not wait.
  virtual bool has_overflowed() const { return false; }
  /// The layers that need FP32, by the runs that are over.
  virtual std::vector<std::string> take_overflows() { return {}; }
  virtual Tensor pinned_tensor(DType dtype, const Shape& shape) { return {dtype, shape}; }
  /// It waits unless both sides are on the device.
  virtual void copy(Binding to, Binding from, size_t bytes);
};

/// One engine's state on one device: packed weights, compiled code, tuning results. Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;
  /// Every shape in `graph` is static, every parameter is a constant, and no operator is `dynamic`.
  virtual std::shared_ptr<const Segment> compile(const Graph& graph, const PlanOptions& options) = 0;
  /// Asked of each node that has a decomposition, once its sizes are known.
  virtual bool has_kernel(const Node& /*node*/, const PlanOptions& /*options*/) const { return true; }
  /// A dense layer's float32 weights as a tensor that holds only their packed form; or none. See base/stowage.h.
  /// The form may depend on the shape of the layer's input, which is slow to find.
  virtual Tensor stow(const Tensor& /*weights*/, const std::function<Shape()>& /*input*/,
                      const PlanOptions& /*options*/) const {
    return {};
  }
  /// How many passes of a small loop are worth one segment, for the time that it takes to start one.
  virtual int64_t most_passes() const { return 1; }
  /// Lists the code for a graph like `graph` at any other size. Only devices that compile code override it.
  virtual void warm_up(const Graph& /*graph*/, const PlanOptions& /*options*/) {}
  /// Compiles all that is listed, at once.
  virtual void finish_warming() {}
  virtual std::unique_ptr<Worker> make_worker(const Slice& slice) = 0;

  /// Names the target and the kernels' version. An engine file's cache is offered only under the same key.
  virtual std::string cache_key() const { return {}; }
  /// Empty if there is nothing worth keeping.
  virtual std::vector<std::byte> save_cache() const { return {}; }
  /// The bytes have passed their checksum. If this throws, the cache is dropped.
  virtual void load_cache(const Bytes& /*bytes*/) {}
};

/// The entry points of a kind of device.
struct Driver {
  /// Throws an error that says what is missing if device `index` cannot be used.
  DeviceInfo (*info)(int index);
  /// 0 if there is none; never throws.
  int (*count)();
  std::unique_ptr<Backend> (*make_backend)(int index);
  /// `count` slices of `units` each; 0 units means an equal share. Slices overlap only if the device is too small.
  std::vector<Slice> (*partition)(int index, int count, int units);
};

/// Throws as `check_not_inherited` does.
const Driver& driver_for(DeviceKind kind);

/// Whether this process was forked after the GPU's driver had started. It must then make no call to the driver, even to
/// free something.
bool is_gpu_inherited();
/// Throws for such a GPU.
void check_not_inherited(DeviceKind kind);

// Each is defined by its backend.
const Driver& reference_driver();
const Driver& cpu_driver();
const Driver& cuda_driver();

}  // namespace ingot
