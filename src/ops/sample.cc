// Sample: interpolation at computed places.
#include <cmath>

#include "graph/graph.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

using Padding = work::Sample::Padding;

work::Sample sampling_of(const Attributes& attributes) {
  return {static_cast<Interpolation>(choice(attributes, attr::mode, {"nearest", "linear", "cubic"})),
          static_cast<Padding>(choice(attributes, attr::padding, {"zeros", "border", "reflection"})),
          attr::aligned(attributes) != 0};
}

Shapes sample_shapes(const OpQuery& query) {
  sampling_of(query.attributes);
  const Shape& x = query.shape(0);
  const int axes = rank_of(x) - 2;
  INGOT_CHECK(axes >= 1 && axes <= 4, unsupported, "only 1 to 4 spatial axes are supported");
  INGOT_CHECK(fits(query.shape(1), {x[0], kFree, axes}) && element_count(x, 1, 1 + axes) != 0, invalid_argument,
              "{} and {} must be [batch, sizes..., channels] and [batch, points, axes]", to_string(x),
              to_string(query.shape(1)));
  return {Shape{x[0] == kFree ? query.shape(1)[0] : x[0], query.shape(1)[1], x.back()}};
}

/// The weights of the four pixels around a place that is `t` past the second.
template <class Number>
std::array<Number, 4> cubic_weights(const Number& t) {
  constexpr double kA = -0.75;
  const auto inner = [](const Number& d) { return (d * (kA + 2) - (kA + 3)) * d * d + 1; };
  const auto outer = [](const Number& d) { return (((d - 5) * d + 8) * d - 4) * kA; };
  return {outer(t + 1), inner(t), inner(1 - t), outer(2 - t)};
}

double reflection_span(double length, const work::Sample& how) { return std::max(length - (how.aligned ? 1 : 0), 1.0); }

/// Brings a position inside an axis, unless what is outside counts as zero.
double confined(double position, double length, const work::Sample& how) {
  if (how.padding == Padding::zeros) return position;
  if (how.padding == Padding::reflection) {
    const double edge = how.aligned ? 0 : -0.5;
    position = edge + std::abs(std::remainder(position - edge, 2 * reflection_span(length, how)));
  }
  return std::min(std::max(position, 0.0), length - 1);
}

template <class Number>
struct Neighbour {
  Number place, weight;
};

/// Those that are outside, and those that have no weight, are left out.
std::vector<Neighbour<double>> neighbours_of(double position, double length, const work::Sample& how) {
  const bool cubic = how.mode == Interpolation::cubic;
  const double centre = cubic ? position : confined(position, length, how);
  const double below = std::floor(centre);
  std::vector<Neighbour<double>> found = {{below, 1 - (centre - below)}, {below + 1, centre - below}};
  if (how.mode == Interpolation::nearest) found = {{std::nearbyint(centre), 1}};
  if (cubic) {
    found.clear();
    for (const double weight : cubic_weights(centre - below))
      found.push_back({confined(below - 1 + static_cast<double>(found.size()), length, how), weight});
  }
  std::erase_if(found,
                [&](const Neighbour<double>& x) { return !(x.place >= 0 && x.place < length) || x.weight == 0; });
  return found;
}

void run_sample(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const work::Sample how = sampling_of(attributes);
  const Shape& x = inputs[0].shape();
  const int64_t axes = rank_of(x) - 2;
  const int64_t points = inputs[1].shape()[1];
  const CountedVector<double> positions = to_doubles(inputs[1]);
  CountedVector<double> pixel(x.back());
  for (int64_t point = 0; point < x[0] * points; ++point) {
    const int64_t picture = point / points;
    std::vector<Neighbour<double>> corners = {{static_cast<double>(picture), 1}};
    for (int64_t axis = 0; axis < axes; ++axis) {
      const auto length = static_cast<double>(x[1 + axis]);
      const auto along = neighbours_of(positions[point * axes + axis], length, how);
      for (const auto& corner : std::exchange(corners, {})) {
        for (const auto& next : along)
          corners.push_back({corner.place * length + next.place, corner.weight * next.weight});
      }
    }
    CountedVector<double> sums(x.back());
    for (const auto& [place, weight] : corners) {
      load_lane(inputs[0], {static_cast<int64_t>(place) * x.back(), x.back()}, pixel.data());
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * pixel[i];
    }
    store_lane(outputs[0], {point * x.back(), x.back()}, sums.data());
  }
}

