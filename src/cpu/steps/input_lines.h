#pragma once

#include "cpu/kernels/geometry.h"
#include "cpu/steps/step.h"

namespace ingot::cpu {

/// Finds the lines of the input that lie under a line of a window's result. They are in memory, or else the layer
/// before computes them when they are first wanted, into a ring for each thread.
class InputLines {
 public:
  /// `producer` may be null; a volume has none. `scratch` is each thread's.
  InputLines(const Geometry& geometry, const Matrix& input, RowStepPtr producer, ScratchLayout& scratch);

  const RowStep* producer() const { return producer_.get(); }
  /// See `RowStep::begin`.
  void begin(const Frame& frame) const;
  /// One for each tap in depth and height, or null for padding. They last until the thread's next call.
  std::span<const void* const> under(const Frame& frame, int thread, int64_t line) const;
  /// Elements from one of their pixels to the next.
  int64_t pitch() const { return pitch_; }
  /// See `RowStep::inputs_of`.
  Upcoming new_for(const Frame& frame, int64_t first, int64_t rows) const;

 private:
  const void* produced(const Frame& frame, int thread, int64_t line) const;

  Geometry geometry_;
  Matrix input_;
  RowStepPtr producer_;
  int64_t pitch_;
  size_t listed_ = 0, ring_ = 0;
  size_t held_ = 0;  ///< The number of the line in each place of the ring.
};

}  // namespace ingot::cpu
