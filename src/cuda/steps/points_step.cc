// Sample and RoiAlign. Each result is a weighted sum of a few pixels, whose channels lie together.
#include <algorithm>
#include <numeric>

#include "base/shape.h"
#include "cuda/table.h"
#include "plan/examples.h"

namespace ingot::cuda {
namespace {

void describe_pictures(LayerScope& scope, Draft<PointParams>& draft, bool aligned) {
  PointParams& p = draft.p;
  ExpressionSpec source = scope.prologue();
  ExpressionSpec epilogue = scope.epilogue();
  epilogue.vector = source.vector = source.widest_vector();
  draft.define("ALIGNED", aligned);
  draft.add_expression("Source", p.source, source);
  draft.add_expression("Epilogue", p.io, epilogue, scope.fast_math());
  p.items = static_cast<int>(epilogue.rows());
  p.vectors = divisor(epilogue.shape.back() / epilogue.vector);
  p.picture_count = static_cast<int>(source.shape[0]);
  for (int axis = 0; axis < rank_of(source.shape) - 2; ++axis) p.sizes[axis] = static_cast<int>(source.shape[1 + axis]);
}

Launch points_launch(LayerScope& scope) {
  const auto& how = scope.layer.get<work::Sample>();
  Draft<PointParams> draft(scope);
  describe_pictures(scope, draft, how.aligned);
  ExpressionSpec positions = scope.note.positions ? scope.of(*scope.note.positions).epilogue()
                                                  : reading(scope.input(1).shape, scope.strided(scope.layer.inputs[1]));
  positions.result.reset();
  draft.add_expression("Positions", draft.p.positions, positions, scope.fast_math());
  draft.define("AXES", positions.shape.back());
  draft.define("TAPS", how.mode == Interpolation::nearest ? 1 : how.mode == Interpolation::linear ? 2 : 4);
  draft.define("PADDING", static_cast<int>(how.padding));
  draft.p.points = divisor(positions.shape[1]);
  const bool in_planes = !scope.note.axes.empty();
  draft.define("IN_PLANES", in_planes);
  return draft.finish_for_items("points.cu", round_up(draft.p.items, in_planes ? 256 : 1) * draft.p.vectors.value);
}

Launch regions_launch(LayerScope& scope) {
  const auto& how = scope.layer.get<work::Regions>();
  Draft<PointParams> draft(scope);
  PointParams& p = draft.p;
  describe_pictures(scope, draft, how.aligned);
  draft.define_type("Place", scope.input(1).dtype);
  draft.point(p.places, scope.address(scope.layer.inputs[1]));
  draft.define_type("Index", scope.input(2).dtype);
  draft.point(p.pictures, scope.address(scope.layer.inputs[2]));
  draft.point(p.status, {Address::Space::status});
  p.error = scope.index + 1;
  p.bins_y = divisor(scope.output().shape[1]);
  p.bins_x = divisor(scope.output().shape[2]);
  p.most_samples = work::Regions::kMostSamples;
  p.samples = static_cast<int>(std::clamp<int64_t>(how.samples, 0, p.most_samples + 1));
  p.scale = how.scale;
  const int lanes = std::gcd(p.vectors.value, 8);
  const int vectors = std::gcd(p.vectors.value / lanes, 2);
  draft.define("LANES", lanes);
  draft.define("VECTORS", vectors);
  p.vectors = divisor(p.vectors.value / lanes / vectors);
  return draft.finish("regions.cu", ceil_div(p.items, 256 / lanes) * p.vectors.value);
}

}  // namespace

void add_points_kernels(Kernels& table) {
  table.push_back({
      .name = "points",
      .summary = "Samples at computed places, except in float64",
      .takes = takes_floats<work::Sample>,
      .offers = one_launch<points_launch>,
      .example = sample_example,
      .takes_epilogue = true,
      .takes_spread = true,
  });
  table.push_back({
      .name = "regions",
      .summary = "RoiAlign that averages",
      .takes = takes_floats<work::Regions>,
      .offers = one_launch<regions_launch>,
      .example = regions_example,
      .takes_epilogue = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
