// TopK, ArgMax, CumSum and DetectionOutput.
#include <algorithm>
#include <bit>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "cuda/steps/step.h"
#include "ops/detection.h"

namespace ingot::cuda {
namespace {

/// The most keys that a block sorts.
constexpr int64_t kMostSelected = 4096;

/// Room for k keys and some more, which spares the search for an exact bound.
int64_t selection_capacity(int64_t k) {
  return std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(k + k / 4))), 256, kMostSelected);
}

Launch lanes_launch(LayerScope& scope) {
  enum Kind { rank_each, select, best, cumulate };
  const Layer& layer = scope.layer;
  const Slot& x = scope.input(0);
  const bool sums = layer.is("CumSum");
  const int axis = normalize_axis(sums ? to_ints(scope.input(1).constant).at(0) : layer.attributes.integer("axis"),
                                  rank_of(x.shape));

  Draft<LaneParams> draft(scope);
  LaneParams& p = draft.p;
  p.length = static_cast<int>(x.shape[axis]);
  p.inner = static_cast<int>(element_count(x.shape, axis + 1, rank_of(x.shape)));
  p.lanes = static_cast<int>(element_count(x.shape) / p.length);
  p.k = layer.is("TopK") ? static_cast<int>(scope.output().shape[axis]) : 1;
  const bool selects = p.length > 256 && p.k <= kMostSelected && computed_type(x.dtype) == DType::float32;
  const Kind kind = sums                                                                      ? cumulate
                    : layer.is("ArgMax") || (p.k == 1 && layer.attributes.integer("largest")) ? best
                    : selects                                                                 ? select
                                                                                              : rank_each;
  const int team = kind == best && p.inner == 1 ? team_size(p.length) : 1;
  const int64_t capacity = kind == select ? selection_capacity(p.k) : 0;
  const auto flag = [&](const char* name) { return layer.attributes.find(name) && layer.attributes.integer(name); };

  draft.define_type("Element", x.dtype);
  draft.define_type("Result", scope.output().dtype);
  draft.define("KIND", kind);
  draft.define("LARGEST", flag("largest"));
  draft.define("LAST", flag("last"));
  draft.define("EXCLUSIVE", flag("exclusive"));
  draft.define("REVERSE", flag("reverse"));
  draft.define("CAPACITY", capacity);
  draft.define("TEAM", team);
  draft.point(p.x, scope.address(layer.inputs[0]));
  if (!layer.is("ArgMax")) draft.point(p.values, scope.address(layer.outputs[0]));
  if (!sums) draft.point(p.indices, scope.address(layer.outputs.back()));
  if (kind == select) return draft.finish("lanes.cu", p.lanes, 1024, 2 * capacity * sizeof(uint64_t));
  return draft.finish_for_items("lanes.cu", int64_t{p.lanes} * (kind == rank_each ? p.length : team));
}

std::vector<Launch> detection_launches(LayerScope& scope) {
  const Layer& layer = scope.layer;
  const Detection d =
      resolve_detection(layer.attributes, scope.input(0).shape, scope.input(1).shape, scope.input(2).shape);
  INGOT_CHECK(std::max(d.top_k, d.keep_top_k) <= kMostSelected, unsupported, "top_k or keep_top_k is above {}",
              kMostSelected);
  const int64_t kept_per_class = std::min(d.top_k, d.keep_top_k);
  const Address accepted = scope.add_scratch(d.batch * d.classes * kept_per_class * sizeof(uint64_t));
  std::vector<Launch> launches;
  for (const bool merge : {false, true}) {
    const int64_t capacity = selection_capacity(merge ? d.keep_top_k : d.top_k);
    Draft<DetectionParams> draft(scope);
    DetectionParams& p = draft.p;
    draft.define("MERGE", merge);
    draft.define("CAPACITY", capacity);
    draft.point(p.offsets, scope.address(layer.inputs[0]));
    draft.point(p.scores, scope.address(layer.inputs[1]));
    draft.point(p.priors, scope.address(layer.inputs[2]));
    draft.point(p.accepted, accepted);
    draft.point(p.rows, scope.address(layer.outputs[0]));
    draft.point(p.count, scope.address(layer.outputs[1]));
    p.prior_count = static_cast<int>(d.priors);
    p.classes = static_cast<int>(d.classes);
    p.background = static_cast<int>(std::clamp<int64_t>(d.background, -1, d.classes));
    p.top_k = static_cast<int>(d.top_k);
    p.keep_top_k = static_cast<int>(d.keep_top_k);
    p.kept_per_class = static_cast<int>(kept_per_class);
    p.code = static_cast<int>(d.code);
    p.share_location = d.share_location;
    p.variance_in_offsets = d.variance_in_offsets;
    p.clip = d.clip;
    p.confidence_threshold = d.confidence_threshold;
    p.nms_threshold = d.nms_threshold;
    p.eta = d.eta;
    launches.push_back(
        draft.finish("detection.cu", d.batch * (merge ? 1 : d.classes), 1024, 3 * capacity * sizeof(uint64_t)));
  }
  return launches;
}

}  // namespace

Offers select_offers(LayerScope& scope) {
  const Layer& layer = scope.layer;
  if (layer.is("DetectionOutput")) return only("detection", detection_launches(scope));
  return layer.is("TopK") || layer.is("ArgMax") || layer.is("CumSum") ? only("lanes", {lanes_launch(scope)}) : Offers();
}

}  // namespace ingot::cuda
