// TopK, ArgMax, CumSum and DetectionOutput.
#include <algorithm>
#include <bit>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "cuda/table.h"
#include "graph/graph.h"

namespace ingot::cuda {
namespace {

/// The most keys that a block sorts.
constexpr int64_t kMostSelected = 4096;
/// One for each thread of a warp.
constexpr int kMostFew = 32;

/// Room for k keys and some more, which spares the search for an exact bound.
int64_t selection_capacity(int64_t k) {
  return std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(k + k / 4))), 256, kMostSelected);
}

void describe_lanes(LayerScope& scope, Draft<LaneParams>& draft, int axis) {
  const Slot& x = scope.input(0);
  LaneParams& p = draft.p;
  p.length = static_cast<int>(x.shape[axis]);
  p.inner = static_cast<int>(element_count(x.shape, axis + 1, rank_of(x.shape)));
  p.lanes = static_cast<int>(element_count(x.shape) / p.length);
  draft.define_type("Element", x.dtype);
  draft.define_type("Result", scope.output().dtype);
  draft.point(p.x, scope.address(scope.layer.inputs[0]));
}

Launch running_sum_launch(LayerScope& scope) {
  const auto& sum = scope.layer.get<work::RunningSum>();
  Draft<LaneParams> draft(scope);
  LaneParams& p = draft.p;
  describe_lanes(scope, draft, sum.axis);
  // Where lanes lie side by side, a warp takes 8 of them, which fill a sector.
  const int team = p.length <= 16 ? 1 : p.inner >= 32 ? 4 : p.length <= 1024 ? 32 : 256;
  draft.define("TEAM", team);
  draft.define("EXCLUSIVE", sum.exclusive);
  draft.define("REVERSE", sum.reverse);
  draft.point(p.values, scope.address(scope.layer.outputs[0]));
  return draft.finish_for_items("running_sum.cu", int64_t{p.lanes} * team);
}

enum class Ranking : uint8_t { rank_each, select, best, few, select_chunk, merge, rank_chunk, merge_ranked };

/// `chunk` is how much of a lane one block selects from.
Launch lanes_launch(LayerScope& scope, Ranking kind, int64_t k, int64_t chunk, const Address& keys = {}) {
  const Layer& layer = scope.layer;
  const auto& wanted = layer.get<work::Select>();
  Draft<LaneParams> draft(scope);
  LaneParams& p = draft.p;
  describe_lanes(scope, draft, wanted.axis);
  p.k = static_cast<int>(k);
  p.chunk = static_cast<int>(chunk);
  p.chunks = static_cast<int>(ceil_div(p.length, chunk));
  p.chunk_keys = std::min(p.k, p.chunk);
  const bool selects = kind == Ranking::select || kind == Ranking::select_chunk;
  const bool merges = kind == Ranking::merge || kind == Ranking::merge_ranked;
  // Where lanes lie side by side, a warp keeps enough of them to read whole sectors.
  const int searchers = p.inner == 1 ? team_size(p.length) : std::min(team_size(p.length / 8), 4);
  const int team = merges ? 8 : kind == Ranking::best ? searchers : kind == Ranking::few ? kMostFew : 1;
  const int64_t capacity = selects ? selection_capacity(p.chunk_keys) : 0;

  draft.define("KIND", static_cast<int>(kind));
  draft.define("LARGEST", wanted.largest);
  draft.define("LAST", wanted.last);
  draft.define("CAPACITY", capacity);
  draft.define("TEAM", team);
  if (kind >= Ranking::select_chunk) draft.point(p.keys, keys);
  if (wanted.gives_values) draft.point(p.values, scope.address(layer.outputs[0]));
  draft.point(p.indices, scope.address(layer.outputs.back()));
  const int64_t chunks = int64_t{p.lanes} * p.chunks;
  if (selects) return draft.finish("lanes.cu", chunks, 1024, 2 * capacity * sizeof(uint64_t));
  const int64_t items = merges ? chunks * p.chunk_keys
                               : int64_t{p.lanes} * (kind == Ranking::best || kind == Ranking::few ? 1 : p.length);
  return draft.finish_for_items("lanes.cu", items * team);
}

Offers select_offers(LayerScope& scope) {
  const Slot& x = scope.input(0);
  const auto& wanted = scope.layer.get<work::Select>();
  const int64_t length = x.shape[wanted.axis];
  const int64_t k = wanted.gives_values ? scope.output().shape[wanted.axis] : 1;
  const auto whole = [&](Ranking kind) { return only({lanes_launch(scope, kind, k, length)}); };
  if (!wanted.gives_values || (k == 1 && wanted.largest)) return whole(Ranking::best);
  const bool has_keys = computed_type(x.dtype) == DType::float32;
  if (has_keys && k <= kMostFew && 8 * k <= length && length <= 1024) return whole(Ranking::few);
  if (length <= (has_keys ? 256 : 2048)) return whole(Ranking::rank_each);
  // A block sorts by comparing all pairs, and takes as long to read a chunk of a long lane as to sort its best.
  constexpr int64_t kSortedChunk = 1024;
  constexpr int64_t kFilteredChunk = 8192;
  if (has_keys && k <= kMostSelected && length < 4 * kFilteredChunk) return whole(Ranking::select);
  const int64_t chunk = has_keys && k <= 2 * kSortedChunk         ? kFilteredChunk
                        : has_keys || length < 4 * kFilteredChunk ? kSortedChunk
                                                                  : 2 * kSortedChunk;
  const int64_t chunks = element_count(x.shape) / length * ceil_div(length, chunk);
  const Address keys = scope.add_scratch(chunks * std::min(k, chunk) * sizeof(uint64_t));
  return only({lanes_launch(scope, has_keys ? Ranking::select_chunk : Ranking::rank_chunk, k, chunk, keys),
               lanes_launch(scope, has_keys ? Ranking::merge : Ranking::merge_ranked, k, chunk, keys)});
}

std::vector<Launch> detection_launches(LayerScope& scope) {
  const Layer& layer = scope.layer;
  const auto& d = layer.get<Detection>();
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

void add_select_kernels(Kernels& table) {
  table.push_back({
      .name = "select",
      .summary = "The best elements along any axis",
      .takes = takes_all<work::Select>,
      .offers = select_offers,
      .example = [](Example& e) { return top_k(e.picture(9), e.size(1, 5), e.size(1, 3)).indices; },
  });
  table.push_back({
      .name = "running sum",
      .summary = "Running sums along any axis",
      .takes = takes_all<work::RunningSum>,
      .offers = one_launch<running_sum_launch>,
      .example =
          [](Example& e) {
            const Value x = e.picture(9);
            return add_op(Op::CumSum, {x, ints_like(x, {e.size(0, 3)})});
          },
  });
  table.push_back({
      .name = "detection",
      .summary = "DetectionOutput, for up to 4,096 boxes",
      .takes = takes_all<Detection>,
      .offers = [](LayerScope& scope) { return only(detection_launches(scope)); },
      .example =
          [](Example& e) {
            const int64_t priors = e.size(2, 40);
            return add_op(Op::DetectionOutput,
                          {e.input({1, 4 * priors}), e.input({1, 2 * priors}), e.weights({1, 2, 4 * priors})},
                          {{attr::classes, 2}, {attr::keep_top_k, 2}});
          },
  });
}

}  // namespace ingot::cuda
