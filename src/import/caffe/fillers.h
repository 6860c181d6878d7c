// The weights that Caffe gives a layer which the .caffemodel lacks.
#pragma once

#include "import/caffe/layer.h"

namespace ingot::caffe {

/// Blob `position` as the layer's fillers make it. No tensor unless the layer states the filler of its first blob, and
/// neither that nor this blob's is random.
Tensor filled_blob(const Layer& layer, size_t position, const Shape& shape);

}  // namespace ingot::caffe
