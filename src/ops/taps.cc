#include "ops/taps.h"

#include <algorithm>

#include "base/shape.h"

namespace ingot {

Attributes window_attributes(Attributes others) {
  return others.set(attr::strides, Ints{})
      .set(attr::dilations, Ints{})
      .set(attr::pads, Ints{})
      .set(attr::auto_pad, "explicit");
}

Shape window_output_shape(const Attributes& attributes, const Window& window) {
  const bool channels_last = attributes.find(attr::channels_last) && attr::channels_last(attributes) != 0;
  Shape shape = window.output;
  shape.insert(channels_last ? shape.end() : shape.begin(), window.output_channels);
  shape.insert(shape.begin(), window.batch);
  return shape;
}

Lane channel_lane(const Shape& shape, bool channels_last, int64_t picture, int64_t channel) {
  const int rank = rank_of(shape);
  const int64_t first = picture * element_count(shape, 1, rank);
  if (channels_last) return {first + channel, element_count(shape, 1, rank - 1), shape.back()};
  const int64_t positions = element_count(shape, 2, rank);
  return {first + channel * positions, positions, 1};
}

TapFinder::TapFinder(const Window& window) : window_(window), output_strides_(dense_strides(window.output)) {}

const CountedVector<Tap>& TapFinder::at(int64_t output_position) {
  taps_.assign(1, {0, 0});
  padded_count_ = 1;
  for (size_t axis = 0; axis < window_.output.size(); ++axis) {
    const int64_t index = output_position / output_strides_[axis] % window_.output[axis];
    const int64_t start = index * window_.strides[axis] - window_.pad_begin[axis];
    const int64_t dilation = window_.dilations[axis];
    const auto taps_before = [&](int64_t limit) {
      return std::min(ceil_div(std::max<int64_t>(limit - start, 0), dilation), window_.kernel[axis]);
    };
    const int64_t first = taps_before(0);
    const int64_t last = taps_before(window_.input[axis]);
    padded_count_ *= static_cast<double>(taps_before(window_.input[axis] + window_.pad_end[axis]));
    outer_taps_.swap(taps_);
    taps_.clear();
    for (const Tap& outer : outer_taps_) {
      for (int64_t k = first; k < last; ++k) {
        taps_.push_back(
            {outer.kernel * window_.kernel[axis] + k, outer.input * window_.input[axis] + start + k * dilation});
      }
    }
  }
  return taps_;
}

}  // namespace ingot
