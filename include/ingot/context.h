#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/engine.h"

namespace ingot {

namespace detail {
class ContextState;
struct ContextAccess;
}  // namespace detail

struct ContextOptions {
  Device device = {};
  /// CPU threads; 0 means one per core that this process may use.
  int threads = 0;
  /// Replaces the engine's precision.
  std::optional<Precision> precision = {};
  /// Whether a layer that the GPU cannot run goes to the CPU, with a warning, or is an error.
  bool allow_fallback = true;
  /// Bytes of weights and activations on the device; 0 means no limit. Leaner kernels are chosen to meet it.
  size_t memory_limit = 0;
  /// Times a few kernels per layer instead of estimating. The winners are saved with the engine.
  bool tune = false;
};

/// The caller's dense, row-major array in GPU memory, aligned to 16 bytes.
struct DeviceBuffer {
  void* data = nullptr;
  DType dtype = DType::float32;
  Shape shape;
};

/// How much care a layer's kernel has had.
enum class Tier : uint8_t {
  tuned,
  general,    ///< Right for any shape, with no claim to speed.
  reference,  ///< The operator's plain implementation, on the host.
};

/// "tuned", "general" or "reference".
INGOT_API std::string_view to_string(Tier tier);

/// One kernel launch of a plan.
struct LayerInfo {
  std::string name;
  std::string operators;  ///< All that it computes: "Conv+Add+Relu".
  std::string kernel;
  DType dtype = DType::float32;  ///< Of its result, as stored.
  Shape shape;                   ///< Of its result, as stored; pictures are channels last.
  double flops = 0;
  double milliseconds = 0;  ///< Only from `Context::profile`.
  Tier tier = Tier::reference;
  double estimated_milliseconds = 0;  ///< Rough: for telling the slow layers from the rest.
};

struct PlanInfo {
  std::vector<LayerInfo> layers;
  size_t weight_bytes = 0;       ///< Shared by the engine's contexts on this device.
  size_t activation_bytes = 0;   ///< The arena, which each context has to itself.
  size_t peak_live_bytes = 0;    ///< The most that is live at once, below which no arena can go.
  size_t scratch_bytes = 0;      ///< Kernels' working memory, beside the arena.
  bool depends_on_data = false;  ///< More layers follow, planned once a run has settled their shapes.
};

/// Runs an engine on one device, and owns all that a run changes. For one thread at a time.
/// The first run with new input shapes makes a plan; later ones reuse it.
class INGOT_API Context {
 public:
  explicit Context(const Engine& engine, const ContextOptions& options = {});
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Runs on `inputs` and returns every output as a new tensor. Earlier bindings are dropped.
  TensorMap run(const TensorMap& inputs);

  /// Binds an input, or the memory that an output is written to. Nothing is copied until a run.
  void bind(std::string_view name, const Tensor& tensor);
  void bind(std::string_view name, const DeviceBuffer& buffer);
  /// For an output whose size depends on the data, and is to stay on the GPU. Each run calls `allocate` once it knows
  /// the shape, and again if it is repeated for an overflow.
  void bind_allocator(std::string_view output, std::function<DeviceBuffer(const Shape&)> allocate);
  /// Lets go of every tensor and buffer that is bound.
  void clear_bindings();
  /// From now on each run takes `input` from the `output` of the run before, which stays on the device. Give the input
  /// once to start, and again to start over. `run(inputs)` leaves such an output out; `output` fetches it.
  void feed_back(std::string_view output, std::string_view input);
  /// Runs on what is bound, and waits for the results. With unchanged shapes it allocates nothing.
  void run();
  /// Queues a run on a CUDA stream (a `cudaStream_t`) and returns. Every input and output must be bound to GPU memory
  /// or to a `pinned_tensor`. Errors that depend on the data, such as an index out of range, come from `synchronize`.
  void enqueue(void* cuda_stream);
  /// Waits for all that was enqueued.
  void synchronize();

  /// An output of the last run. Unless the caller bound it, the next run overwrites it.
  Tensor output(std::string_view name) const;
  /// An output's shape for the inputs now bound. Sizes that depend on the data are `kFree`.
  Shape output_shape(std::string_view name);
  /// A tensor that the device copies to and from directly: page-locked for a GPU, ordinary for a CPU.
  Tensor pinned_tensor(DType dtype, const Shape& shape);

  /// Plans for these input shapes ahead of the first run. An input that is not listed takes its bound or declared
  /// shape. On a GPU this also compiles the kernels that other sizes of the free dimensions need.
  PlanInfo prepare(const std::map<std::string, Shape>& shapes = {});
  /// Frees the working memory and the last outputs; the next run gets them again. Weights, plans, bindings and what is
  /// fed back stay.
  void release_scratch();
  /// Runs on what is bound, and returns each layer's median time.
  std::vector<LayerInfo> profile(int runs = 10);
  /// Repeats the last run and returns its time on the device: on a GPU, between events and without the copies.
  double time_on_device_ms();

  const Engine& engine() const;

 private:
  friend struct detail::ContextAccess;
  explicit Context(std::unique_ptr<detail::ContextState> state);
  std::unique_ptr<detail::ContextState> state_;
};

}  // namespace ingot
