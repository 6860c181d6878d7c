// Group and instance norms.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/shape.h"
#include "cuda/table.h"
#include "plan/examples.h"

namespace ingot::cuda {
namespace {

/// `team` threads merge the slabs of a group.
std::vector<Launch> group_norm_launches(LayerScope& scope, int team) {
  enum Stage : uint8_t { kMeasure, kMerge, kApply, kMergeSums };
  constexpr int64_t kBlocksPerMultiprocessor = 4;
  constexpr int64_t kLeastThreadPixels = 8;
  const auto& norm = scope.layer.get<work::GroupNorm>();
  ExpressionSpec source = scope.prologue();
  ExpressionSpec epilogue = scope.epilogue();
  epilogue.vector = source.vector = source.widest_vector();
  const int64_t samples = source.shape[0];
  const int64_t channels = source.shape.back();
  const int64_t pixels = source.rows() / samples;
  const int64_t vectors = channels / source.vector;
  const int64_t chunks = ceil_div(vectors, 32);
  const int64_t across = ceil_div(vectors, chunks);
  const int64_t wanted_slabs = ceil_div(kBlocksPerMultiprocessor * scope.options.plan.units, samples * chunks);
  const int64_t slab_pixels = std::max(ceil_div(pixels, wanted_slabs), 256 / across * kLeastThreadPixels);
  const bool has_sums = scope.has_input(1);
  const int64_t slabs = has_sums ? scope.input(1).shape[2] : ceil_div(pixels, slab_pixels);
  const int64_t bundle = has_sums ? 1 : std::gcd(channels / norm.groups, across * source.vector);
  const int64_t bundles = across * source.vector / bundle;
  const int bundle_team = bundles == 1 ? 256 : std::min(static_cast<int>(std::bit_floor<uint64_t>(256 / bundles)), 32);
  const Address slab_moments = scope.add_scratch(has_sums ? 0 : samples * slabs * channels / bundle * sizeof(Moments));
  const Address means = scope.add_scratch(samples * channels * sizeof(float));
  const Address factors = scope.add_scratch(samples * channels * sizeof(float));

  std::vector<Launch> launches;
  for (const Stage stage : {kMeasure, kMerge, kApply}) {
    if (has_sums && stage == kMeasure) continue;
    Draft<GroupNormParams> draft(scope);
    GroupNormParams& p = draft.p;
    draft.define("STAGE", has_sums && stage == kMerge ? kMergeSums : stage);
    draft.define("TEAM", stage == kMerge ? team : stage == kMeasure ? bundle_team : 1);
    if (stage != kMerge) draft.add_expression("Source", p.source, source);
    if (stage == kApply) draft.add_expression("Epilogue", p.io, epilogue, scope.fast_math());
    draft.point(p.slab_moments, slab_moments);
    if (has_sums) draft.point(p.sums, scope.address(scope.layer.inputs[1]));
    draft.point(p.means, means);
    draft.point(p.factors, factors);
    p.items = static_cast<int>(samples * (stage == kMerge ? norm.groups : pixels * vectors));
    p.backwards = scope.runs_backwards() != has_sums;
    p.slab_pixels = static_cast<int>(slab_pixels);
    p.pixels = divisor(pixels);
    p.slabs = divisor(slabs);
    p.vectors = divisor(vectors);
    p.groups = divisor(norm.groups);
    p.group_channels = divisor(channels / norm.groups);
    p.bundle = divisor(bundle);
    p.across = divisor(across);
    p.chunks = divisor(chunks);
    p.epsilon = static_cast<float>(norm.epsilon);
    const int64_t blocks =
        stage == kMeasure ? samples * slabs * chunks : ceil_div(p.items, stage == kMerge ? 256 / team : 256);
    launches.push_back(draft.finish("group_norm.cu", blocks));
  }
  return launches;
}

/// A whole block for each group pays while there are few groups.
Offers group_norm_offers(LayerScope& scope) {
  const int64_t groups = scope.output().shape[0] * scope.layer.get<work::GroupNorm>().groups;
  const double moving = scope.speeds().tuned.microseconds(scope.schedule, scope.layer);
  Offers offers;
  for (const int team : {32, 256}) {
    const bool suits = (team == 256) == (groups <= int64_t{2} * scope.options.plan.units);
    offers.push_back({fmt::format("group norm by {}", team), moving + (suits ? 2 : 4),
                      [&scope, team] { return group_norm_launches(scope, team); }});
  }
  return offers;
}

}  // namespace

void add_group_norm_kernels(Kernels& table) {
  table.push_back({
      .name = "group norm",
      .summary = "Group and instance norms, except in float64",
      .takes = takes_floats<work::GroupNorm>,
      .offers = group_norm_offers,
      .example = group_norm_example,
      .takes_epilogue = true,
      .takes_pitch = true,
      .takes_spread = true,
  });
}

}  // namespace ingot::cuda
