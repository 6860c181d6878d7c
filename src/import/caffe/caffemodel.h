// The weights in a .caffemodel. All else in it describes the training network, and is ignored.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/tensor.h"

namespace ingot::caffe {

/// Each layer's BlobProto messages, by its name. They point into the file.
using StoredBlobs = std::map<std::string, std::vector<std::string_view>, std::less<>>;

StoredBlobs find_blobs(std::string_view caffemodel);
/// A BlobProto as float32, in the shape that it states.
Tensor decode_blob(std::string_view blob);

}  // namespace ingot::caffe
