#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "import/common/lowering.h"
#include "import/tflite/operator.h"
#include "ingot/ops.h"

namespace ingot::tflite {
namespace {

struct ResizeGrid {
  ResizeGrid(const Operator& op, int first_field)
      : aligned(op.options.byte(first_field) != 0), half_pixel(op.options.byte(first_field + 1) != 0) {
    INGOT_CHECK(!aligned || !half_pixel, unsupported, "cannot both align corners and use half pixels");
  }

  const char* coordinates(const char* half_pixel_name) const {
    return aligned ? "align_corners" : half_pixel ? half_pixel_name : "asymmetric";
  }

  bool aligned;
  bool half_pixel;
  bool fixed_point = false;
};

void resize_to(const Operator& op, const Attributes& attributes) {
  const Value x = op.passed_on(0, {0, 3, 1, 2});
  op.give(add_op(Op::Resize, {x, {}, concat({sizes_of(x, 0, 2), op.sizes(1)}, 0)}, attributes), {0, 2, 3, 1});
}

void resize_bilinear(const Operator& op) {
  resize_to(op, {{attr::mode, "linear"}, {attr::coordinates, ResizeGrid(op, 2).coordinates("half_pixel")}});
}

// LiteRT finds the nearest neighbour by multiplying with a float32 step. Where a position lies on the border between
// two pixels, the step's rounding error can pick the one that Resize, which is exact, does not. For 8 bits on the plain
// grid the step is in fixed point instead, and rounded up.
constexpr int64_t kFixedPointOne = 1 << 16;

/// Whether both pick the same pixels along an axis that goes from `input` to `output`.
bool steps_exactly(const ResizeGrid& grid, int64_t input, int64_t output) {
  constexpr int64_t kLongestChecked = 1 << 16;
  if (input == kFree || std::max(input, output) > kLongestChecked) return false;
  const int64_t from = grid.aligned ? input - 1 : input;
  const int64_t to = std::max<int64_t>(grid.aligned ? output - 1 : output, 1);
  const float step = static_cast<float>(from) / static_cast<float>(to);
  for (int64_t i = 0; i < output; ++i) {
    const float position = (static_cast<float>(i) + (grid.half_pixel ? 0.5F : 0)) * step;
    const int64_t exact = (2 * i * from + (grid.aligned ? to : grid.half_pixel ? from : 0)) / (2 * to);
    const int64_t stepped = grid.fixed_point ? i * (from * kFixedPointOne / to + 1) / kFixedPointOne
                                             : static_cast<int64_t>(grid.aligned ? std::round(position) : position);
    if (stepped != exact) return false;
  }
  return true;
}

/// The pixels that LiteRT picks, for lengths that are int64 scalars.
Value stepped_indices(const ResizeGrid& grid, const Value& input, const Value& output) {
  const Value counts = add_op(Op::Range, {scalar_like(output, 0), output, scalar_like(output, 1)});
  if (grid.fixed_point) {
    const Value one = scalar_like(input, kFixedPointOne);
    return add_op(Op::Min, {counts * (input * one / with_scalar(Op::Max, output, 1) + 1) / one, input - 1});
  }
  const auto length = [&](const Value& size) { return cast(grid.aligned ? size - 1 : size, DType::float32); };
  const Value step = length(input) / with_scalar(Op::Max, length(output), 1);
  const Value places = cast(counts, DType::float32);
  // In float64, so that adding a half rounds nothing.
  const Value positions = cast((grid.half_pixel ? places + 0.5 : places) * step, DType::float64);
  return add_op(Op::Min, {cast(grid.aligned ? positions + 0.5 : positions, DType::int64), input - 1});
}

void resize_nearest(const Operator& op) {
  const Value stored = op.tensors.stored(op.number(0));
  ResizeGrid grid(op, 0);
  grid.fixed_point = is_8bit(stored.dtype()) && !grid.aligned && !grid.half_pixel;
  const Value sizes = op.sizes(1);
  INGOT_CHECK(rank_of(stored) == 4 && sizes.shape() == Shape{2}, invalid_model,
              "needs a batch of pictures, and a height and width");
  const Ints output = sizes.constant() ? to_ints(sizes.constant()) : Ints();
  INGOT_CHECK(output.empty() || std::ranges::min(output) > 0, invalid_model, "cannot resize to {}", to_string(output));
  if (!output.empty() && steps_exactly(grid, stored.shape()[1], output[0]) &&
      steps_exactly(grid, stored.shape()[2], output[1])) {
    return resize_to(op, {{attr::mode, "nearest"},
                          {attr::coordinates, grid.coordinates("tf_half_pixel_for_nn")},
                          {attr::rounding, grid.aligned ? "round_prefer_ceil" : "floor"}});
  }
  Value x = stored;
  for (const int axis : {2, 1}) {
    const Value input = reshape(sizes_of(stored, axis, axis + 1), {});
    x = gather(x, stepped_indices(grid, input, reshape(slice(sizes, 0, axis - 1, axis), {})), axis);
  }
  op.give(op.tensors.dequantized(op.passed_scale(0), x));
}

}  // namespace

Converters resize_operators() {
  return {{"RESIZE_BILINEAR", resize_bilinear}, {"RESIZE_NEAREST_NEIGHBOR", resize_nearest}};
}

}  // namespace ingot::tflite
