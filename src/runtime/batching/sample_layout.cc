#include "runtime/batching/sample_layout.h"

#include "base/shape.h"
#include "ops/elements.h"

namespace ingot {

int64_t turn_length(const SampleLayout& layout, const Shape& shape) {
  return layout.run * element_count(shape, layout.axis + 1, rank_of(shape));
}

std::optional<SampleLayout> layout_of_turns(int64_t length, const Shape& shape, int64_t samples) {
  if (length == 0 || element_count(shape) == 0) return std::nullopt;
  const Shape strides = dense_strides(shape);
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    const int64_t run = length / strides[axis];
    if (length % strides[axis] == 0 && shape[axis] % (run * samples) == 0) return SampleLayout{axis, run};
  }
  return std::nullopt;
}

Tensor sample_part(const Tensor& whole, const SampleLayout& layout, int64_t samples, int64_t sample) {
  const int64_t length = turn_length(layout, whole.shape());
  Shape shape = whole.shape();
  shape[layout.axis] /= samples;
  Tensor part(whole.dtype(), shape);
  for (int64_t done = 0; done < part.size(); done += length) {
    copy_elements(whole, done * samples + sample * length, part, done, length);
  }
  return part;
}

}  // namespace ingot
