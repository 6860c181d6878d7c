// The contents of a Calibration, and the two forms of text that keep it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory.h"
#include "ingot/quantize.h"
#include "quant/placement.h"
#include "quant/statistics.h"

namespace ingot::detail {

/// What a check against FP32 has decided, beyond what follows from the statistics.
struct Choices {
  using Shifts = std::map<std::string, CountedVector<float>>;

  /// A hash of the graph and options that they were made for, other than the bound.
  uint64_t settings = 0;
  std::optional<double> max_error = {};
  bool evens_dense_inputs = false;
  std::vector<std::string> float_layers = {};
  /// What to add to each channel's bias, by the tensor that has it.
  Shifts shifts = {};
  std::string result = {};  ///< One line, for the user.
};

/// What a calibration has only in the process that measured it.
struct Samples {
  Graph graph;
  std::vector<TensorMap> batches;
  ContextOptions options;                   ///< To run them with.
  std::map<std::string, int64_t> elements;  ///< The most that each watched tensor had.
  size_t largest_tensor_bytes = 0;
};

/// Either measured, or imported from TensorRT.
struct CalibrationData {
  std::set<uint64_t> network;  ///< The graph's fingerprint.
  uint64_t data_hash = 0;      ///< Of all the batches; 0 if it is not known.
  std::map<std::string, TensorStatistics> tensors;
  std::shared_ptr<const Samples> samples;

  std::string tensorrt_header;
  std::map<std::string, float> tensorrt_scales;  ///< Each is a range / 127.

  std::string path;  ///< For messages, if it came from a file.

  struct Latest {
    std::mutex mutex;
    std::shared_ptr<const Choices> choices;
  };
  /// Those of the last `quantize` that had samples, or of the cache.
  std::shared_ptr<Latest> latest = std::make_shared<Latest>();

  std::shared_ptr<const Choices> choices() const {
    const std::lock_guard lock(latest->mutex);
    return latest->choices;
  }
  bool is_measured() const { return tensorrt_header.empty(); }
  bool has(const std::string& name) const { return tensors.contains(name) || tensorrt_scales.contains(name); }
};

struct CalibrationAccess {
  static const CalibrationData& data(const Calibration& calibration) { return *calibration.data_; }
};

/// For `Choices::settings`.
uint64_t settings_hash(const Graph& graph, const QuantizeOptions& options);

bool is_native_cache(std::string_view text);
CalibrationData parse_native_cache(std::string_view text);
std::string print_native_cache(const CalibrationData& data);

CalibrationData parse_tensorrt_cache(std::string_view text);
std::string print_tensorrt_cache(const CalibrationData& data, const QuantizeOptions& options);

}  // namespace ingot::detail
