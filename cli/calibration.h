// The flags for INT8 and mixed precision, and the engine that they ask for.
#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>

#include "ingot/ingot.h"

namespace ingot::cli {

struct Model;
struct Options;

struct CalibrationFlags {
  std::string data;
  BatchOptions batches;
  std::string cache;
  bool recalibrate = false;
  std::string tensorrt_export;
  QuantizeOptions quantize;
  std::optional<double> max_error;

  /// Whether they ask for more than the model as it is.
  bool any() const { return !data.empty() || !cache.empty() || !tensorrt_export.empty() || recalibrate || max_error; }
};

void add_calibration_options(CLI::App& command, CalibrationFlags& flags);

/// An engine with the `wanted` options, calibrated and with layers pinned as the flags say.
Engine build_calibrated(const Model& model, const Options& options, const EngineOptions& wanted);

}  // namespace ingot::cli
