#include "import/caffe/layer.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "import/caffe/caffemodel.h"

namespace ingot::caffe {

const Value& Layer::bottom(size_t position) const {
  INGOT_CHECK(position < bottoms.size(), invalid_model, "needs {} bottoms, but has {}", position + 1, bottoms.size());
  return bottoms[position];
}

int Layer::axis(int64_t axis) const { return normalize_axis(axis, rank_of(bottom().shape())); }

Tensor Layer::blob(size_t position, Shape shape) const {
  INGOT_CHECK(has_weights_file, invalid_argument, "needs weights: give the .caffemodel too (--weights)");
  INGOT_CHECK(position < blobs.size(), invalid_model, "needs {} blobs, but the .caffemodel has {} under this name",
              position + 1, blobs.size());
  const Tensor stored = decode_blob(blobs[position]);
  const Shape wanted = shape;
  if (const auto free = std::find(shape.begin(), shape.end(), kFree); free != shape.end()) {
    *free = 1;
    *free = stored.size() / std::max<int64_t>(element_count(shape), 1);
  }
  const bool is_padded_or_flat = stored.shape().size() != shape.size();
  INGOT_CHECK(is_padded_or_flat ? element_count(shape) == stored.size() : shape == stored.shape(), invalid_model,
              "blob {} must be {} for the input {}, but the .caffemodel has {}", position, to_string(wanted),
              to_string(bottom().shape()), to_string(stored.shape()));
  return stored.reshaped(std::move(shape));
}

Value Layer::weights(size_t position, const Shape& shape) const {
  return bottom().graph().constant(blob(position, shape));
}

}  // namespace ingot::caffe
