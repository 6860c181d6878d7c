// What the kernels' cost estimates share. Their constants are fitted to `--tune`'s timings of the benchmark networks on
// an H100, which `--verbose` prints beside the estimates.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ingot::cuda {

/// Two kinds of work that go on at once, though never perfectly.
inline double overlapped(double a, double b) { return std::max(a, b) + 0.15 * std::min(a, b); }

/// For a kernel that starts in `start_cycles`, keeps a multiprocessor busy for `cycles`, and moves `bytes` of memory.
inline double kernel_microseconds(double cycles, int64_t bytes, double start_cycles, int multiprocessors) {
  constexpr double kCyclesPerMicrosecond = 1700;
  constexpr double kBytesPerCycle = 14;  // per multiprocessor
  return (start_cycles + overlapped(cycles, static_cast<double>(bytes) / kBytesPerCycle / multiprocessors)) /
         kCyclesPerMicrosecond;
}

}  // namespace ingot::cuda
