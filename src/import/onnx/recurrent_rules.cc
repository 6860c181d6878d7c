// RNN, GRU and LSTM. The input's product with the weights is taken for all steps at once; a loop does the rest.
#include <array>
#include <utility>

#include "base/text.h"
#include "import/onnx/loops.h"
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

/// `x` as a constant if its node has only constant inputs, however large. Weights that enter a loop must be one, or
/// they would be packed anew on each pass.
Value folded(const Value& x) {
  const Node node = x.producer();
  if (x.constant() || !node) return x;
  std::vector<Tensor> inputs;
  for (const Value& input : node.inputs()) {
    if (!input.constant()) return x;
    inputs.push_back(input.constant());
  }
  return x.graph().constant(evaluate(definition(node), node.attributes(), inputs)[0]);
}

using Activation = std::function<Value(const Value&)>;

/// The activations of every direction, in order. Each takes the next alpha and beta only if it has one.
std::vector<Activation> read_activations(Call& call, const Names& defaults, size_t directions) {
  Names names = call.texts("activations");
  if (names.empty()) names = defaults;
  if (const Names one_way = names; names.size() < defaults.size() * directions) {
    names.insert(names.end(), one_way.begin(), one_way.end());
  }
  INGOT_CHECK(names.size() >= defaults.size() * directions, invalid_model, "needs {} activations per direction",
              defaults.size());
  const std::array<std::vector<float>, 2> given = {call.reals("activation_alpha"), call.reals("activation_beta")};
  std::array<size_t, 2> taken{};
  const auto take = [&](size_t list, double fallback) {
    return taken.at(list) < given.at(list).size() ? given.at(list)[taken.at(list)++] : fallback;
  };
  const auto canonical = [](Op op, const Attributes& attributes = {}) -> Activation {
    return [=](const Value& x) { return add_op(op, {x}, attributes); };
  };
  const auto parse = [&](const std::string& name) -> Activation {
    for (const Op op : {Op::Relu, Op::Tanh, Op::Sigmoid, Op::Softplus}) {
      if (name == lower_case(definition(op).name)) return canonical(op);
    }
    if (name == "leakyrelu") return canonical(Op::LeakyRelu, {{attr::alpha, take(0, 0.01)}});
    if (name == "elu") return canonical(Op::Elu, {{attr::alpha, take(0, 1)}});
    if (name == "hardsigmoid")
      return canonical(Op::HardSigmoid, {{attr::alpha, take(0, 0.2)}, {attr::beta, take(1, 0.5)}});
    if (name == "softsign") return softsign;
    if (name == "thresholdedrelu") return [alpha = take(0, 1)](const Value& x) { return above_or_zero(x, alpha); };
    if (name == "affine") return [a = take(0, 1), b = take(1, 0)](const Value& x) { return x * a + b; };
    INGOT_CHECK(name == "scaledtanh", unsupported, "the activation '{}' is unsupported", name);
    return [a = take(0, 1), b = take(1, 1)](const Value& x) { return tanh(x * b) * a; };
  };
  std::vector<Activation> activations;
  for (const std::string_view name : names) activations.push_back(parse(lower_case(name)));
  return activations;
}

/// One step of one direction.
struct Cell {
  Value gate(const Value& all, int64_t first, int64_t count = 1) const {
    return slice(all, -1, first * width, (first + count) * width);
  }
  Value activate(size_t which, const Value& x) const {
    return activations[which](std::isinf(bound) ? x : clip(x, -bound, bound));
  }
  /// The hidden state's share of some gates.
  Value recur(const Value& hidden, int64_t first, int64_t count) const {
    return plus(matmul(hidden, folded(gate(weights, first, count))), bias ? gate(bias, first, count) : Value());
  }

  int64_t width = 0;
  double bound = kInfinity;
  std::span<const Activation> activations;
  Value input;  ///< The input's share of every gate.
  Value weights, bias, peepholes;
};

struct CellKind {
  int64_t gates;
  size_t states;
  Names activations;
  Values (*step)(Call&, const Cell&, const Values& states);
  /// Whether the hidden state's bias cannot be added to the input's.
  bool separate_bias = false;
};

Values step_rnn(Call& /*call*/, const Cell& cell, const Values& states) {
  return {cell.activate(0, matmul(states[0], cell.weights) + cell.input)};
}

Values step_gru(Call& call, const Cell& cell, const Values& states) {
  const Value& hidden = states[0];
  const bool linear_first = call.flag("linear_before_reset");
  const Value shares = linear_first ? plus(matmul(hidden, cell.weights), cell.bias) : cell.recur(hidden, 0, 2);
  const Value gates = cell.activate(0, cell.gate(shares, 0, 2) + cell.gate(cell.input, 0, 2));
  const Value reset = cell.gate(gates, 1);
  const Value share = linear_first ? reset * cell.gate(shares, 2) : cell.recur(reset * hidden, 2, 1);
  const Value candidate = cell.activate(1, share + cell.gate(cell.input, 2));
  return {candidate + cell.gate(gates, 0) * (hidden - candidate)};
}

