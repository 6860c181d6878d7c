#include "cpu/steps/geometry.h"

#include "base/shape.h"

namespace ingot::cpu {

bool has_planar_window(const Layer& layer) {
  if (const auto* pool = layer.as<work::Pool>()) return pool->is_planar();
  return layer.is<work::Product>() && layer.get<work::Product>().is_planar();
}

bool has_constant_weights(const Layer& layer) {
  const auto* product = layer.as<work::Product>();
  return product && product->constant_weights && (product->is_matrices() || product->is_planar());
}

Axis axis_of(const Window& window, int i) {
  return {window.input[i],     window.output[i],    window.kernel[i], window.strides[i],
          window.dilations[i], window.pad_begin[i], window.pad_end[i]};
}

Geometry geometry_of(const Schedule& schedule, const Layer& layer) {
  const Shape& x = schedule.slot(layer.inputs[0]).shape;
  const auto* product = layer.as<work::Product>();
  if (product && product->is_matrices()) {
    const int64_t rows = element_count(x, 0, rank_of(x) - 1);
    return {.x = {.input = rows, .output = rows},
            .input_channels = x.back(),
            .output_channels = schedule.slot(layer.inputs[1]).shape.back()};
  }
  const Window& window = product ? product->window : layer.get<work::Pool>().window;
  const work::Slices z = product ? product->slices : work::Slices();
  return {window.batch,
          axis_of(window, 0),
          axis_of(window, 1),
          window.input_channels,
          window.output_channels,
          window.groups,
          {z.inputs, z.outputs, z.taps, z.stride, z.dilation, z.pad}};
}

}  // namespace ingot::cpu
