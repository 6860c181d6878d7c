#pragma once

#include <optional>

#include "cpu/steps/filters.h"

namespace ingot::cpu {

/// `count` bytes of `value`.
const std::byte* constant_bytes(const StepContext& context, int64_t count, uint8_t value = 0);

/// Roughly how many pixels of the input the output pixels before this one read.
int64_t reached_by(const Geometry& geometry, int64_t pixel);
/// Roughly the part of the input that these output pixels read and those before them do not.
Upcoming new_inputs(const Frame& frame, const Geometry& geometry, const Matrix& input, int64_t first, int64_t count);

/// Presents a convolution's windows as rows of a matrix without copying them: each row is a list of pointers to runs of
/// the input. A run is a whole row of taps where those are adjacent in memory, else one tap.
class Windows {
 public:
  /// Padding is bytes of `padding`. With a `pool`, whose windows do not overlap, the rows come in its order: the
  /// pixels of its first window, then those of its second. An input without a slot starts the shared scratch memory.
  Windows(const StepContext& context, const Geometry& geometry, const FilterLayout& layout, const Matrix& input,
          uint8_t padding, const std::optional<Geometry>& pool = {});

  int64_t segments() const { return geometry_.y.kernel * (joined_ ? 1 : geometry_.x.kernel) * geometry_.z.kernel; }
  int64_t segment_length() const { return length_; }
  /// Takes the scratch memory for `rows` at a time.
  void reserve(ScratchLayout& scratch, int64_t rows);
  /// Fills the table for these rows, which are whole windows of the pool.
  void list(const Frame& frame, int thread, int64_t first, int64_t rows) const;
  const void** table(const Frame& frame, int thread) const { return frame.scratch<const void*>(thread, table_); }
  /// For `Gemm::zeros`.
  const void* zeros() const { return padding_value_ == 0 ? padding_ : nullptr; }

  /// Runs a product of the rows that were listed last. A tile leaves out the taps that are padding for all its rows,
  /// so in a small picture the pixels of each border go together.
  template <class Job, class Kernel>
  void multiply(const Frame& frame, int thread, const Job& job, Kernel kernel) const {
    if (!parts_borders_) return kernel(job);
    const RowSpans& listed = *frame.scratch<RowSpans>(thread, spans_);
    for (const RowSpan& span : std::span(frame.scratch<RowSpan>(thread, spans_ + sizeof(RowSpans)), listed.count)) {
      Job part = job;
      part.keep(span, listed.fetching);
      kernel(part);
    }
  }

 private:
  /// They follow it.
  struct RowSpans {
    int64_t count, fetching;
  };
  void list_spans(const Frame& frame, int thread, int64_t first, int64_t rows) const;
  const std::byte* pixel_at(const Frame& frame, int64_t index) const {
    const std::byte* start = input_.slot < 0 ? frame.shared_scratch : frame.at<std::byte>(input_.slot);
    return start + index * input_.pitch * input_.element_bytes;
  }

  /// Where `list` writes next.
  struct Cursor {
    const void** entry;
    std::byte* patch;
  };
  void list_border_window(const std::byte* image, int64_t top, int64_t left, Cursor& cursor) const;
  void list_volume_windows(const Frame& frame, const void** entry, int64_t first, int64_t rows) const;

  Geometry geometry_;
  Geometry pool_;
  Matrix input_;
  bool joined_;
  int64_t length_;
  uint8_t padding_value_;
  const std::byte* padding_;
  int64_t inner_begin_, inner_end_;  ///< The columns of the result whose windows have no padding at their sides.
  bool parts_borders_;
  size_t table_ = 0, spans_ = 0;
  size_t patches_ = 0;  ///< Copies of the runs that are partly padding.
};

}  // namespace ingot::cpu
