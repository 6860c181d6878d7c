// Random samples without a seed.
#include "base/shape.h"
#include "cuda/table.h"
#include "graph/graph.h"

namespace ingot::cuda {
namespace {

Launch noise_launch(LayerScope& scope) {
  Draft<NoiseParams> draft(scope);
  draft.define_type("Result", scope.output().dtype);
  draft.define("UNIFORM", scope.layer.get<work::Noise>().uniform);
  draft.point(draft.p.result, scope.address(scope.layer.outputs[0]));
  draft.p.items = static_cast<int>(element_count(scope.output().shape));
  return draft.finish_for_items("noise.cu", draft.p.items);
}

}  // namespace

void add_noise_kernels(Kernels& table) {
  table.push_back({
      .name = "noise",
      .summary = "Random samples without a seed",
      .takes = takes_all<work::Noise>,
      .offers = one_launch<noise_launch>,
      .example =
          [](Example& e) {
            const Value x = e.input({e.size(1, 999)});
            return x * add_op(Op::Ceil, {add_op(Op::FreshNoise, {ints_like(x, x.shape())}, {{attr::uniform, 1}})});
          },
  });
}

}  // namespace ingot::cuda
