#include "cpu/steps/input_lines.h"

#include <algorithm>
#include <utility>

#include "cpu/steps/windows.h"

namespace ingot::cpu {

InputLines::InputLines(const Geometry& geometry, const Matrix& input, RowStepPtr producer, ScratchLayout& scratch)
    : geometry_(geometry), input_(input), producer_(std::move(producer)), pitch_(input.pitch) {
  if (producer_) {
    pitch_ = round_up(input.columns, kCacheLine / 2 / input.element_bytes);
    scratch = producer_->thread_scratch;
    held_ = scratch.add<int64_t>(geometry.y.extent());
    ring_ = scratch.add<std::byte>(geometry.y.extent() * geometry.x.input * pitch_ * input.element_bytes);
  }
  listed_ = scratch.add<const void*>(geometry.z.kernel * geometry.y.kernel);
}

void InputLines::begin(const Frame& frame) const {
  if (!producer_) return;
  producer_->begin(frame);
  for (int thread = 0; thread < frame.pool.size(); ++thread)
    std::fill_n(frame.scratch<int64_t>(thread, held_), geometry_.y.extent(), -1);
}

const void* InputLines::produced(const Frame& frame, int thread, int64_t line) const {
  const int64_t width = geometry_.x.input;
  const int64_t pixel_bytes = pitch_ * input_.element_bytes;
  const int64_t place = line % geometry_.y.extent();
  auto* pixels = frame.scratch<std::byte>(thread, ring_) + place * width * pixel_bytes;
  if (std::exchange(frame.scratch<int64_t>(thread, held_)[place], line) == line) return pixels;
  const int64_t piece = ceil_div(width, ceil_div(width, RowStep::kMostRows));
  for (int64_t x = 0; x < width; x += piece)
    producer_->compute_rows(frame, thread, line * width + x, std::min(piece, width - x), pixels + x * pixel_bytes,
                            pitch_);
  return pixels;
}

std::span<const void* const> InputLines::under(const Frame& frame, int thread, int64_t line) const {
  const Axis& y = geometry_.y;
  const auto [image, output_y] = std::div(line, y.output);
  const void** const listed = frame.scratch<const void*>(thread, listed_);
  const void** entry = listed;
  for (int64_t tap_z = 0; tap_z < geometry_.z.kernel; ++tap_z) {
    const int64_t slice = geometry_.is_volume() ? geometry_.slice_under(image, tap_z) : image;
    for (int64_t tap_y = 0, row = y.origin(output_y); tap_y < y.kernel; ++tap_y, row += y.dilation) {
      const int64_t wanted = slice * y.input + row;
      *entry++ = slice < 0 || !y.contains(row) ? nullptr
                 : producer_                   ? produced(frame, thread, wanted)
                                               : frame.at<void>(input_, wanted * geometry_.x.input);
    }
  }
  return {listed, entry};
}

Upcoming InputLines::new_for(const Frame& frame, int64_t first, int64_t rows) const {
  if (!producer_) return new_inputs(frame, geometry_, input_, first, rows);
  const int64_t start = reached_by(geometry_, first);
  return producer_->inputs_of(frame, start, reached_by(geometry_, first + rows) - start);
}

}  // namespace ingot::cpu
