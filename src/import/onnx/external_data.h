// Where the files are that hold a model's tensors outside the model itself.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::onnx {

/// The keys and values of a TensorProto's `external_data`.
std::map<std::string_view, std::string_view> external_settings(std::string_view tensor);
/// The file that `location` names. Throws unless it is under the model's folder, or in the store of the cache that
/// holds the model.
std::string confined_path(const std::string& model_path, std::string_view location);
/// Every file that a tensor of the model names, whether or not the outputs need that tensor.
std::vector<std::string> external_files(const std::string& model_path);

}  // namespace ingot::onnx
