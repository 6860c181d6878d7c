#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ingot/device.h"
#include "ingot/graph.h"

namespace ingot {

namespace detail {
class EngineState;
struct EngineAccess;
}  // namespace detail

struct EngineOptions {
  /// `int8` needs a quantised graph, and runs its other layers as `fp16` does. Inputs and outputs keep their types.
  Precision precision = Precision::fp32;
  /// Layers, by name, that compute and store their results in FP32 whatever the precision.
  std::vector<std::string> fp32_layers = {};
  /// Lets a GPU round the factors of FP32 products to TF32's 10-bit mantissa.
  bool allow_tf32 = false;
  /// False keeps the graph exactly as it is given.
  bool optimize = true;
};

struct LoadOptions {
  /// Cached GPU code in an engine file is executable. False ignores it, for files from a source you do not trust.
  bool use_cached_code = true;
};

/// An input or output of an engine.
struct Port {
  std::string name;
  DType dtype = DType::float32;
  Shape shape;            ///< Sizes may be `kFree`.
  bool has_shape = true;  ///< False if even the number of axes is settled only by a run.
};

/// An optimised network that runs on any device. Immutable: any number of threads and contexts may share one, and they
/// share one copy of its packed weights per device. Copies refer to the same engine.
class INGOT_API Engine {
 public:
  explicit Engine(const Graph& graph, const EngineOptions& options = {});

  /// Reads an `.ingot` file, which is not needed afterwards.
  static Engine load(const std::string& path, const LoadOptions& options = {});
  /// Reads an engine from memory, which is not needed afterwards.
  static Engine deserialize(std::span<const std::byte> bytes, const LoadOptions& options = {});
  /// Writes the network, and the kernels that its contexts have prepared so far. An old file stays whole on failure.
  void save(const std::string& path) const;
  std::vector<std::byte> serialize() const;

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  const EngineOptions& options() const;
  const Metadata& metadata() const;
  /// Whether the graph shows that `count` samples, joined along the first axis of every input, each get in their row of
  /// every output what they would get alone. `shapes` settles the inputs' other free sizes; its first sizes are
  /// ignored.
  bool can_batch(int64_t count, const std::map<std::string, Shape>& shapes = {}) const;
  /// A copy of the network, from which another engine can be built.
  Graph graph() const;

 private:
  friend struct detail::EngineAccess;
  explicit Engine(std::shared_ptr<detail::EngineState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::EngineState> state_;
};

}  // namespace ingot
