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
  ChainFuser(Lowered& lowered, const PlanOptions& options)
      : lowered_(lowered),
        schedule_(lowered.schedule),
        options_(options),
        writers_(lowered, options),
        absorbed_(schedule_.layers.size()) {}

  void run() {
    for (size_t i = schedule_.layers.size(); i-- > 0;) {
      if (!absorbed_[i] && is_link(&schedule_.layers[i])) fuse(schedule_.layers[i]);
    }
    lowered_.remove_unused_layers();
  }

 private:
  bool is_link(const Layer* layer) const {
    if (!layer || !layer->is("MatMul") || !computes_in_fp16(*layer, options_) || !is_matrix_product(schedule_, *layer))
      return false;
    const Slot& weights = schedule_.slot(layer->inputs[1]);
    return weights.constant && weights.shape.size() == 2 && weights.shape[0] <= kMostChainDepth &&
           weights.shape[1] <= kMostChainColumns;
  }

  /// Rows of a table, if the slot is just that; else the slot itself.
  Chain::Piece piece_for(int slot, const Layer& reader) const {
    const Layer* gather = writers_.of(slot, reader);
    if (!gather || !gather->is("Gather") || !gather->epilogue.empty()) return {slot};
    const Shape& table = schedule_.slot(gather->inputs[0]).shape;
    const bool takes_rows =
        table.size() == 2 && table[0] > 0 && normalize_axis(gather->attributes.integer("axis"), 2) == 0;
    return takes_rows ? Chain::Piece{gather->inputs[0], gather->inputs[1]} : Chain::Piece{slot};
  }

  std::vector<Chain::Piece> pieces_of(int slot, const Layer& reader) const {
    const Layer* concat = writers_.of(slot, reader);
    const int rank = rank_of(schedule_.slot(slot).shape);
    if (!concat || !concat->is("Concat") || concat->inputs.size() > kMostOperands ||
        normalize_axis(concat->attributes.integer("axis"), rank) != rank - 1) {
      return {piece_for(slot, reader)};
    }
    std::vector<Chain::Piece> pieces;
    for (const int part : concat->inputs) pieces.push_back(piece_for(part, reader));
    return pieces;
  }

  void fuse(Layer& last) {
    Chain chain{{last}};
    while (chain.links.size() < kMostChainLayers) {
      const int input = chain.links.front().inputs[0];
      const Layer* before = writers_.of(input, last);
      // The kernel takes any infinity between its links for an overflow.
      if (!is_link(before) || schedule_.slot(input).dtype != DType::float16 || !keeps_finite(schedule_, *before)) break;
      absorbed_[before - schedule_.layers.data()] = true;
      chain.links.insert(chain.links.begin(), *before);
    }
    if (chain.links.size() < 2) return;
    chain.pieces = pieces_of(chain.links.front().inputs[0], last);

    static const OpDef op{.name = "DenseChain"};
    Layer fused{.name = chain.links.front().name, .op = &op, .outputs = last.outputs};
    for (const Chain::Piece& piece : chain.pieces) {
      fused.inputs.insert(fused.inputs.end(), {piece.data, piece.indices});
      if (piece.indices >= 0) fused.operators += "Gather+";
    }
    for (const Layer& link : chain.links) {
      fused.inputs.insert(fused.inputs.end(), link.operands.begin(), link.operands.end());
      fused.sources.insert(fused.sources.end(), link.sources.begin(), link.sources.end());
      fused.operators += link.operators + (&link == &chain.links.back() ? "" : "+");
      fused.flops += link.flops;
    }
    lowered_.notes[last.outputs[0]].chain = std::move(chain);
    last = std::move(fused);
  }

  Lowered& lowered_;
  Schedule& schedule_;
  const PlanOptions& options_;
  PrivateWriters writers_;
  std::vector<bool> absorbed_;
};

}  // namespace

void fuse_dense_chains(Lowered& lowered, const PlanOptions& options) { ChainFuser(lowered, options).run(); }

}  // namespace ingot::cuda