Value confined(Value position, double length, const work::Sample& how) {
  if (how.padding == Padding::zeros) return position;
  if (how.padding == Padding::reflection) {
    const double edge = how.aligned ? 0 : -0.5;
    const double span = reflection_span(length, how);
    position =
        span + edge - add_op(Op::Abs, {add_op(Op::Mod, {position - edge, scalar_like(position, 2 * span)}) - span});
  }
  return clip(position, 0, length - 1);
}

/// The places are int64. One that is outside is moved in, and has no weight.
std::vector<Neighbour<Value>> neighbours_of(const Value& position, double length, const work::Sample& how) {
  const bool cubic = how.mode == Interpolation::cubic;
  const Value centre = cubic ? position : confined(position, length, how);
  const Value below = add_op(how.mode == Interpolation::nearest ? Op::Round : Op::Floor, {centre});
  std::vector<Neighbour<Value>> found;
  if (cubic) {
    for (const Value& weight : cubic_weights(centre - below))
      found.push_back({confined(below + (static_cast<double>(found.size()) - 1), length, how), weight});
  } else if (how.mode == Interpolation::linear) {
    found = {{below, 1 - (centre - below)}, {below + 1, centre - below}};
  } else {
    found = {{below, scalar_like(below, 1)}};
  }
  for (auto& [place, weight] : found) {
    const Value inside = clip(place, 0, length - 1);
    weight = add_op(Op::Where, {add_op(Op::Equal, {inside, place}), weight, scalar_like(weight, 0)});
    place = cast(inside, DType::int64);
  }
  return found;
}

std::vector<Value> decompose_sample(const Attributes& attributes, const std::vector<Value>& inputs,
                                    ConstantCache& /*cache*/) {
  const Shape& x = inputs[0].shape();
  std::vector<Neighbour<Value>> corners;
  for (int axis = 0; axis < rank_of(x) - 2; ++axis) {
    const auto length = static_cast<double>(x[1 + axis]);
    const auto along = neighbours_of(slice(inputs[1], 2, axis, axis + 1), length, sampling_of(attributes));
    for (const auto& corner : std::exchange(corners, axis == 0 ? along : decltype(corners)())) {
      for (const auto& next : along)
        corners.push_back({corner.place * length + next.place, corner.weight * next.weight});
    }
  }
  const Value pixels = reshape_to(inputs[0], {x[0], element_count(x, 1, rank_of(x) - 1), x.back()});
  Value sum;
  for (const auto& [place, weight] : corners) {
    const Value zero = scalar_like(weight, 0);
    const Value term = add_op(Op::Where, {add_op(Op::Equal, {weight, zero}), zero,
                                          add_op(Op::GatherND, {pixels, place}, {{attr::batch_axes, 1}}) * weight});
    sum = sum ? term + sum : term;
  }
  return {sum};
}

}  // namespace

void add_sample_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::Sample,
      .summary = "(x, positions): interpolates [batch, sizes..., channels] at [batch, points, axes], in pixels",
      .min_inputs = 2,
      .max_inputs = 2,
      .attributes = {{attr::aligned, 0}, {attr::mode, "linear"}, {attr::padding, "zeros"}},
      .dtypes = same_float_type,
      .shapes = sample_shapes,
      .reference = run_sample,
      .work = [](const OpQuery& query) { return Work{sampling_of(query.attributes)}; },
      .decompose = decompose_sample,
  });
}

}  // namespace ingot
