#include "cpu/steps/geometry.h"

#include "base/shape.h"
#include "ops/window.h"

namespace ingot::cpu {
namespace {

bool is_matrix_product(const Layer& layer) { return layer.is("MatMul") || layer.is("MatMulInteger"); }

}  // namespace

bool has_planar_window(const Schedule& schedule, const Layer& layer) {
  return (layer.is("Conv") || layer.is("ConvInteger") || layer.is("Pool")) &&
         layer.attributes.integer("channels_last") != 0 && schedule.slot(layer.inputs[0]).shape.size() == 4;
}

bool has_constant_weights(const Schedule& schedule, const Layer& layer) {
  if (is_matrix_product(layer)) {
    if (schedule.slot(layer.inputs[1]).shape.size() != 2) return false;
  } else if (!has_planar_window(schedule, layer) || layer.is("Pool")) {
    return false;
  }
  for (size_t input = 1; input < layer.inputs.size(); ++input) {
    if (layer.inputs[input] >= 0 && !schedule.slot(layer.inputs[input]).constant) return false;
  }
  return true;
}

Geometry geometry_of(const Schedule& schedule, const Layer& layer) {
  const Shape& x = schedule.slot(layer.inputs[0]).shape;
  if (is_matrix_product(layer)) {
    const int64_t rows = element_count(x, 0, rank_of(x) - 1);
    return {.x = {.input = rows, .output = rows},
            .input_channels = x.back(),
            .output_channels = schedule.slot(layer.inputs[1]).shape.back()};
  }
  const Window window = layer.is("Pool") ? pool_window(layer.attributes, x)
                                         : conv_window(layer.attributes, x, schedule.slot(layer.inputs[1]).shape);
  const auto axis = [&](int i) {
    return Axis{window.input[i],     window.output[i],    window.kernel[i], window.strides[i],
                window.dilations[i], window.pad_begin[i], window.pad_end[i]};
  };
  return {window.batch, axis(0), axis(1), window.input_channels, window.output_channels, window.groups};
}

}  // namespace ingot::cpu