Values step_lstm(Call& call, const Cell& cell, const Values& states) {
  enum : uint8_t { kInput, kOutput, kForget, kCandidate };
  const Value gates = matmul(states[0], cell.weights) + cell.input;
  const auto open = [&](int64_t gate, const Value& memory) {
    return cell.activate(
        0, plus(cell.gate(gates, gate), cell.peepholes ? cell.gate(cell.peepholes, gate) * memory : Value()));
  };
  const Value input = open(kInput, states[1]);
  const Value forget = call.flag("input_forget") ? 1 - input : open(kForget, states[1]);
  const Value memory = forget * states[1] + input * cell.activate(1, cell.gate(gates, kCandidate));
  return {open(kOutput, memory) * cell.activations[2](memory), memory};
}

/// The last states of one direction, and then its hidden state at every step. `x` is [steps, batch, features].
Values run_direction(Call& call, const CellKind& kind, Cell cell, const Value& x, Values states, int64_t direction,
                     bool backward) {
  const auto own = [&](size_t input) {
    return call.optional(input) ? folded(entry_at(call.input(input), 0, direction)) : Value();
  };
  const auto transposed = [&](size_t input) { return folded(transpose(own(input), {1, 0})); };
  Value input_bias;
  Value hidden_bias;
  if (const Value both_biases = own(3)) {
    input_bias = folded(cell.gate(both_biases, 0, kind.gates));
    hidden_bias = folded(cell.gate(both_biases, kind.gates, kind.gates));
    if (!kind.separate_bias) input_bias = input_bias + std::exchange(hidden_bias, {});
  }
  const Value steps = size_at(x, 0);
  const Value lengths = call.optional(4) ? unsqueeze(as_type(call.input(4), DType::int64), {1}) : Value();
  const Value inputs = plus(matmul(x, transposed(1)), input_bias);
  const Value order = backward ? reversed(indices_below(steps), 0) : Value();

  Values results =
      add_loop(steps, {}, states, {inputs, transposed(2), hidden_bias, own(7), lengths, order}, [&](const Pass& pass) {
        const Values& given = pass.captured;
        const Value step = backward ? gather(given[5], pass.iteration) : pass.iteration;
        cell.input = gather(given[0], step);
        cell.weights = given[1];
        cell.bias = given[2];
        cell.peepholes = given[3];
        Values next = kind.step(call, cell, pass.carried);
        if (!lengths) return PassResults{next, {next[0]}};
        const Value active = less(step, given[4]);
        const Value output = keep_where(active, next[0]);
        for (size_t i = 0; i < next.size(); ++i) next[i] = where(active, next[i], pass.carried[i]);
        return PassResults{next, {output}};
      });
  if (backward) results.back() = reversed(results.back(), 0);
  return results;
}

Items lower_recurrent(Call& call, const CellKind& kind) {
  const bool batch_first = call.flag("layout");
  const auto steps_first = [&](const Value& x) {
    return batch_first ? move_axis(with_rank(x, 3), 0, 1) : with_rank(x, 3);
  };
  const std::string way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const size_t directions = way == "bidirectional" ? 2 : 1;
  const std::vector<Activation> activations = read_activations(call, kind.activations, directions);
  const Value x = steps_first(call.input());

  Cell cell;
  cell.bound = call.real("clip", kInfinity);
  cell.width = call.has("hidden_size") ? call.integer("hidden_size")
                                       : constant_ints(size_at(call.input(2), -1), "the hidden size")[0];
  const Shape recurrent = {static_cast<int64_t>(directions), checked_multiply(cell.width, kind.gates), cell.width};
  INGOT_CHECK(cell.width > 0 && fits(with_rank(call.input(2), 3).shape(), recurrent), invalid_model,
              "the recurrent weights must have shape {}", to_string(recurrent));
  const Value state_shape = concat({size_at(x, 1), ints_like(x, {cell.width})}, 0);

  std::vector<Values> results(kind.states + 1);
  for (int64_t direction = 0; direction < recurrent[0]; ++direction) {
    Values states;
    for (size_t i = 0; i < kind.states; ++i) {
      const Value given = call.optional(5 + i);
      states.push_back(
          expand_to(given ? entry_at(steps_first(given), 0, direction) : scalar_like(x, 0), {state_shape}));
    }
    cell.activations = std::span(activations).subspan(direction * kind.activations.size());
    const Values own = run_direction(call, kind, cell, x, states, direction, way == "reverse" || direction == 1);
    for (size_t i = 0; i < own.size(); ++i) results[i].push_back(own[i]);
  }
  const Value all_steps = stack(results.back(), 1);
  Items items = {batch_first ? move_axis(all_steps, 2, 0) : all_steps};
  for (size_t i = 0; i < kind.states; ++i) items.emplace_back(stack(results[i], batch_first ? 1 : 0));
  return items;
}

}  // namespace

Rules recurrent_rules() {
  return {
      {"RNN",
       [](Call& c) {
         return lower_recurrent(c, {1, 1, {"Tanh"}, step_rnn});
       }},
      {"GRU",
       [](Call& c) {
         return lower_recurrent(c, {3, 1, {"Sigmoid", "Tanh"}, step_gru, true});
       }},
      {"LSTM",
       [](Call& c) {
         return lower_recurrent(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, step_lstm});
       }},
  };
}

}  // namespace ingot::onnx
