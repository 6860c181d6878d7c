#include "cpu/steps/windows.h"

#include <algorithm>
#include <cstring>

namespace ingot::cpu {
namespace {

/// Fewer rows would leave a tile waiting for its weights.
constexpr int64_t kFewestInSpan = 5;
/// In wider pictures, the borders' short tiles cost more than they spare.
constexpr int64_t kMostColumnsPerBorder = 8;

}  // namespace

const std::byte* constant_bytes(const StepContext& context, int64_t count, uint8_t value) {
  return context.pack<std::byte>(fmt::format("cpu {} bytes of {}", count, value), {}, [&] {
    Buffer buffer(count);
    if (value != 0) std::memset(buffer.as<void>(), value, count);
    return buffer;
  });
}

Windows::Windows(const StepContext& context, const Geometry& geometry, const FilterLayout& layout, const Matrix& input,
                 uint8_t padding, const std::optional<Geometry>& pool)
    : geometry_(geometry),
      pool_(pool.value_or(Geometry{.y = {.output = geometry.y.output}, .x = {.output = geometry.x.output}})),
      input_(input),
      // Long runs gain nothing from being joined, and would be copied at the borders.
      joined_(!geometry.is_volume() && geometry.x.dilation == 1 && input.pitch == layout.group_inputs &&
              (input.pitch * input.element_bytes < 256 || (geometry.x.pad_begin == 0 && geometry.x.pad_end == 0))),
      length_(layout.group_inputs / geometry.z.kernel * (joined_ ? geometry.x.kernel : 1)),
      padding_value_(padding),
      padding_(constant_bytes(context, std::max(length_, input.columns) * input.element_bytes, padding)) {
  const Axis& x = geometry.x;
  const int64_t room = x.input + x.pad_begin - x.extent();
  inner_begin_ = ceil_div(x.pad_begin, x.stride);
  inner_end_ = std::min(room < 0 ? 0 : room / x.stride + 1, x.output);
  const int64_t inner = inner_end_ - inner_begin_;
  parts_borders_ = !pool && !joined_ && padding == 0 && !geometry.is_volume() && inner >= kFewestInSpan &&
                   inner < x.output && (x.output - inner) * kMostColumnsPerBorder >= x.output &&
                   layout.panels[0].width == float_gemm(context.target.isa).panel_columns;
}

void Windows::reserve(ScratchLayout& scratch, int64_t rows) {
  table_ = scratch.add<const void*>(rows * segments());
  if (parts_borders_) spans_ = scratch.add<RowSpan>(rows + 1);
  const bool padded = geometry_.x.pad_begin > 0 || geometry_.x.pad_end > 0;
  if (joined_ && padded) patches_ = scratch.add<std::byte>(rows * segments() * length_ * input_.element_bytes);
}

void Windows::list_border_window(const std::byte* image, int64_t top, int64_t left, Cursor& cursor) const {
  const Axis& x = geometry_.x;
  const int64_t pixel_bytes = input_.pitch * input_.element_bytes;
  const int64_t first = std::max<int64_t>(left, 0);
  const int64_t count = std::min(left + x.kernel, x.input) - first;
  for (int64_t tap_y = 0; tap_y < geometry_.y.kernel; ++tap_y) {
    const int64_t y = top + tap_y * geometry_.y.dilation;
    const auto pixel = [&](int64_t column) { return image + (y * x.input + column) * pixel_bytes; };
    if (!joined_) {
      for (int64_t tap = 0, column = left; tap < x.kernel; ++tap, column += x.dilation) {
        *cursor.entry++ = geometry_.y.contains(y) && x.contains(column) ? pixel(column) : padding_;
      }
    } else if (!geometry_.y.contains(y) || count <= 0) {
      *cursor.entry++ = padding_;
    } else if (count == x.kernel) {
      *cursor.entry++ = pixel(left);
    } else {
      std::memset(cursor.patch, padding_value_, x.kernel * pixel_bytes);
      std::memcpy(cursor.patch + (first - left) * pixel_bytes, pixel(first), count * pixel_bytes);
      *cursor.entry++ = cursor.patch;
      cursor.patch += x.kernel * pixel_bytes;
    }
  }
}

void Windows::list_volume_windows(const Frame& frame, const void** entry, int64_t first, int64_t rows) const {
  const Axis y = geometry_.y;
  const Axis x = geometry_.x;
  const int64_t slices = geometry_.z.kernel;
  const int64_t segments = this->segments();
  const int64_t pixel_bytes = input_.pitch * input_.element_bytes;
  for (int64_t pixel = first, count = 0; pixel < first + rows; pixel += count, entry += count * segments) {
    const int64_t line = pixel / x.output;
    const int64_t top = y.origin(line % y.output);
    const int64_t left = x.origin(pixel % x.output);
    count = std::min(x.output - pixel % x.output, first + rows - pixel);
    for (int64_t tap_z = 0; tap_z < slices; ++tap_z) {
      const int64_t slice = geometry_.slice_under(line / y.output, tap_z);
      const void** next = entry + tap_z;
      for (int64_t row = top; row < top + y.extent(); row += y.dilation) {
        const bool has_line = slice >= 0 && y.contains(row);
        const auto width = static_cast<uint64_t>(has_line ? x.input : 0);
        const std::byte* start = has_line ? pixel_at(frame, (slice * y.input + row) * x.input) : nullptr;
        for (int64_t tap = left; tap < left + x.extent(); tap += x.dilation, next += slices) {
          for (int64_t i = 0, column = tap; i < count; ++i, column += x.stride)
            next[i * segments] = static_cast<uint64_t>(column) < width ? start + column * pixel_bytes : padding_;
          // The hardware does not follow so many streams.
          if (!has_line || tap < left + x.extent() - x.stride || row < top + y.extent() - y.stride) continue;
          for (int64_t i = 0; i < count; ++i) {
            for (int64_t byte = 0; byte < length_ * input_.element_bytes; byte += kCacheLine)
              __builtin_prefetch(static_cast<const std::byte*>(next[i * segments]) + byte, 0, 2);
          }
        }
      }
    }
  }
}

void Windows::list_spans(const Frame& frame, int thread, int64_t first, int64_t rows) const {
  const Axis& y = geometry_.y;
  const int64_t width = geometry_.x.output;
  RowSpans& listed = *frame.scratch<RowSpans>(thread, spans_) = {};
  auto* spans = frame.scratch<RowSpan>(thread, spans_ + sizeof(RowSpans));
  // A border has too few turns to fetch its share.
  const auto add = [&](int64_t pixel, int64_t count, int64_t step, bool fetches) {
    if (count == 0) return;
    spans[listed.count++] = {pixel - first, count, step, listed.fetching, fetches ? count : 0};
    listed.fetching += fetches ? count : 0;
  };
  const auto is_inner = [&](int64_t line) {
    const int64_t top = y.origin(line % y.output);
    return (line + 1) * width <= first + rows && top >= 0 && top + y.extent() <= y.input;
  };
  int64_t done = first;
  for (int64_t line = ceil_div(first, width), end = line; line * width < first + rows; line = ++end) {
    while (is_inner(end)) ++end;
    if (end - line < kFewestInSpan) continue;
    add(done, line * width - done, 1, line * width - done > width);
    for (int64_t column = 0; column < width; ++column) {
      if (column < inner_begin_ || column >= inner_end_) add(line * width + column, end - line, width, false);
    }
    for (; line < end; ++line) add(line * width + inner_begin_, inner_end_ - inner_begin_, 1, true);
    done = end * width;
  }
  add(done, first + rows - done, 1, first + rows - done > width || listed.fetching == 0);
}

void Windows::list(const Frame& frame, int thread, int64_t first, int64_t rows) const {
  if (geometry_.is_volume()) return list_volume_windows(frame, table(frame, thread), first, rows);
  if (parts_borders_) list_spans(frame, thread, first, rows);
  const Axis y = geometry_.y;
  const Axis x = geometry_.x;
  const int64_t pixel_bytes = input_.pitch * input_.element_bytes;
  // Entries and input bytes from one window of the pool to the next.
  const int64_t entry_step = pool_.taps() * segments();
  const int64_t byte_step = pool_.x.kernel * x.stride * pixel_bytes;
  // The windows of the pool before this one end inside the picture.
  const int64_t inner_end = inner_end_ / pool_.x.kernel;
  Cursor cursor{table(frame, thread), frame.scratch<std::byte>(thread, patches_)};
  for (int64_t window = first / pool_.taps(), end = window + rows / pool_.taps(); window < end;) {
    const int64_t line = window / pool_.x.output;
    const int64_t first_y = line % pool_.y.output * pool_.y.kernel;
    const int64_t window_x = window % pool_.x.output;
    const std::byte* image = pixel_at(frame, line / pool_.y.output * y.input * x.input);
    // A window of the pool that hangs over the edge repeats the last pixel.
    const auto top = [&](int64_t dy) { return y.origin(std::min(first_y + dy, y.output - 1)); };
    const auto left = [&](int64_t dx) { return x.origin(std::min(window_x * pool_.x.kernel + dx, x.output - 1)); };
    const bool inside = left(0) >= 0 && window_x < inner_end;
    const int64_t count = inside ? std::min(inner_end - window_x, end - window) : 1;
    for (int64_t dy = 0; dy < pool_.y.kernel; ++dy) {
      for (int64_t dx = 0; dx < pool_.x.kernel; ++dx) {
        if (!inside) {
          list_border_window(image, top(dy), left(dx), cursor);
          continue;
        }
        for (int64_t row = top(dy); row < top(dy) + y.extent(); row += y.dilation) {
          const int64_t step = y.contains(row) ? byte_step : 0;
          for (int64_t tap = 0; tap < (joined_ ? 1 : x.kernel); ++tap) {
            const std::byte* run =
                y.contains(row) ? image + (row * x.input + left(dx) + tap * x.dilation) * pixel_bytes : padding_;
            const void** entry = cursor.entry++;
#pragma GCC unroll 4
            for (int64_t i = 0; i < count; ++i) entry[i * entry_step] = run + i * step;
          }
        }
      }
    }
    cursor.entry += (count - 1) * entry_step;
    window += count;
  }
}

int64_t reached_by(const Geometry& geometry, int64_t pixel) {
  const Axis& y = geometry.y;
  const Axis& x = geometry.x;
  const int64_t line = pixel / x.output;
  const int64_t row = line / y.output * y.input + y.origin(line % y.output) + y.extent() - y.stride;
  return std::clamp<int64_t>(row * x.input + pixel % x.output * x.stride * y.stride, 0,
                             geometry.batch * y.input * x.input);
}

Upcoming new_inputs(const Frame& frame, const Geometry& geometry, const Matrix& input, int64_t first, int64_t count) {
  if (geometry.y.stride > geometry.y.kernel || input.pitch != input.columns || geometry.is_volume()) return {};
  const int64_t start = reached_by(geometry, first);
  return {frame.at<void>(input, start),
          (reached_by(geometry, first + count) - start) * input.pitch * input.element_bytes};
}

}  // namespace ingot::cpu
