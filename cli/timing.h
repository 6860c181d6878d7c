// Repeated runs, and how long they take.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "ingot/executor.h"

namespace ingot::cli {

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct Timing {
  std::vector<double> sorted_ms;  ///< Of each run; never empty.
  double runs_per_second = 0;

  /// The time that `share` of the runs, from 0 to 1, stay within.
  double percentile(double share) const;
};

/// Calls `run`, which returns its own time in milliseconds, for a warm-up and then for `seconds`.
Timing time_runs(double seconds, const std::function<double()>& run);
/// Keeps every executable busy with one job after another on its bound inputs. A job's time runs from its submission.
Timing time_jobs(double seconds, std::vector<Executable>& executables);

}  // namespace ingot::cli
