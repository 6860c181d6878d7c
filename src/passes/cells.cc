// Finds one step of an LSTM or a GRU on [batch, width], as a loop in the model's own code leaves it.
#include <algorithm>

#include "base/shape.h"
#include "ingot/ops.h"
#include "ops/recurrent.h"
#include "ops/slice.h"
#include "passes/composites.h"
#include "passes/match.h"

namespace ingot {
namespace {

/// The ways to read `value` as `first op second`; none if another operator computes it.
std::vector<std::pair<Value, Value>> operand_orders(const Value& value, Op op) {
  const Node node = made_by(value, op);
  if (!node) return {};
  return {{node.input(0), node.input(1)}, {node.input(1), node.input(0)}};
}

Value argument_of(const Value& value, Op op) {
  const Node node = made_by(value, op);
  return node ? node.input(0) : Value();
}

bool is_rows(const Value& x, int64_t width) { return x.has_shape() && x.shape().size() == 2 && x.shape()[1] == width; }

/// One of the equal parts that the columns of a matrix are cut into.
struct ColumnBlock {
  Value matrix;
  int64_t index = 0;
};

ColumnBlock as_block(const Value& value, int64_t width, int64_t blocks) {
  constexpr int64_t kAnyBatch = int64_t{1} << 40;
  const Node slice = made_by(value, Op::Slice);
  if (!slice || !is_rows(slice.input(0), blocks * width) || !is_rows(value, width)) return {};
  std::vector<Tensor> parameters;
  for (size_t i = 1; i < slice.inputs().size(); ++i) {
    if (slice.input(i) && !slice.input(i).constant()) return {};
    parameters.push_back(slice.input(i) ? slice.input(i).constant() : Tensor());
  }
  Shape shape = slice.input(0).shape();
  if (shape[0] == kFree) shape[0] = kAnyBatch;
  const SliceRanges ranges = slice_ranges(shape, parameters);
  if (ranges.counts[0] != shape[0] || ranges.steps != Shape{1, 1} || ranges.starts[1] % width != 0) return {};
  return {slice.input(0), ranges.starts[1] / width};
}

/// Where each gate is; nothing unless they are all the parts of one matrix.
Ints block_order(std::initializer_list<ColumnBlock> gates) {
  Ints order;
  for (const ColumnBlock& gate : gates) {
    if (!gate.matrix || gate.matrix != gates.begin()->matrix || std::ranges::count(order, gate.index) > 0) return {};
    order.push_back(gate.index);
  }
  return order;
}

/// A sum, with its last product of a state and constant weights set apart.
struct RecurrentSum {
  RecurrentSum(const Value& sum, int64_t width) {
    collect(sum, 3);
    for (size_t i = others.size(); i-- > 0 && !product;) {
      const Node node = made_by(others[i], Op::MatMul);
      const bool suits = node && node.input(1).constant() && node.input(1).shape() == Shape{width, sum.shape()[1]};
      if (!suits || !is_rows(node.input(0), width)) continue;
      product = node;
      others.erase(others.begin() + static_cast<ptrdiff_t>(i));
    }
  }

  void collect(const Value& term, int depth) {
    const Node sum = depth > 0 ? made_by(term, Op::Add) : Node();
    if (!sum) return others.push_back(term);
    for (const Value& input : sum.inputs()) collect(input, depth - 1);
  }

