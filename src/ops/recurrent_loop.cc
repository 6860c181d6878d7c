// A recurrent layer as a loop of products and elementwise operators.
#include <cmath>

#include "base/shape.h"
#include "graph/constant_cache.h"
#include "ingot/ops.h"
#include "ops/loop_builder.h"
#include "ops/recurrent.h"

namespace ingot {
namespace {

Value select(const Value& condition, const Value& a, const Value& b) { return add_op(Op::Where, {condition, a, b}); }

Value add_activation(const Recurrence::Activation& activation, const Value& x) {
  using Kind = Recurrence::Activation::Kind;
  const auto [kind, alpha, beta] = activation;
  // clang-format off
  switch (kind) {
    case Kind::sigmoid: return sigmoid(x);
    case Kind::tanh: return tanh(x);
    case Kind::relu: return relu(x);
    case Kind::softplus: return add_op(Op::Softplus, {x});
    case Kind::leaky_relu: return leaky_relu(x, alpha);
    case Kind::elu: return add_op(Op::Elu, {x}, {{attr::alpha, alpha}});
    case Kind::hard_sigmoid: return add_op(Op::HardSigmoid, {x}, {{attr::alpha, alpha}, {attr::beta, beta}});
    case Kind::softsign: return x / (add_op(Op::Abs, {x}) + 1);
    case Kind::threshold: return select(add_op(Op::Less, {scalar_like(x, alpha), x}), x, scalar_like(x, 0));
    case Kind::affine: return x * alpha + beta;
    default: return tanh(x * beta) * alpha;
  }
  // clang-format on
}

/// `x[first:last]` on one axis. A constant stays one, or a loop would pack it anew on each pass.
Value part_of(const Value& x, int64_t axis, int64_t first, int64_t last, ConstantCache& cache) {
  if (last - first == x.shape()[axis]) return x;
  if (!x.constant()) return slice(x, axis, first, last);
  return x.graph().constant(cache.tensor(fmt::format("slice {} {} {}", axis, first, last), {x.constant()}, [&] {
    return evaluate(Op::Slice, {x.constant(), ints_tensor({first}), ints_tensor({last}), ints_tensor({axis})})[0];
  }));
}

/// One step of one direction. `given` lines up with the operator's inputs, and has that step's shares.
struct CellPass {
  Value gate(const Value& all, int which) const {
    return part_of(all, 1, r.column(which), r.column(which) + r.width, cache);
  }
  Value activate(int which, const Value& x) const {
    return add_activation(r.activation(direction, which), std::isinf(r.bound) ? x : clip(x, -r.bound, r.bound));
  }

  Values gru(const Value& hidden) const {
    const Value& weights = given[Recurrence::kWeights];
    const Value products = r.reset_last ? matmul(hidden, weights) : Value();
    const auto recalled = [&](int which, const Value& state) {
      return products ? gate(products, which) : matmul(state, gate(weights, which));
    };
    const auto open = [&](int which) { return activate(0, recalled(which, hidden) + gate(given[0], which)); };
    const Value reset = open(Recurrence::kReset);
    Value share = recalled(Recurrence::kFresh, products ? hidden : reset * hidden);
    if (given[Recurrence::kBias]) share = share + given[Recurrence::kBias];
    const Value fresh = activate(1, (products ? reset * share : share) + gate(given[0], Recurrence::kFresh));
    return {fresh + open(Recurrence::kUpdate) * (hidden - fresh)};
  }

  Values next(const Values& states) const {
    if (r.cell == Recurrence::Cell::gru) return gru(states[0]);
    const Value sums = matmul(states[0], given[Recurrence::kWeights]) + given[0];
    if (r.cell == Recurrence::Cell::rnn) return {activate(0, sums)};
    const auto open = [&](int which, const Value& memory) {
      const Value& peepholes = given[Recurrence::kPeepholes];
      const Value sum = gate(sums, which);
      return activate(0, peepholes ? sum + slice(peepholes, 1, which * r.width, (which + 1) * r.width) * memory : sum);
    };
    const Value input = open(Recurrence::kInput, states[1]);
    const Value forget = r.coupled ? 1 - input : open(Recurrence::kForget, states[1]);
    const Value memory = forget * states[1] + input * activate(1, gate(sums, Recurrence::kCandidate));
    return {open(Recurrence::kOutput, memory) * add_activation(r.activation(direction, 2), memory), memory};
  }

  const Recurrence& r;
  int64_t direction;
  ConstantCache& cache;
  Values given;
};

/// The last states of one direction, and then its hidden state at every step.
Values add_direction(const Recurrence& r, int64_t direction, Values given, ConstantCache& cache) {
  const int64_t columns = r.gates() * r.width;
  given.resize(Recurrence::kLengths + 1);
  given[0] = part_of(given[0], 2, direction * columns, (direction + 1) * columns, cache);
  for (size_t input = Recurrence::kWeights; input < Recurrence::kLengths; ++input) {
    if (given[input]) given[input] = part_of(given[input], 0, direction, direction + 1, cache);
  }
  given[Recurrence::kWeights] = reshape_to(given[Recurrence::kWeights], {r.width, columns});
  if (Value& lengths = given[Recurrence::kLengths]) lengths = reshape_to(cast(lengths, DType::int64), {r.batch, 1});
  Values states;
  for (int64_t i = 0; i < r.states(); ++i) {
    const Value initial = std::exchange(given[Recurrence::kHidden + i], {});
    const Value rows = initial ? reshape_to(initial, {initial.shape()[1], r.width}) : scalar_like(given[0], 0);
    states.push_back(add_op(Op::Expand, {rows, ints_like(rows, {r.batch, r.width})}));
  }
  const bool backward = r.is_backward(direction);
  Values results = add_loop(ints_like(given[0], {r.steps}), {}, states, given, [&](const Pass& pass) {
    const Value step = backward ? static_cast<double>(r.steps - 1) - pass.iteration : pass.iteration;
    CellPass cell{r, direction, cache, pass.captured};
    cell.given[0] = gather(cell.given[0], step);
    Values next = cell.next(pass.carried);
    if (!given[Recurrence::kLengths]) return PassResults{next, {next[0]}};
    const Value active = add_op(Op::Less, {step, pass.captured[Recurrence::kLengths]});
    const Value output = select(active, next[0], scalar_like(next[0], 0));
    for (size_t i = 0; i < next.size(); ++i) next[i] = select(active, next[i], pass.carried[i]);
    return PassResults{next, {output}};
  });
  if (backward) results.back() = slice(results.back(), 0, -1, -r.steps - 1, -1);
  return results;
}

}  // namespace

Values decompose_recurrent(const Attributes& attributes, const Values& inputs, ConstantCache& cache) {
  const Recurrence r(query_of(attributes, inputs));
  std::vector<Values> parts(1 + r.states());
  for (int64_t direction = 0; direction < r.directions; ++direction) {
    const Values own = add_direction(r, direction, inputs, cache);
    parts[0].push_back(reshape_to(own.back(), {r.steps, r.batch, 1, r.width}));
    for (int64_t i = 0; i < r.states(); ++i) parts[1 + i].push_back(reshape_to(own[i], {1, r.batch, r.width}));
  }
  Values results;
  for (const Values& both : parts)
    results.push_back(both.size() == 1 ? both[0] : concat(both, results.empty() ? 2 : 0));
  return results;
}

}  // namespace ingot
