#include "import/caffe/layer.h"

#include "base/error.h"
#include "base/log.h"
#include "base/shape.h"
#include "base/text_file.h"
#include "import/caffe/caffemodel.h"
#include "import/caffe/fillers.h"
#include "import/common/importing.h"

namespace ingot::caffe {

const Value& Layer::bottom(size_t position) const {
  INGOT_CHECK(position < bottoms.size(), invalid_model, "needs {} bottoms, but has {}", position + 1, bottoms.size());
  return bottoms[position];
}

int Layer::axis(int64_t axis) const { return normalize_axis(axis, rank_of(bottom().shape())); }

Tensor Layer::blob(size_t position, const Shape& shape) const {
  INGOT_CHECK(has_weights_file, invalid_argument, "needs weights: give the .caffemodel too (--weights)");
  if (Tensor filled = blobs.empty() ? filled_blob(*this, position, shape) : Tensor()) {
    if (position == 0) {
      log_message(LogLevel::warning,
                  fmt::format("layer '{}' is not in the .caffemodel, so its filler gives its weights",
                              excerpt(message.text("name"))));
    }
    return filled;
  }
  INGOT_CHECK(position < blobs.size(), invalid_model, "needs {} blobs, but the .caffemodel has {} under this name",
              position + 1, blobs.size());
  Tensor stored = decode_blob(blobs[position]);
  if (fits(stored.shape(), shape)) return stored;
  Tensor fitted = stored.shape().size() == shape.size() ? Tensor() : fit_weights(stored, shape);
  INGOT_CHECK(fitted, invalid_model, "blob {} must be {} for the input {}, but the .caffemodel has {}", position,
              to_string(shape), to_string(bottom().shape()), to_string(stored.shape()));
  return fitted;
}

Value Layer::weights(size_t position, const Shape& shape) const {
  return bottom().graph().constant(blob(position, shape));
}

}  // namespace ingot::caffe
