// Operators that read or write pictures at computed places.
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

Value lower_grid_sample(Call& call) {
  const std::string mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  return grid_sample(call.input(0), call.input(1), mode, call.choice("padding_mode", {"zeros", "border", "reflection"}),
                     call.flag("align_corners"));
}

/// `vector`, shaped to run along one of `rank` axes.
Value on_axis_of(const Value& vector, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  shape[axis] = -1;
  return reshape(vector, shape);
}

Value lower_affine_grid(Call& call) {
  const Value theta = with_rank(call.input(0), 3);
  const int64_t axes = theta.shape()[1];
  INGOT_CHECK((axes == 2 || axes == 3) && fits(theta.shape(), {kFree, axes, axes + 1}), invalid_model,
              "theta must be [batch, 2, 3] or [batch, 3, 4], not {}", to_string(theta.shape()));
  const auto column = [&](int64_t index) {
    return unsqueeze(entry_at(theta, 2, index), axes == 2 ? Ints{1, 2} : Ints{1, 2, 3});
  };
  const bool align_corners = call.flag("align_corners");
  Value grid = column(axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Value size = gather(call.input(1), ints_like(theta, {2 + axis}));
    const Value length = cast(size, theta.dtype());
    const Value doubled = cast(indices_below(size), theta.dtype()) * 2 - (length - 1);
    const Value places = doubled / (align_corners ? with_scalar(Op::Max, length - 1, 1) : length);
    grid = grid + on_axis_of(places, 1 + axis, axes + 2) * column(axes - 1 - axis);
  }
  return grid;
}

/// The attributes of a sliding window over `axes` axes, with their defaults.
struct WindowSettings {
  WindowSettings(Call& call, int64_t axes)
      : strides(read(call, "strides", axes, 1)),
        dilations(read(call, "dilations", axes, 1)),
        pads(read(call, "pads", 2 * axes, 0)) {}

  static Ints read(Call& call, std::string_view name, int64_t count, int64_t fallback) {
    Ints values = call.has(name) ? call.integers(name) : Ints(count, fallback);
    INGOT_CHECK(std::ssize(values) == count, invalid_model, "{} must have {} entries", name, count);
    return values;
  }

  /// Where each tap of each window lies along `axis` of the padded input, shaped as [kernel..., windows...].
  Value places(int64_t axis, const Value& taps, const Value& windows) const {
    const auto axes = std::ssize(strides);
    return on_axis_of(indices_below(taps) * index_like(taps, dilations[axis]), axis, 2 * axes) +
           on_axis_of(indices_below(windows) * index_like(taps, strides[axis]), axes + axis, 2 * axes);
  }

  Ints strides, dilations, pads;
};

Value lower_deform_conv(Call& call) {
  const Value weights = call.input(1);
  check_kernel_shape(call, weights);
  const int axes = rank_of(weights) - 2;
  INGOT_CHECK(axes >= 1, invalid_model, "the weights have no spatial axis");
  const Value x = with_rank(call.input(0), axes + 2);
  const WindowSettings window(call, axes);
  const Value groups = ints_like(x, {call.integer("offset_group", 1)});
  const Value pictures = size_at(x, 0) * groups;
  const Value channels = size_at(x, 1) / groups;
  const Value outputs = sizes_in(call.input(2), 2);
  const Value taps = count_in(weights, 2);
  const Value points = count_in(call.input(2), 2);
  // From [pictures, taps, points], with the taps of a point side by side.
  const auto by_point = [&](const Value& table) {
    return reshape_to(transpose(reshape_to(table, {pictures, taps, points}), {0, 2, 1}),
                      {pictures, points * taps, ints_like(x, {1})});
  };
  const Value offsets = reshape_to(call.input(2), {pictures, sizes_in(weights, 2), ints_like(x, {axes}), outputs});
  Values positions;
  for (int axis = 0; axis < axes; ++axis) {
    const Value regular = window.places(axis, size_at(weights, 2 + axis), size_at(call.input(2), 2 + axis));
    positions.push_back(
        by_point(cast(regular - index_like(x, window.pads[axis]), x.dtype()) + entry_at(offsets, 1 + axes, axis)));
  }
  Value samples =
      add_op(Op::Sample, {move_axis(reshape_to(x, {pictures, channels, sizes_in(x, 2)}), 1, -1), concat(positions, 2)});
  if (call.optional(4)) samples = samples * by_point(call.input(4));
  // Each tap of each channel is now a channel of its own, under a kernel of one element. Without groups, it is the
  // weights that change their order.
  const int64_t weight_groups = call.integer("group", 1);
  samples = transpose(reshape_to(samples, {pictures, points, taps, channels}),
                      weight_groups == 1 ? Ints{0, 2, 3, 1} : Ints{0, 3, 2, 1});
  const Value filters =
      weight_groups == 1 ? transpose(reshape_to(weights, {size_at(weights, 0), groups, channels, taps}), {0, 1, 3, 2})
                         : weights;
  return conv(reshape_to(samples, {size_at(x, 0), size_at(x, 1) * taps, outputs}),
              reshape_to(filters, {size_at(weights, 0), count_in(weights, 1), ints_like(x, Ints(axes, 1))}),
              call.optional(3), {.groups = weight_groups});
}

