// Maximum pools in a row, such as those of a detector's pyramid of pools.
#include "base/shape.h"
#include "cuda/table.h"

namespace ingot::cuda {
namespace {

Launch pool_cascade_launch(LayerScope& scope) {
  const std::vector<Window>& windows = scope.layer.get<work::PoolCascade>().windows;
  const Slot& x = scope.input(0);
  Draft<PoolCascadeParams> draft(scope);
  PoolCascadeParams& p = draft.p;
  const auto describe = [&](PoolCascadeParams::Picture& picture, int slot) {
    draft.point(picture.data, scope.address(slot));
    picture.pitch = static_cast<int>(scope.pitch(slot));
  };
  draft.define_type("Element", x.dtype);
  draft.define("STAGES", std::ssize(windows));
  describe(p.x, scope.layer.inputs[0]);
  for (size_t stage = 0; stage < windows.size(); ++stage) {
    describe(p.results[stage], scope.layer.outputs[stage]);
    p.reaches[stage] = pair_of(windows[stage].pad_begin);
  }
  p.height = static_cast<int>(x.shape[1]);
  p.width = divisor(x.shape[2]);
  p.vectors = divisor(x.shape[3] * static_cast<int64_t>(size_of(x.dtype)) / 16);
  const int64_t pixels = x.shape[1] * x.shape[2];
  return draft.finish("pool_cascade.cu", x.shape[0] * p.vectors.value,
                      static_cast<int>(std::min<int64_t>(round_up(pixels, 32), 512)), 32 * pixels);
}

Value pyramid_of_pools(Example& e) {
  std::vector<Value> levels = {conv(e.picture(5), e.weights({8 * e.size(1, 5), 5, 1, 1}))};
  for (const int64_t reach : {2, 1, 2})
    levels.push_back(max_pool(levels.back(), {2 * reach + 1, 3}, {.strides = {1}, .pads = {reach, 1}}));
  return concat(levels, 1);
}

}  // namespace

void add_pool_cascade_kernels(Kernels& table) {
  table.push_back({
      .name = "pool cascade",
      .summary = "Two to four maximum pools in a row that keep the size of a small picture",
      .takes = takes_all<work::PoolCascade>,
      .offers = one_launch<pool_cascade_launch>,
      .example = pyramid_of_pools,
      .takes_pitch = true,
  });
}

}  // namespace ingot::cuda
