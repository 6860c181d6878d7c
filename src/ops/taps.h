// What the definitions of the sliding-window operators share.
#pragma once

#include <vector>

#include "ops/elements.h"
#include "ops/window.h"

namespace ingot {

/// strides, dilations, pads and auto_pad, with their defaults, added to `others`.
Attributes window_attributes(Attributes others);
/// The result's shape, in the layout of the input.
Shape window_output_shape(const Attributes& attributes, const Window& window);

/// Where one channel of one picture lies in a tensor; its positions are in row-major order.
Lane channel_lane(const Shape& shape, bool channels_last, int64_t picture, int64_t channel);

/// An element of the kernel, and the input position under it. Both are row-major numbers.
struct Tap {
  int64_t kernel, input;
};

/// Finds the taps of each output position that are inside the input.
class TapFinder {
 public:
  explicit TapFinder(const Window& window);
  /// Valid until the next call.
  const CountedVector<Tap>& at(int64_t output_position);
  /// How many taps of the last position are inside the input or its padding.
  double padded_count() const { return padded_count_; }

 private:
  const Window& window_;
  Shape output_strides_;
  CountedVector<Tap> taps_, outer_taps_;
  double padded_count_ = 0;
};

}  // namespace ingot
