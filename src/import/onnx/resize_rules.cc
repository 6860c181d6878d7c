// Resize and Upsample.
#include <algorithm>

#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

Value scale_input(Call& call) {
  if (!call.has("scales")) return call.input(1);
  const std::vector<float> scales = call.reals("scales");
  return call.graph().constant(Tensor::of({std::ssize(scales)}, scales));
}

/// Upsample, and Resize in opset 10, whose nearest sample is the next one on each axis that shrinks.
Value lower_early_resize(Call& call) {
  const Value scales = scale_input(call);
  const bool nearest = call.choice("mode", {"nearest", "linear", "bilinear"}) == "nearest";
  const auto resized = [&](const Value& x, const Value& factors, const char* rounding) {
    return add_op(
        Op::Resize, {x, factors},
        {{attr::mode, nearest ? "nearest" : "linear"}, {attr::coordinates, "asymmetric"}, {attr::rounding, rounding}});
  };
  bool may_shrink = call.op() == "Resize";
  bool may_grow = true;
  if (scales.constant()) {
    const CountedVector<double> known = to_doubles(scales.constant());
    may_shrink = std::ranges::any_of(known, [](double scale) { return scale < 1; });
    may_grow = std::ranges::any_of(known, [](double scale) { return scale > 1; });
  }
  // PyTorch's exporter means its own rule, which always rounds down.
  const bool rounds_up = nearest && may_shrink && call.scope().state().model.producer != "pytorch";
  if (!rounds_up || !may_grow) return resized(call.input(), scales, rounds_up ? "ceil" : "floor");
  return resized(resized(call.input(), with_scalar(Op::Min, scales, 1), "ceil"), with_scalar(Op::Max, scales, 1),
                 "floor");
}

Value lower_resize(Call& call) {
  if (call.opset() < 11) return lower_early_resize(call);
  const Value x = call.input();
  const auto given = [&](size_t input) { return has_elements(call.optional(input)) ? call.input(input) : Value(); };
  const std::string coordinates = call.text("coordinate_transformation_mode", "half_pixel");
  const Value axes = call.has("axes") ? ints_like(x, call.integers("axes")) : Value();
  Value sizes = given(3);
  Value scales = sizes ? Value() : given(2);
  Value region = coordinates == "tf_crop_and_resize" ? given(1) : Value();

  const auto lengths = [&] { return cast(axes ? gather(shape_of(x), axes) : shape_of(x), DType::float32); };
  const std::string policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (sizes && policy != "stretch") {
    const Value ratios = cast(sizes, DType::float32) / lengths();
    scales =
        expand_to(reduce(ratios, policy == "not_larger" ? Reduction::min : Reduction::max, {0}), {shape_of(sizes)});
    sizes = cast(scales * lengths() + 0.5, DType::int64);
  }
  if (axes) {
    const auto over = [&](const Value& defaults, const Value& some) {
      return add_op(Op::ScatterElements, {defaults, axes, some});
    };
    const auto all = [&](const Value& like, double number) {
      return expand_to(scalar_like(like, number), {shape_of(shape_of(x))});
    };
    if (sizes) sizes = over(shape_of(x), sizes);
    if (scales) scales = over(all(scales, 1), scales);
    if (region) {
      const Value rows = reshape(region, {2, -1});
      region = concat({over(all(region, 0), entry_at(rows, 0, 0)), over(all(region, 1), entry_at(rows, 0, 1))}, 0);
    }
  }
  return add_op(Op::Resize, {x, scales, sizes, region},
                {{attr::mode, call.text("mode", "nearest")},
                 {attr::coordinates, coordinates},
                 {attr::rounding, call.text("nearest_mode", "round_prefer_floor")},
                 {attr::cubic_a, call.real("cubic_coeff_a", -0.75)},
                 {attr::exclude_outside, call.integer("exclude_outside", 0)},
                 {attr::antialias, call.integer("antialias", 0)},
                 {attr::extrapolation, call.real("extrapolation_value", 0)}});
}

}  // namespace

Rules resize_rules() { return {{"Resize", lower_resize}, {"Upsample", lower_early_resize}}; }

}  // namespace ingot::onnx
