#include "import/caffe/fillers.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/shape.h"

namespace ingot::caffe {
namespace {

/// In the order of the layer's blobs.
std::vector<const Message*> fillers_of(const Layer& layer) {
  const std::string type = layer.message.text("type");
  const auto listed = [&](std::string_view block, std::initializer_list<std::string_view> names) {
    std::vector<const Message*> fillers;
    for (const std::string_view name : names) fillers.push_back(&layer.message.block(block).block(name));
    return fillers;
  };
  if (type == "Scale" && layer.bottoms.size() > 1) return listed("scale_param", {"bias_filler"});
  if (type == "Scale") return listed("scale_param", {"filler", "bias_filler"});
  if (type == "Bias") return listed("bias_param", {"filler"});
  if (type == "PReLU") return listed("prelu_param", {"filler"});
  if (type == "Normalize") return listed("norm_param", {"scale_filler"});
  if (type == "InnerProduct") return listed("inner_product_param", {"weight_filler", "bias_filler"});
  if (type.find("onvolution") != std::string::npos)
    return listed("convolution_param", {"weight_filler", "bias_filler"});
  return {};
}

/// Kernels with which a Deconvolution interpolates.
Tensor bilinear_kernels(const Shape& shape) {
  INGOT_CHECK(shape.size() == 4 && shape[2] == shape[3], invalid_model, "a bilinear filler needs square kernels");
  const int64_t side = shape[3];
  const auto reach = static_cast<double>(ceil_div(side, 2));
  const auto weight = [&](int64_t i) { return 1 - std::abs(static_cast<double>(2 * i - (side - 1))) / (2 * reach); };
  Tensor kernels(DType::float32, shape);
  const std::span<float> values = kernels.values<float>();
  for (int64_t i = 0; i < kernels.size(); ++i) {
    values[i] = static_cast<float>(weight(i % side) * weight(i / side % side));
  }
  return kernels;
}

}  // namespace

Tensor filled_blob(const Layer& layer, size_t position, const Shape& shape) {
  const std::vector<const Message*> fillers = fillers_of(layer);
  if (position >= fillers.size() || fillers[0]->fields.empty() || !is_static(shape)) return {};
  const std::string type = fillers[position]->text("type", "constant");
  const auto value = static_cast<float>(fillers[position]->real("value", 0));
  if (type == "bilinear") return bilinear_kernels(shape);
  if (type != "constant") return {};
  Tensor blob(DType::float32, shape);
  std::ranges::fill(blob.values<float>(), value);
  return blob;
}

}  // namespace ingot::caffe
