// Depthwise convolution and pooling.
#include <fmt/core.h>

#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/steps.h"
#include "cuda/steps/cost.h"

namespace ingot::cuda {
namespace {

struct WindowTile {
  int y, x, vector;
};

int64_t window_items(const Window& window, const WindowTile& tile) {
  return window.batch * ceil_div(window.output[0], tile.y) * ceil_div(window.output[1], tile.x) *
         (window.output_channels / tile.vector);
}

Launch window_launch(LayerScope& scope, const Window& window, const WindowTile& tile, const Address& weights) {
  const Layer& layer = scope.layer;
  const bool pools = layer.is("Pool");
  const int zero = pools ? 0 : input_zero_point(scope.schedule, layer);
  ExpressionSpec epilogue = scope.epilogue();
  epilogue.vector = tile.vector;

  Draft<WindowParams> draft(scope);
  WindowParams& p = draft.p;
  draft.define_type("Element", scope.input(0).dtype);
  const bool is_max = pools && layer.attributes.text("mode") == "max";
  draft.define_type("Accumulator", is_max                    ? computed_type(scope.input(0).dtype)
                                   : layer.is("ConvInteger") ? DType::int32
                                                             : DType::float32);
  draft.define("MODE", !pools ? 0 : is_max ? 1 : 2);
  draft.define("HAS_ZERO", zero != 0);
  for (const int axis : {0, 1}) {
    const std::string suffix = axis == 0 ? "_Y" : "_X";
    draft.define("KERNEL" + suffix, window.kernel[axis]);
    draft.define("STRIDE" + suffix, window.strides[axis]);
    draft.define("DILATION" + suffix, window.dilations[axis]);
    draft.define("TILE" + suffix, axis == 0 ? tile.y : tile.x);
  }
  draft.add_expression("Epilogue", p.io, epilogue, !pools || scope.fast_math());
  draft.point(p.x, scope.address(layer.inputs[0]));
  draft.point(p.weights, weights);
  p.pitch = static_cast<int>(scope.pitch(layer.inputs[0]));
  p.items = static_cast<int>(window_items(window, tile));
  p.backwards = scope.runs_backwards();
  p.vectors = divisor(window.output_channels / tile.vector);
  p.tiles_y = divisor(ceil_div(window.output[0], tile.y));
  p.tiles_x = divisor(ceil_div(window.output[1], tile.x));
  p.input = p.counted_end = pair_of(window.input);
  p.output = pair_of(window.output);
  p.pad = pair_of(window.pad_begin);
  if (pools && layer.attributes.integer("count_padding")) {
    p.counted_begin = {-p.pad.y, -p.pad.x};
    p.counted_end = pair_of({window.input[0] + window.pad_end[0], window.input[1] + window.pad_end[1]});
  }
  p.zero = static_cast<float>(zero);
  return draft.finish_for_items("window.cu", p.items, 128);
}

/// In microseconds: the instructions that all threads issue, and the time that one takes alone.
double window_estimate(const Window& window, const WindowTile& tile, bool has_weights, int multiprocessors) {
  const auto span = [&](int axis, int count) {
    return std::min(count * window.kernel[axis], (count - 1) * window.strides[axis] + window.kernel[axis]);
  };
  const auto taps = static_cast<double>(element_count(window.kernel));
  const auto loads = static_cast<double>(span(0, tile.y) * span(1, tile.x));
  const double instructions = 60 + loads * (12 + tile.vector) + (has_weights ? taps * 3 * tile.vector : 0) +
                              tile.y * tile.x * (15 + tile.vector * (taps + 3));
  const double issuing = static_cast<double>(window_items(window, tile)) * instructions / (100.0 * multiprocessors);
  return kernel_microseconds(issuing, 0, 4 * instructions, multiprocessors);
}

}  // namespace

Offers window_offers(LayerScope& scope) {
  const Layer& layer = scope.layer;
  const bool convolves = is_depthwise(scope.schedule, layer);
  if (!convolves && !(layer.is("Pool") && layer.attributes.integer("channels_last"))) return {};
  const Slot& x = scope.input(0);
  if (x.shape.size() != 4 || !(is_8bit(x.dtype) || computed_type(x.dtype) == DType::float32)) return {};
  const Window window =
      convolves ? conv_window(layer.attributes, x.shape, scope.input(1).shape) : pool_window(layer.attributes, x.shape);
  const Address weights = convolves ? scope.add_constant(depthwise_weights(scope.schedule, layer)) : Address();

  const int64_t taps = element_count(window.kernel);
  int vector = convolves ? (taps <= 9 ? 4 : 2) : static_cast<int>(16 / size_of(x.dtype));
  while (!scope.strided(layer.inputs[0]).is_packed(x.shape, vector)) vector /= 2;
  std::vector<WindowTile> tiles = {{1, 1, vector}};
  const bool overlaps = window.kernel[0] > window.strides[0] && window.kernel[1] > window.strides[1];
  if (overlaps && taps <= 49 && element_count(window.dilations) == 1 && (convolves || window.strides[0] == 1)) {
    tiles.push_back({2, 2, vector});
    if (convolves && window.strides[0] == 1) tiles.push_back({4, 2, vector});
  }
  Offers offers;
  for (const WindowTile& tile : tiles) {
    offers.push_back({fmt::format("window {}x{}", tile.y, tile.x),
                      window_estimate(window, tile, convolves, scope.options.plan.units),
                      [=, &scope] { return std::vector{window_launch(scope, window, tile, weights)}; }});
  }
  return offers;
}

}  // namespace ingot::cuda
