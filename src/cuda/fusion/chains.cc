#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

// What a warp keeps in registers.
constexpr int64_t kMostChainDepth = 256;
constexpr int64_t kMostChainColumns = 64;

class ChainFuser {
 public:
  explicit ChainFuser(Lowered& lowered)
      : lowered_(lowered), schedule_(lowered.schedule), writers_(schedule_), absorbed_(schedule_.layers.size()) {}

  void run() {
    for (size_t i = schedule_.layers.size(); i-- > 0;) {
      if (!absorbed_[i] && is_link(&schedule_.layers[i])) fuse(schedule_.layers[i]);
    }
    schedule_.remove_unused_layers();
  }

 private:
  bool is_link(const Layer* layer) const {
    if (!layer || !is_float_matmul(*layer) || !is_half(float_type(layer->factors)) ||
        !is_matrix_product(schedule_, *layer))
      return false;
    const Slot& weights = schedule_.slot(layer->inputs[1]);
    return weights.constant && weights.shape.size() == 2 && weights.shape[0] <= kMostChainDepth &&
           weights.shape[1] <= kMostChainColumns;
  }

  /// The layer that writes the slot, if that only takes rows of a table.
  const Layer* row_gather(int slot, const Layer& reader) const {
    const Layer* gather = writers_.of<work::Gather>(slot, reader);
    if (!gather || !gather->epilogue.empty()) return nullptr;
    const Shape& table = schedule_.slot(gather->inputs[0]).shape;
    const auto [picks, axis] = gather->get<work::Gather>();
    return picks == work::Picks::slices && axis == 0 && table.size() == 2 && table[0] > 0 ? gather : nullptr;
  }

  /// Makes `chain` read `slot`, or what that is put together from.
  std::vector<ChainPiece> take_pieces(int slot, Layer& chain) const {
    const Layer* concat = writers_.of<work::Concat>(slot, chain);
    const bool is_joined = concat && concat->inputs.size() <= kMostOperands &&
                           concat->get<work::Concat>().axis == rank_of(schedule_.slot(slot).shape) - 1;
    if (is_joined) Schedule::absorb(chain, *concat);
    std::vector<ChainPiece> pieces;
    for (const int part : is_joined ? concat->inputs : std::vector{slot}) {
      const Layer* gather = row_gather(part, chain);
      if (gather) Schedule::absorb(chain, *gather);
      pieces.push_back(gather ? ChainPiece{gather->inputs[0], gather->inputs[1]} : ChainPiece{part});
      chain.inputs.insert(chain.inputs.end(), {pieces.back().data, pieces.back().indices});
    }
    return pieces;
  }

  void fuse(Layer& last) {
    std::vector<Layer> links = {last};
    while (links.size() < kMostChainLayers) {
      const int input = links.front().inputs[0];
      const Layer* before = writers_.of(input, last);
      // The kernel takes any infinity between its links for an overflow.
      if (!is_link(before) || schedule_.slot(input).dtype != float_type(before->factors) ||
          !keeps_finite(schedule_, *before))
        break;
      absorbed_[before - schedule_.layers.data()] = true;
      links.insert(links.begin(), *before);
    }
    if (links.size() < 2) return;

    Layer chain{.name = links[0].name,
                .work = {work::Chain()},
                .outputs = last.outputs,
                .precision = last.precision,
                .factors = last.factors};
    for (auto link = links.rbegin(); link != links.rend(); ++link) Schedule::absorb(chain, *link);
    lowered_.notes[last.outputs[0]].pieces = take_pieces(links[0].inputs[0], chain);
    for (const Layer& link : links) chain.inputs.insert(chain.inputs.end(), link.operands.begin(), link.operands.end());
    chain.parts = std::move(links);
    last = std::move(chain);
  }

  Lowered& lowered_;
  Schedule& schedule_;
  PrivateWriters writers_;
  std::vector<bool> absorbed_;
};

}  // namespace

void fuse_dense_chains(Lowered& lowered) { ChainFuser(lowered).run(); }

}  // namespace ingot::cuda
