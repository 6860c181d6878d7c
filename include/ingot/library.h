// Process-wide matters: version, messages, progress and limits. All are safe to use from any thread.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "ingot/export.h"

namespace ingot {

/// The library's version, such as "0.1.0".
INGOT_API const char* version();

enum class LogLevel { debug, info, warning };

using LogHandler = std::function<void(LogLevel level, std::string_view message)>;

/// Sends every message to `handler`. An empty handler restores the default, which prints them on stderr, except
/// those for debugging.
INGOT_API void set_log_handler(LogHandler handler);

using ProgressHandler = std::function<void(std::string_view task, int64_t done, int64_t total)>;

/// Reports long work (compiling, tuning, calibrating). `total` is 0 while unknown; a task ends with `done == total`.
INGOT_API void set_progress_handler(ProgressHandler handler);

/// Bounds on what a file may ask for. Past one of them comes `ErrorCode::limit_exceeded`.
struct Limits {
  int64_t rank = 16;
  int64_t tensor_bytes = int64_t{16} << 30;
  int64_t nodes = 1'000'000;
  int64_t nesting = 32;  ///< Subgraphs, functions and messages inside one another.
  int64_t picture_pixels = int64_t{1} << 28;
  int64_t loop_iterations = 10'000'000;  ///< Of a loop and all the loops inside it.
  /// The host memory of all the process's tensors, graphs, plans and working copies. With 0 the bound is nine tenths of
  /// the memory of the machine or container, and past that comes `ErrorCode::out_of_memory`.
  int64_t memory_bytes = 0;
};

INGOT_API Limits limits();
INGOT_API void set_limits(const Limits& limits);

}  // namespace ingot