Value lower_col2im(Call& call) {
  const Value columns = with_rank(call.input(0), 3);
  const Value kernel = call.input(2);
  const int64_t axes = constant_ints(count_in(call.input(1), 0), "the number of spatial axes")[0];
  INGOT_CHECK(axes >= 1 && axes <= 8, unsupported, "only 1 to 8 spatial axes are supported");
  const WindowSettings window(call, axes);
  const Value pads = reshape(ints_like(columns, window.pads), {2, axes});
  const Value padded = call.input(1) + reduce(pads, Reduction::sum, {0});
  const Value extents = (kernel - 1) * ints_like(columns, window.dilations) + 1;
  const Value windows = (padded - extents) / ints_like(columns, window.strides) + 1;
  Value places = index_like(columns, 0);
  for (int64_t axis = 0; axis < axes; ++axis) {
    places =
        places * entry_at(padded, 0, axis) + window.places(axis, entry_at(kernel, 0, axis), entry_at(windows, 0, axis));
  }
  const auto product = [](const Value& sizes) { return reduce(sizes, Reduction::product, {0}, true); };
  const Value planes = concat({size_at(columns, 0), size_at(columns, 1) / product(kernel)}, 0);
  const Value updates = reshape_to(columns, {planes, product(kernel) * product(windows)});
  const Value sums = add_op(Op::ScatterElements,
                            {expand_to(scalar_like(columns, 0), {planes, product(padded)}),
                             expand_to(as_vector(places), {shape_of(updates)}), updates},
                            {{attr::axis, 2}, {attr::reduction, "add"}});
  return add_op(Op::Pad, {reshape_to(sums, {planes, padded}), as_vector(pad(-pads, {2}, {0}))});
}

Value lower_roi_align(Call& call) {
  const bool aligned = call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                                         {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value y = add_op(Op::RoiAlign, {as_type(call.input(0), DType::float32), call.input(1), call.input(2)},
                         {{attr::size, Ints{call.integer("output_height", 1), call.integer("output_width", 1)}},
                          {attr::scale, call.real("spatial_scale", 1)},
                          {attr::samples, call.integer("sampling_ratio", 0)},
                          {attr::mode, call.choice("mode", {"avg", "max"}) == "max" ? "max" : "average"},
                          {attr::aligned, int64_t{aligned}}});
  return as_type(y, call.input(0).dtype());
}

Value lower_non_max_suppression(Call& call) {
  return add_op(Op::NonMaxSuppression,
                {call.input(0), call.input(1), call.optional(2), call.optional(3), call.optional(4)},
                {{attr::centered, call.integer("center_point_box", 0)}});
}

}  // namespace

Rules sampling_rules() {
  return {{"GridSample", lower_grid_sample}, {"AffineGrid", lower_affine_grid},
          {"DeformConv", lower_deform_conv}, {"Col2Im", lower_col2im},
          {"RoiAlign", lower_roi_align},     {"NonMaxSuppression", lower_non_max_suppression}};
}

}  // namespace ingot::onnx
