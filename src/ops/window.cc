#include "ops/window.h"

#include <algorithm>

#include "ops/rules.h"

namespace ingot {
namespace {

enum class AutoPad { none, same_upper, same_lower };

/// Kernels keep these in 32 bits, and sums of a few of them cannot overflow here.
constexpr int64_t kLargestWindowSetting = int64_t{1} << 30;

Shape per_axis(const Attributes& attributes, std::string_view name, size_t count, int64_t fallback, int64_t least) {
  const Ints& given = attributes.integers(name);
  if (given.empty()) return Shape(count, fallback);  // NOLINT(modernize-return-braced-init-list)
  INGOT_CHECK(given.size() == count, invalid_argument, "{} has {} entries, but the input needs {}", name, given.size(),
              count);
  for (const int64_t value : given) {
    INGOT_CHECK(value >= least && value <= kLargestWindowSetting, invalid_argument,
                "{} holds {}, which is not between {} and {}", name, value, least, kLargestWindowSetting);
  }
  return given;
}

AutoPad auto_pad_of(const Attributes& attributes) {
  return static_cast<AutoPad>(choice(attributes, attr::auto_pad, {"explicit", "same_upper", "same_lower"}));
}

/// All but the kernel, the output and the groups.
Window read_window(const Attributes& attributes, const Shape& x, bool channels_last, int64_t least_pad) {
  INGOT_CHECK(x.size() >= 3, invalid_argument, "the input must be [batch, channels, spatial axes...], but has shape {}",
              to_string(x));
  const size_t axes = x.size() - 2;
  Window window;
  window.batch = x[0];
  window.input_channels = channels_last ? x.back() : x[1];
  window.input = channels_last ? Shape(x.begin() + 1, x.end() - 1) : Shape(x.begin() + 2, x.end());
  window.strides = per_axis(attributes, attr::strides, axes, 1, 1);
  window.dilations = per_axis(attributes, attr::dilations, axes, 1, 1);
  const Shape pads = per_axis(attributes, attr::pads, 2 * axes, 0, least_pad);
  window.pad_begin.assign(pads.begin(), pads.begin() + std::ssize(window.input));
  window.pad_end.assign(pads.begin() + std::ssize(window.input), pads.end());
  window.output.assign(axes, kFree);
  return window;
}

void read_weights(Window& window, const Attributes& attributes, const Shape& x, const Shape& weights) {
  INGOT_CHECK(weights.size() == x.size(), invalid_argument, "the weights {} must have as many axes as the input {}",
              to_string(weights), to_string(x));
  window.kernel.assign(weights.begin() + 2, weights.end());
  INGOT_CHECK(element_count(window.kernel) != 0, invalid_argument, "the weights {} have an empty kernel",
              to_string(weights));
  window.groups = attr::groups(attributes);
  INGOT_CHECK(window.groups >= 1, invalid_argument, "groups is {}, but must be positive", window.groups);
  INGOT_CHECK(weights[0] == kFree || weights[0] % window.groups == 0, invalid_argument,
              "the weights' {} channels do not divide into {} groups", weights[0], window.groups);
}

int64_t in_all_groups(const Window& window, int64_t per_group) {
  return per_group == kFree ? kFree : checked_multiply(per_group, window.groups);
}

void expect_input_channels(const Window& window, int64_t expected) {
  INGOT_CHECK(sizes_agree(expected, window.input_channels), invalid_argument,
              "weights expect {} channels, input has {}", expected, window.input_channels);
}

int64_t extent_of(const Window& window, size_t axis) {
  return checked_add(checked_multiply(window.kernel[axis] - 1, window.dilations[axis]), 1);
}

void split_padding(Window& window, size_t axis, int64_t total, AutoPad mode) {
  const int64_t half = total >> 1;
  window.pad_begin[axis] = mode == AutoPad::same_upper ? half : total - half;
  window.pad_end[axis] = total - window.pad_begin[axis];
}

void slide(Window& window, AutoPad mode, bool ceil_mode) {
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    const int64_t input = window.input[axis];
    const int64_t stride = window.strides[axis];
    if (input == kFree || window.kernel[axis] == kFree) continue;
    const int64_t extent = extent_of(window, axis);
    int64_t& output = window.output[axis];
    if (mode != AutoPad::none) {
      output = ceil_div(input, stride);
      split_padding(window, axis, std::max<int64_t>(checked_add((output - 1) * stride - input, extent), 0), mode);
      continue;
    }
    const int64_t padded = checked_add(input, window.pad_begin[axis] + window.pad_end[axis]);
    const int64_t room = padded - extent + (ceil_mode ? stride - 1 : 0);
    INGOT_CHECK(room >= 0, invalid_argument, "the window spans {} on spatial axis {}, but the padded input only {}",
                extent, axis, padded);
    output = room / stride + 1;
    if (ceil_mode && (output - 1) * stride >= input + window.pad_begin[axis]) --output;
  }
}

}  // namespace

Window conv_window(const Attributes& attributes, const Shape& x, const Shape& weights) {
  Window window = read_window(attributes, x, attr::channels_last(attributes) != 0, 0);
  read_weights(window, attributes, x, weights);
  expect_input_channels(window, in_all_groups(window, weights[1]));
  window.output_channels = weights[0];
  slide(window, auto_pad_of(attributes), false);
  return window;
}

Window conv_transpose_window(const Attributes& attributes, const Shape& x, const Shape& weights) {
  Window window = read_window(attributes, x, false, -kLargestWindowSetting);
  read_weights(window, attributes, x, weights);
  expect_input_channels(window, weights[0]);
  window.output_channels = in_all_groups(window, weights[1]);
  const Shape extra = per_axis(attributes, attr::output_padding, window.input.size(), 0, 0);
  const AutoPad mode = auto_pad_of(attributes);
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    if (window.input[axis] == kFree || window.kernel[axis] == kFree) continue;
    const int64_t stretched = checked_multiply(window.input[axis], window.strides[axis]);
    const int64_t full =
        checked_add(stretched - window.strides[axis], checked_add(extent_of(window, axis), extra[axis]));
    if (mode != AutoPad::none) split_padding(window, axis, full - stretched, mode);
    window.output[axis] = checked_add(full, -window.pad_begin[axis] - window.pad_end[axis]);
    INGOT_CHECK(window.output[axis] >= 0, invalid_argument, "the pads crop more than the {} outputs of spatial axis {}",
                full, axis);
    window.pad_end[axis] -= extra[axis];
  }
  return window;
}

Window pool_window(const Attributes& attributes, const Shape& x) {
  Window window = read_window(attributes, x, attr::channels_last(attributes) != 0, 0);
  INGOT_CHECK(!attr::kernel(attributes).empty(), invalid_argument, "the kernel's size is missing");
  window.kernel = per_axis(attributes, attr::kernel, window.input.size(), 1, 1);
  window.groups = window.output_channels = window.input_channels;
  for (size_t axis = 0; axis < window.input.size(); ++axis) {
    const int64_t pad = std::max(window.pad_begin[axis], window.pad_end[axis]);
    INGOT_CHECK(pad < extent_of(window, axis), invalid_argument, "a pad of {} leaves a window of {} with only padding",
                pad, extent_of(window, axis));
  }
  slide(window, auto_pad_of(attributes), attr::ceil_mode(attributes) != 0);
  return window;
}

}  // namespace ingot
