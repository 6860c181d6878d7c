#include "plan/attention_views.h"

#include <algorithm>

#include "base/shape.h"
#include "plan/parts.h"

namespace ingot {
namespace {

using work::Part;

class MoveFolder {
 public:
  MoveFolder(Schedule& schedule, int64_t alignment, int most_rank)
      : schedule_(schedule), writers_(schedule), alignment_(alignment), most_rank_(most_rank) {}

  void fold_input(Layer& attention, int port) const {
    std::vector<const Layer*> moves;
    for (const Layer* move = writers_.of(attention.inputs[port], attention); is_move(move);
         move = writers_.of(move->inputs[0], attention)) {
      moves.insert(moves.begin(), move);
    }
    for (; !moves.empty(); moves.erase(moves.begin())) {
      std::optional<Part> part = whole_part(schedule_.slot(moves[0]->inputs[0]));
      for (const Layer* move : moves) part = part ? moved(schedule_, *move, std::move(*part)) : std::nullopt;
      if (!suits(part)) continue;
      std::get<work::Attention>(attention.work.kind).parts.at(port) = std::move(part);
      attention.inputs[port] = moves[0]->inputs[0];
      attention.operation = {};
      for (const Layer* move : moves) {
        if (move->is<work::Transpose>()) Schedule::absorb(attention, *move);
      }
      return;
    }
  }

  void fold_result(Layer& transpose) const {
    if (!is_move(&transpose)) return;
    const Layer* reshape = writers_.of<work::Reshape>(transpose.inputs[0], transpose);
    const Layer* attention =
        writers_.of<work::Attention>((is_move(reshape) ? *reshape : transpose).inputs[0], transpose);
    if (!attention || attention->get<work::Attention>().parts.back()) return;
    const Shape order = inverse_permutation(transpose.get<work::Transpose>().permutation);
    const std::optional<Part> part = reshaped(transposed(whole_part(schedule_.slot(transpose.outputs[0])), order),
                                              schedule_.slot(attention->outputs[0]).shape);
    if (!suits(part)) return;
    Schedule::take_over(transpose, *attention);
    std::get<work::Attention>(transpose.work.kind).parts.back() = part;
    transpose.operation = {};
  }

 private:
  bool is_move(const Layer* layer) const { return is_plain_move(schedule_, layer); }

  bool suits(const std::optional<Part>& part) const {
    if (!part || rank_of(part->shape) > most_rank_ || part->offset % alignment_ != 0) return false;
    for (size_t axis = 0; axis + 1 < part->shape.size(); ++axis) {
      if (part->shape[axis] > 1 && (part->strides[axis] < 0 || part->strides[axis] % alignment_ != 0)) return false;
    }
    return part->strides.back() == 1 && (part->shape.end()[-2] == 1 || part->strides.end()[-2] > 0);
  }

  Schedule& schedule_;
  PrivateWriters writers_;
  int64_t alignment_;
  int most_rank_;
};

}  // namespace

void fold_moves_into_attention(Schedule& schedule, int64_t alignment, int most_rank) {
  if (std::ranges::none_of(schedule.layers, &Layer::is<work::Attention>)) return;
  const MoveFolder folder(schedule, alignment, most_rank);
  for (Layer& layer : schedule.layers) {
    for (int port = 0; port < 3 && layer.is<work::Attention>(); ++port) folder.fold_input(layer, port);
    if (layer.is<work::Transpose>()) folder.fold_result(layer);
  }
  schedule.remove_unused_layers();
}

Part attention_part(const Schedule& schedule, const Layer& attention, int port) {
  const int slot = port == work::Attention::kResult ? attention.outputs[0] : attention.inputs[port];
  const std::optional<Part>& part = attention.get<work::Attention>().parts.at(port);
  return part ? *part : whole_part(schedule.slot(slot));
}

bool has_matching_heads(const Schedule& schedule, const Layer& attention) {
  const auto shape_of = [&](int port) -> const Shape& {
    const std::optional<Part>& part = attention.get<work::Attention>().parts.at(port);
    return part ? part->shape : schedule.slot(attention.inputs[port]).shape;
  };
  Shape scores = shape_of(0);
  for (const int port : {1, 2}) {
    const Shape& other = shape_of(port);
    if (!std::equal(scores.begin(), scores.end() - 2, other.begin(), other.end() - 2)) return false;
    if (port == 2 && scores.back() != other.end()[-2]) return false;
    scores.back() = other.end()[-2];
  }
  return !attention.has_input(3) || broadcast(scores, schedule.slot(attention.inputs[3]).shape) == scores;
}

}  // namespace ingot
