#include "cpu/windows.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace ingot::cpu {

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
      joined_(geometry.x.dilation == 1 && input.pitch == layout.group_inputs &&
              (input.pitch * input.element_bytes < 256 || (geometry.x.pad_begin == 0 && geometry.x.pad_end == 0))),
      length_(layout.group_inputs * (joined_ ? geometry.x.kernel : 1)),
      padding_value_(padding),
      padding_(constant_bytes(context, std::max(length_, input.columns) * input.element_bytes, padding)) {
  for (int64_t y = 0; y < geometry.y.kernel; ++y) {
    for (int64_t x = 0; x < (joined_ ? 1 : geometry.x.kernel); ++x) {
      const int64_t pixel =
          checked_add(checked_multiply(y * geometry.y.dilation, geometry.x.input), x * geometry.x.dilation);
      offsets_.push_back(checked_multiply(pixel, input.pitch * input.element_bytes));
    }
  }
}

void Windows::reserve(ScratchLayout& scratch, int64_t rows) {
  table_ = scratch.add<const void*>(rows * segments());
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

void Windows::list(const Frame& frame, int thread, int64_t first, int64_t rows) const {
  const Axis y = geometry_.y;
  const Axis x = geometry_.x;
  const int64_t pool_height = pool_.y.kernel;
  const int64_t pool_width = pool_.x.kernel;
  const int64_t pixel_bytes = input_.pitch * input_.element_bytes;
  const std::span<const int64_t> offsets = offsets_;
  Cursor cursor{table(frame, thread), frame.scratch<std::byte>(thread, patches_)};
  for (int64_t window = first / pool_.taps(), end = window + rows / pool_.taps(); window < end;) {
    const int64_t line = window / pool_.x.output;
    const int64_t window_y = line % pool_.y.output;
    const std::byte* image = frame.at<std::byte>(input_, line / pool_.y.output * y.input * x.input);
    for (int64_t window_x = window % pool_.x.output; window_x < pool_.x.output && window < end; ++window_x, ++window) {
      // A window of the pool that hangs over the edge repeats the last pixel.
      for (int64_t dy = 0; dy < pool_height; ++dy) {
        const int64_t top = y.origin(std::min(window_y * pool_height + dy, y.output - 1));
        const bool rows_inside = top >= 0 && top + y.extent() <= y.input;
        for (int64_t dx = 0; dx < pool_width; ++dx) {
          const int64_t left = x.origin(std::min(window_x * pool_width + dx, x.output - 1));
          if (!rows_inside || left < 0 || left + x.extent() > x.input) {
            list_border_window(image, top, left, cursor);
            continue;
          }
          const std::byte* corner = image + (top * x.input + left) * pixel_bytes;
          const void** entry = cursor.entry;
          for (const int64_t offset : offsets) *entry++ = corner + offset;
          cursor.entry = entry;
        }
      }
    }
  }
}

}  // namespace ingot::cpu
