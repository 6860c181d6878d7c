// The contents of a Calibration, and the two forms of text that keep it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/memory.h"
#include "ingot/quantize.h"
#include "quant/histogram.h"
#include "quant/placement.h"

namespace ingot::detail {

struct TensorStatistics {
  Histogram histogram;
  /// For a tensor that an integer layer reads, the mean of each channel on `channel_axis`.
  CountedVector<float> means;
  int channel_axis = 0;
};

/// Either measured, or imported from TensorRT.
struct CalibrationData {
  std::set<uint64_t> network;  ///< The graph's fingerprint.
  std::map<std::string, TensorStatistics> tensors;

  std::string tensorrt_header;
  std::map<std::string, float> tensorrt_scales;  ///< Each is a range / 127.

  std::string path;  ///< For messages, if it came from a file.

  bool is_measured() const { return tensorrt_header.empty(); }
  bool has(const std::string& name) const { return tensors.contains(name) || tensorrt_scales.contains(name); }
};

struct CalibrationAccess {
  static const CalibrationData& data(const Calibration& calibration) { return *calibration.data_; }
};

bool is_native_cache(std::string_view text);
CalibrationData parse_native_cache(std::string_view text);
std::string print_native_cache(const CalibrationData& data);

CalibrationData parse_tensorrt_cache(std::string_view text);
std::string print_tensorrt_cache(const CalibrationData& data, const QuantizeOptions& options);

}  // namespace ingot::detail
