// Partition and Suppress, the parts of NonZero and NonMaxSuppression whose sizes are known.
#include "base/shape.h"
#include "cuda/table.h"
#include "graph/graph.h"

namespace ingot::cuda {
namespace {

Offers partition_offers(LayerScope& scope) {
  constexpr int64_t kMostChunks = 1024;
  const int64_t length = element_count(scope.input(0).shape);
  const int64_t chunk = round_up(ceil_div(length, kMostChunks), 1024);
  const Address chunk_counts = scope.add_scratch(kMostChunks * sizeof(int));
  std::vector<Launch> launches;
  for (const bool counts : {true, false}) {
    Draft<PartitionParams> draft(scope);
    PartitionParams& p = draft.p;
    draft.define("COUNTS", counts);
    draft.point(p.flags, scope.address(scope.layer.inputs[0]));
    draft.point(p.chunk_counts, chunk_counts);
    draft.point(p.places, scope.address(scope.layer.outputs[0]));
    draft.point(p.count, scope.address(scope.layer.outputs[1]));
    p.length = static_cast<int>(length);
    p.chunk = static_cast<int>(chunk);
    launches.push_back(draft.finish("partition.cu", ceil_div(length, chunk)));
  }
  return only(launches);
}

Launch suppress_launch(LayerScope& scope) {
  const std::vector<int>& inputs = scope.layer.inputs;
  const Shape& kept = scope.output().shape;
  Draft<SuppressParams> draft(scope);
  SuppressParams& p = draft.p;
  draft.point(p.boxes, scope.address(inputs[0]));
  draft.point(p.scores, scope.address(inputs[1]));
  draft.point(p.most_boxes, scope.address(inputs[2]));
  draft.point(p.most_overlap, scope.address(inputs[3]));
  draft.point(p.least_score, scope.address(inputs[4]));
  draft.point(p.kept, scope.address(scope.layer.outputs[0]));
  draft.point(p.kept_boxes, scope.add_scratch(element_count(kept) * 4 * sizeof(float)));
  p.count = static_cast<int>(scope.input(0).shape[1]);
  p.classes = static_cast<int>(kept[1]);
  p.room = static_cast<int>(kept[2]);
  p.centred = scope.layer.get<work::Suppress>().centred;
  return draft.finish("suppress.cu", kept[0] * kept[1], 1024);
}

}  // namespace

void add_filter_kernels(Kernels& table) {
  table.push_back({
      .name = "partition",
      .summary = "The places that NonZero finds",
      .takes = takes_all<work::Partition>,
      .offers = partition_offers,
      .example = [](Example& e) { return add_op(Op::Partition, {e.input({e.size(1, 5000)}, DType::boolean)}); },
  });
  table.push_back({
      .name = "suppress",
      .summary = "The boxes that NonMaxSuppression keeps, of any number",
      .takes = takes_all<work::Suppress>,
      .offers = one_launch<suppress_launch>,
      .example =
          [](Example& e) {
            const int64_t count = e.size(1, 3000);
            const Value boxes = e.input({2, count, 4});
            return add_op(Op::Suppress,
                          {boxes, e.input({2, 3, count}), ints_like(boxes, {e.size(1, 900)}), scalar_like(boxes, 0.6),
                           scalar_like(boxes, -0.8)},
                          {{attr::centered, e.size(0, 1)}, {attr::keep_top_k, count}});
          },
  });
}

}  // namespace ingot::cuda
