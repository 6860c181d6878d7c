// INT8 from a float network: measure its tensors on sample inputs, then quantise it.
//
//   const Calibration calibration = Calibration::measure(graph, read_batches(graph, "pictures/"));
//   const Engine engine(quantize(graph, calibration), {.precision = Precision::int8});
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ingot/context.h"
#include "ingot/graph.h"

namespace ingot {

namespace detail {
struct CalibrationData;
struct CalibrationAccess;
}  // namespace detail

/// Sample inputs. `next` gives the inputs of one run, by name, and nothing after the last. The tensors need to stay
/// valid only until the next call.
struct Batches {
  std::function<std::optional<TensorMap>()> next;
  int64_t count = 0;  ///< For reports of progress; 0 if it is not known.
};

struct BatchOptions {
  /// Samples per batch if the model's first axis is free; 0 means 1. A model with a fixed batch size has its own.
  int64_t batch_size = 0;
  int64_t first_batch = 0;
  /// The most batches to read; 0 means all.
  int64_t batch_count = 0;
  /// Turns a picture file into one sample for `input`, with a first axis of 1. If empty, pictures are resized to the
  /// input and keep their RGB values of 0 to 255.
  std::function<Tensor(const std::string& path, const Port& input)> read_picture = {};
};

/// Streams a folder of pictures, `.npy` files or TensorRT `.batch` files, or one such file, in the order of their
/// names, with numbers by value. For a model with several inputs, `path` holds a folder or a `.npy` file named after
/// each.
INGOT_API Batches read_batches(const Graph& graph, const std::string& path, const BatchOptions& options = {});

/// How the range that 8 bits cover is chosen from a tensor's histogram.
enum class CalibrationMethod {
  mse,         ///< The least squared error, of rounding and of clipping together.
  entropy,     ///< The least Kullback-Leibler divergence, as in TensorRT.
  percentile,  ///< The `quantile` of the magnitudes.
  min_max,     ///< The largest magnitude.
};

struct QuantizeOptions {
  CalibrationMethod method = CalibrationMethod::mse;
  /// For `percentile`, in (0, 1].
  double quantile = 0.99999;
  /// For `percentile`, the cutoff of TensorRT's legacy calibrator, in (0, 1]. docs/int8.md says what it does here.
  double cutoff = 1;
  /// Layers, by name, that stay in floating point.
  std::vector<std::string> float_layers = {};
  /// Takes out of each bias the shift that rounding gives to the layer's mean.
  bool correct_bias = true;
  /// Bounds each output's relative error, and the measure that suits it, in place of the defaults of docs/int8.md.
  /// With infinity, no layer is kept in floating point for its error.
  std::optional<double> max_error = {};
};

/// What is known about the values of a network's tensors. Copies share it, and any thread may use it.
class INGOT_API Calibration {
 public:
  /// Runs `graph` in FP32 on each batch, once, in memory that does not grow with their number.
  /// Keeps some of the batches, for `quantize` to check its result on.
  static Calibration measure(const Graph& graph, const Batches& batches, const ContextOptions& options = {});

  /// Reads a cache that `save` wrote, or one of TensorRT's.
  static Calibration load(const std::string& path);
  static Calibration deserialize(std::span<const std::byte> bytes);
  /// Keeps all that was measured, so that any method can be tried later, and what the last `quantize` chose; before
  /// any, it makes the default choices now. It keeps no batches. An imported cache stays in TensorRT's form.
  void save(const std::string& path) const;
  std::vector<std::byte> serialize() const;
  /// The text of a TensorRT cache, with the ranges that `options` choose.
  std::string to_tensorrt(const QuantizeOptions& options = {}) const;
  void save_tensorrt(const std::string& path, const QuantizeOptions& options = {}) const;

  /// Whether this was measured on `graph` and its weights, or on a network that `graph` is the first part of.
  /// TensorRT's caches hold only names, so they match any graph that has some of those.
  bool matches(const Graph& graph) const;
  /// Whether measuring `batches` again, and quantising `graph` with `options`, would give what this already has.
  bool stands_for(const Graph& graph, const Batches& batches, const QuantizeOptions& options = {}) const;
  bool is_from_tensorrt() const;
  /// Tensors that `quantize` would make 8-bit, but that have no entry here. The layers that read them stay float.
  std::vector<std::string> missing_tensors(const Graph& graph) const;

 private:
  friend struct detail::CalibrationAccess;
  explicit Calibration(std::shared_ptr<const detail::CalibrationData> data) : data_(std::move(data)) {}
  std::shared_ptr<const detail::CalibrationData> data_;
};

/// `graph`, simplified, with 8-bit weights and with Quantize and Dequantize nodes around its convolutions and dense
/// layers. Its inputs and outputs keep their types. Throws unless `calibration` matches `graph`.
/// It compares the result with FP32 on the calibration's batches, keeps in floating point the layers that it must to
/// stay inside the bound, and logs what it found. From a cache it repeats those choices, or warns that nothing was
/// checked.
INGOT_API Graph quantize(const Graph& graph, const Calibration& calibration, const QuantizeOptions& options = {});

/// Whether any layer has 8-bit weights or inputs, as `Precision::int8` requires.
INGOT_API bool is_quantized(const Graph& graph);

}  // namespace ingot
