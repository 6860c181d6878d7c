// Where the samples of a batch lie in a tensor.
#pragma once

#include <optional>

#include "ingot/tensor.h"

namespace ingot {

/// Along `axis`, the samples take turns with `run` positions each. So [batch * heads, ...] has a run of `heads`, and
/// [steps * batch, ...] a run of 1.
struct SampleLayout {
  int axis = 0;
  int64_t run = 1;

  bool operator==(const SampleLayout&) const = default;
};

/// How many consecutive elements belong to one sample. A reshape keeps this.
int64_t turn_length(const SampleLayout& layout, const Shape& shape);
/// The layout with turns of that length, if one axis holds whole rounds of them.
std::optional<SampleLayout> layout_of_turns(int64_t length, const Shape& shape, int64_t samples);

/// The elements that belong to one sample, in a shape whose `layout.axis` is `samples` times shorter.
Tensor sample_part(const Tensor& whole, const SampleLayout& layout, int64_t samples, int64_t sample);

}  // namespace ingot