  Node product;
  std::vector<Value> others;
};

/// With a free batch, any of them might turn out to be broadcast, so such cells wait for their sizes.
bool share_one_batch(std::initializer_list<Value> values) {
  return std::ranges::all_of(values, [&](const Value& value) {
    return has_static_shape(value) && value.shape().size() == 2 && value.shape()[0] == values.begin()->shape()[0];
  });
}

Value with_leading_axis(const Value& x) { return x ? reshape_to(x, {1, x.shape()[0], x.shape()[1]}) : x; }

/// `inputs` are Recurrent's without their first axis, and `states` what it is to stand for.
void add_step(Rewriter& rewriter, std::vector<Value> inputs, const Attributes& attributes,
              const std::vector<Value>& states) {
  for (size_t i = 0; i < std::min<size_t>(inputs.size(), Recurrence::kBias); ++i)
    inputs[i] = with_leading_axis(inputs[i]);
  const std::vector<Value> results = add_node(rewriter.target(), Op::Recurrent, inputs, attributes);
  for (size_t i = 0; i < states.size(); ++i) rewriter.replace(states[i], reshape_to(results[1 + i], states[i].shape()));
}

Value sum_of(const std::vector<Value>& terms) {
  Value total = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) total = total + terms[i];
  return total;
}

struct LstmGates {
  Value input, output, forget, candidate;  ///< Before their activations.
  Value old_memory, memory;
};

std::optional<Composite> lstm_cell(const Node& last, const LstmGates& gates) {
  const int64_t width = last.output().shape()[1];
  const auto block = [&](const Value& gate) { return as_block(gate, width, 4); };
  const Ints order =
      block_order({block(gates.input), block(gates.output), block(gates.forget), block(gates.candidate)});
  if (order.empty() || !is_rows(gates.old_memory, width)) return std::nullopt;
  const Value all = block(gates.input).matrix;
  const RecurrentSum sum(all, width);
  const auto is_whole = [&](const Value& term) { return type_of(term) == type_of(all); };
  if (!sum.product || std::ranges::none_of(sum.others, is_whole)) return std::nullopt;
  if (!share_one_batch({last.output(), all, sum.product.input(0), gates.old_memory})) return std::nullopt;
  return Composite{{sum.product, gates.memory.producer(), last}, [=](Rewriter& rewriter) {
                     add_step(rewriter,
                              {sum_of(rewriter[sum.others]), rewriter[sum.product.input(1)],
                               rewriter[sum.product.input(0)], rewriter[gates.old_memory]},
                              {{attr::cell, "lstm"}, {attr::permutation, order}}, {last.output(), gates.memory});
                   }};
}

struct GruBlend {
  Value update, fresh, hidden;
};

/// The ways to read a value as (hidden - fresh) * update + fresh, or as update * hidden + (1 - update) * fresh.
std::vector<GruBlend> gru_blends(const Value& value) {
  std::vector<GruBlend> blends;
  for (const auto& [first, second] : operand_orders(value, Op::Add)) {
    for (const auto& [update, factor] : operand_orders(first, Op::Mul)) {
      if (const Node gap = made_by(factor, Op::Sub); gap && gap.input(1) == second)
        blends.push_back({update, second, gap.input(0)});
      for (const auto& [rest, fresh] : operand_orders(second, Op::Mul)) {
        const Node complement = made_by(rest, Op::Sub);
        if (complement && scalar_value(complement.input(0)) == 1.0 && complement.input(1) == update)
          blends.push_back({update, fresh, factor});
      }
    }
  }
  return blends;
}

/// `share` and `recalled` are the input's and the state's part in the candidate.
std::optional<Composite> gru_cell(const Node& last, const GruBlend& blend, const Value& reset, const Value& share,
                                  const Value& recalled) {
  const int64_t width = last.output().shape()[1];
  const ColumnBlock from_input = as_block(share, width, 3);
  const ColumnBlock from_state = as_block(recalled, width, 3);
  if (!from_input.matrix || !from_state.matrix || from_input.index != from_state.index) return std::nullopt;
  const auto block = [&](const Value& gate) {
    for (const auto& [first, second] : operand_orders(argument_of(gate, Op::Sigmoid), Op::Add)) {
      ColumnBlock a = as_block(first, width, 3);
      const ColumnBlock b = as_block(second, width, 3);
      if (a.matrix == from_input.matrix && b.matrix == from_state.matrix && a.index == b.index) return a;
    }
    return ColumnBlock();
  };
  const Ints order = block_order({block(blend.update), block(reset), from_input});
  const RecurrentSum sum(from_state.matrix, width);
  if (order.empty() || !sum.product || sum.product.input(0) != blend.hidden || sum.others.size() > 1)
    return std::nullopt;
  const Tensor bias = sum.others.empty() ? Tensor(DType::float32, {3 * width}) : sum.others[0].constant();
  if (!bias || bias.size() != 3 * width || bias.shape().back() != 3 * width) return std::nullopt;
  if (!share_one_batch({last.output(), from_input.matrix, blend.hidden})) return std::nullopt;
  return Composite{
      {sum.product, last}, [=](Rewriter& rewriter) {
        Tensor early = bias.clone();
        Tensor late(DType::float32, {1, width});
        std::ranges::swap_ranges(early.values<float>().subspan(from_state.index * width, width), late.values<float>());
        add_step(rewriter,
                 {rewriter[from_input.matrix] + early, rewriter[sum.product.input(1)], rewriter[blend.hidden], Value(),
                  rewriter.target().constant(late)},
                 {{attr::cell, "gru"}, {attr::permutation, order}, {attr::reset_last, 1}}, {last.output()});
      }};
}

bool is_state(const Value& value) { return value.has_shape() && value.shape().size() == 2 && value.shape()[1] > 0; }

}  // namespace

std::optional<Composite> match_lstm_cell(const Node& last, const Uses& /*uses*/) {
  if (!is_state(last.output())) return std::nullopt;
  for (const auto& [output, squashed] : operand_orders(last.output(), Op::Mul)) {
    const Value memory = argument_of(squashed, Op::Tanh);
    for (const auto& [kept, taken] : operand_orders(memory, Op::Add)) {
      for (const auto& [forget, old_memory] : operand_orders(kept, Op::Mul)) {
        for (const auto& [input, candidate] : operand_orders(taken, Op::Mul)) {
          const LstmGates gates{argument_of(input, Op::Sigmoid),
                                argument_of(output, Op::Sigmoid),
                                argument_of(forget, Op::Sigmoid),
                                argument_of(candidate, Op::Tanh),
                                old_memory,
                                memory};
          if (auto cell = lstm_cell(last, gates)) return cell;
        }
      }
    }
  }
  return std::nullopt;
}

std::optional<Composite> match_gru_cell(const Node& last, const Uses& /*uses*/) {
  if (!is_state(last.output())) return std::nullopt;
  for (const GruBlend& blend : gru_blends(last.output())) {
    for (const auto& [share, product] : operand_orders(argument_of(blend.fresh, Op::Tanh), Op::Add)) {
      for (const auto& [reset, recalled] : operand_orders(product, Op::Mul)) {
        if (auto cell = gru_cell(last, blend, reset, share, recalled)) return cell;
      }
    }
  }
  return std::nullopt;
}

}  // namespace ingot
