#include "cpu/fusion/fusion.h"
#include "cpu/steps/products.h"

namespace ingot::cpu {
namespace {

bool pays_to_fold(const Schedule& schedule, const Layer* gather, int64_t columns, const Target& target) {
  if (!gather || kernel_for(schedule, *gather).tier != Tier::tuned) return false;
  const auto [picks, axis] = gather->get<work::Gather>();
  const Tensor& table = schedule.slot(gather->inputs[0]).constant;
  if (picks != work::Picks::slices || axis != 0 || table.shape().size() != 2) return false;
  // Folding must neither take long, nor make a large table that misses the cache more often.
  constexpr int64_t kLargestGrownTable = 4 << 20;
  constexpr int64_t kMostProducts = int64_t{1} << 31;
  const bool grows = columns > table.shape()[1];
  return columns <= kMostProducts / table.size() &&
         !(grows && (target.lean || table.shape()[0] * columns * 4 > kLargestGrownTable));
}

}  // namespace

void fold_embeddings(Schedule& schedule, const Target& target) {
  if (std::ranges::none_of(schedule.layers, &Layer::is<work::Gather>)) return;
  const PrivateWriters writers(schedule);
  bool has_folded = false;
  for (Layer& dense : schedule.layers) {
    const auto* product = dense.as<work::Product>();
    if (!product || !product->is_matrices() || product->integer) continue;
    const int rank = rank_of(schedule.slot(dense.inputs[0]).shape);
    const int64_t columns = schedule.slot(dense.outputs[0]).shape.back();
    const Layer* concat = writers.of<work::Concat>(dense.inputs[0], dense);
    if (concat && concat->get<work::Concat>().axis != rank - 1) continue;
    std::vector<const Layer*> gathers;
    for (const int part : concat ? std::span(concat->inputs) : std::span<const int>(dense.inputs).first(1))
      gathers.push_back(writers.of<work::Gather>(part, dense));
    const auto pays = [&](const Layer* gather) { return pays_to_fold(schedule, gather, columns, target); };
    if (!std::ranges::all_of(gathers, pays) || !is_blocked_product(schedule, dense)) continue;
    has_folded = true;
    dense.work.kind = work::Embedding();
    dense.operation = {};
    dense.inputs = {dense.inputs[1]};
    if (concat) Schedule::absorb(dense, *concat);
    for (const Layer* gather : gathers) {
      dense.inputs.insert(dense.inputs.end(), gather->inputs.begin(), gather->inputs.end());
      Schedule::absorb(dense, *gather);
    }
  }
  if (has_folded) schedule.remove_unused_layers();
}

}  // namespace ingot::cpu
