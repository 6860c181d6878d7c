// A dense layer treats each row by itself. So moves that only put its rows in another order, as those into and out of
// a transformer's windows do, become a table of where its epilogue finds and leaves each row.
#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "cuda/fusion/lowered.h"

namespace ingot::cuda {
namespace {

/// From `source`, in running order.
struct Moves {
  int source = -1;
  std::vector<const Layer*> layers;

  template <class Kind>
  bool has() const {
    return std::ranges::any_of(layers, &Layer::is<Kind>);
  }
};

class RowPlacer {
 public:
  explicit RowPlacer(Lowered& lowered) : lowered_(lowered), schedule_(lowered.schedule), writers_(schedule_) {}

  void visit(Layer& layer) {
    if (is_dense(layer)) return take_moves_before(layer);
    if (layer.is<work::Gather>() && is_known_move(layer)) {
      Moves moves = moves_to(layer.inputs[0], layer);
      moves.layers.push_back(&layer);
      join_product(layer, moves, {Function::accumulator});
    }
    for (int i = 0; layer.is<work::Map>() && i < std::ssize(layer.operands); ++i) {
      if (schedule_.slot(layer.operands[i]).shape == schedule_.slot(layer.outputs[0]).shape)
        join_product(layer, moves_to(layer.operands[i], layer), {Function::operand, DType::float32, {i, -1, -1}});
    }
  }

 private:
  bool is_dense(const Layer& layer) const {
    if (is_convolution(layer) || !is_matrix_product(schedule_, layer)) return false;
    const Slot& weights = schedule_.slot(layer.inputs[1]);
    return weights.constant && weights.shape.size() == 2;
  }

  bool is_known_move(const Layer& layer) const {
    return layer.operation.op && moves_rows(schedule_, layer) &&
           (!layer.is<work::Gather>() || schedule_.slot(layer.inputs[1]).constant);
  }

  Moves moves_to(int slot, const Layer& reader) const {
    Moves moves{slot};
    while (const Layer* move = writers_.of(moves.source, reader)) {
      if (!move->epilogue.empty() || !is_known_move(*move)) break;
      moves.layers.insert(moves.layers.begin(), move);
      moves.source = move->inputs[0];
    }
    return moves;
  }

  /// Int32: where each row of the source ends up. No tensor unless each does so once.
  Tensor places_after(const Moves& moves) const {
    const auto column_like = [&](int slot) {
      Shape shape = schedule_.slot(slot).shape;
      shape.back() = 1;
      return shape;
    };
    const int64_t rows = element_count(column_like(moves.source));
    const auto keeps_count = [&](const Layer* move) { return element_count(column_like(move->outputs[0])) == rows; };
    if (!std::ranges::all_of(moves.layers, keeps_count)) return {};
    Tensor numbers = ints_tensor(axis_range(0, rows));
    for (const Layer* move : moves.layers) {
      if (move->is<work::Reshape>()) continue;
      std::vector<Tensor> inputs = schedule_.constants(move->inputs);
      inputs[0] = numbers.reshaped(column_like(move->inputs[0]));
      numbers = evaluate(*move->operation.op, move->operation.attributes, inputs)[0];
    }
    Tensor table(DType::int32, {rows});
    const std::span<int32_t> places = table.values<int32_t>();
    std::ranges::fill(places, -1);
    for (int32_t place = 0; const int64_t row : numbers.values<int64_t>()) places[row] = place++;
    return std::ranges::count(places, -1) == 0 ? table : Tensor();
  }

  /// A Transpose costs nothing after most layers. But after a norm it would keep the product from doing that too.
  void take_moves_before(Layer& product) {
    const Moves moves = moves_to(product.inputs[0], product);
    if (!moves.has<work::Gather>() && !(moves.has<work::Transpose>() && writers_.of<work::Norm>(moves.source, product)))
      return;
    const Tensor places = places_after(moves);
    if (!places) return;
    lowered_.notes[product.outputs[0]].row_places = places;
    product.inputs[0] = moves.source;
    product.operation = {};
  }

  /// Makes `layer` the product that `moves` start from, if there is one. `moved` is how its epilogue reads their end.
  void join_product(Layer& layer, const Moves& moves, const Instruction& moved) {
    const Layer* product = writers_.of(moves.source, layer);
    if (!product || !is_dense(*product) || !(moves.has<work::Gather>() || moves.has<work::Transpose>())) return;
    const DType between = schedule_.slot(moves.source).dtype;
    const auto is_by_column = [&](int slot) {
      const Slot& operand = schedule_.slot(slot);
      return operand.constant && operand.constant.size() == operand.shape.back();
    };
    if ((between != DType::float32 && !is_half(between)) || lowered_.note(*product).row_places ||
        !std::ranges::all_of(product->operands, is_by_column) ||
        product->operands.size() + layer.operands.size() >= kMostOperands)
      return;
    const Tensor places = places_after(moves);
    if (!places) return;

    const Layer later = layer;
    Schedule::take_over(layer, *product);
    for (int& operand : layer.operands) {
      const Tensor values = schedule_.slot(operand).constant;
      Shape shape(schedule_.slot(layer.outputs[0]).shape.size(), 1);
      shape.back() = values.size();
      operand = schedule_.add_slot({"", values.dtype(), shape, values.reshaped(shape)});
    }
    extend_epilogue(layer, later, moved);
    layer.operation = {};
    lowered_.notes[layer.outputs[0]].row_places = places;
  }

  static void extend_epilogue(Layer& layer, const Layer& later, const Instruction& moved) {
    if (layer.epilogue.empty()) layer.epilogue.emplace_back();
    const int result = static_cast<int>(layer.epilogue.size()) - 1;
    std::vector<int> positions;
    for (Instruction step : later.epilogue) {
      const bool is_moved = step.function == moved.function && step.arguments[0] == moved.arguments[0];
      positions.push_back(is_moved ? result : static_cast<int>(layer.epilogue.size()));
      if (is_moved) continue;
      for (int i = 0; i < info(step.function).arity; ++i) step.arguments[i] = positions[step.arguments[i]];
      if (step.function == Function::operand) {
        layer.operands.push_back(later.operands[step.arguments[0]]);
        step.arguments[0] = static_cast<int>(layer.operands.size()) - 1;
      }
      layer.epilogue.push_back(step);
    }
  }

  Lowered& lowered_;
  Schedule& schedule_;
  PrivateWriters writers_;
};

}  // namespace

bool moves_rows(const Schedule& schedule, const Layer& layer) {
  if (!layer.is<work::Gather>() && !layer.is<work::Transpose>() && !layer.is<work::Reshape>()) return false;
  const Shape& from = schedule.slot(layer.inputs[0]).shape;
  const Shape& to = schedule.slot(layer.outputs[0]).shape;
  if (from.empty() || to.empty() || to.back() != from.back()) return false;
  if (const auto* gather = layer.as<work::Gather>())
    return gather->picks == work::Picks::slices && gather->axis < rank_of(from) - 1;
  return layer.is<work::Reshape>() || layer.get<work::Transpose>().permutation.back() == rank_of(to) - 1;
}

void place_rows(Lowered& lowered) {
  RowPlacer placer(lowered);
  for (Layer& layer : lowered.schedule.layers) placer.visit(layer);
  lowered.schedule.remove_unused_layers();
}

}  // namespace ingot::cuda
