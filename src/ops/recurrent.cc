#include "ops/recurrent.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

using Cell = Recurrence::Cell;
using Row = CountedVector<double>;

std::vector<Recurrence::Activation> read_activations(const Attributes& attributes, Cell cell, int64_t directions) {
  constexpr const char* kUsual[] = {"tanh ", "sigmoid tanh ", "sigmoid tanh tanh "};
  const std::string usual = kUsual[static_cast<int>(cell)];
  const std::string& given = attr::activations(attributes);
  std::istringstream names(!given.empty() ? given : directions == 2 ? usual + usual : usual);
  const auto entry = [](const Attributes::Reals& list, size_t i) { return i < list.size() ? list[i] : 0; };
  std::vector<Recurrence::Activation> activations;
  for (std::string name; names >> name;) {
    const int kind = choice({{attr::activations, name}}, attr::activations,
                            {"sigmoid", "tanh", "relu", "softplus", "leakyrelu", "elu", "hardsigmoid", "softsign",
                             "thresholdedrelu", "affine", "scaledtanh"});
    activations.push_back({static_cast<Recurrence::Activation::Kind>(kind),
                           entry(attr::alphas(attributes), activations.size()),
                           entry(attr::betas(attributes), activations.size())});
  }
  const int64_t each = static_cast<int>(cell) + 1;
  INGOT_CHECK(std::ssize(activations) == each * directions, invalid_argument, "needs {} activations per direction",
              each);
  return activations;
}

void expect_shape(const OpQuery& query, size_t input, const Shape& shape, std::string_view role) {
  INGOT_CHECK(!query.has(input) || fits(query.shape(input), shape), invalid_argument, "{} must have shape {}, not {}",
              role, to_string(shape), to_string(query.shape(input)));
}

DTypes recurrent_dtypes(const OpQuery& query) {
  expect_float(query, 0, "the shares");
  for (size_t input = 1; input < Recurrence::kLengths; ++input)
    expect_dtype(query, input, query.dtype(0), "a weight or state");
  expect_indices(query, Recurrence::kLengths, "the lengths");
  DTypes dtypes(attr::cell(query.attributes) == "lstm" ? 3 : 2, query.dtype(0));
  return dtypes;
}

Shapes recurrent_shapes(const OpQuery& query) {
  const Recurrence r(query);
  const int64_t columns = checked_multiply(r.gates(), r.width);
  expect_shape(query, Recurrence::kWeights, {r.directions, r.width, columns}, "the weights");
  expect_shape(query, Recurrence::kShares, {kFree, kFree, checked_multiply(r.directions, columns)}, "the shares");
  for (const size_t state : {Recurrence::kHidden, Recurrence::kMemory}) {
    const bool is_shared = query.has(state) && fits(query.shape(state), {kFree, 1, kFree});
    expect_shape(query, state, {r.directions, is_shared ? 1 : r.batch, r.width}, "an initial state");
  }
  expect_shape(query, Recurrence::kBias, {r.directions, r.width}, "the bias");
  expect_shape(query, Recurrence::kPeepholes, {r.directions, 3 * r.width}, "the peepholes");
  expect_shape(query, Recurrence::kLengths, {r.batch}, "the lengths");
  INGOT_CHECK(r.cell == Cell::lstm || !(query.has(Recurrence::kMemory) || query.has(Recurrence::kPeepholes)),
              invalid_argument, "only an LSTM has memory and peepholes");
  INGOT_CHECK(r.reset_last || !query.has(Recurrence::kBias), invalid_argument, "only a GRU with reset_last has a bias");
  Shapes shapes(1 + r.states(), Shape{r.directions, r.batch, r.width});
  shapes[0] = {r.steps, r.batch, r.directions, r.width};
  return shapes;
}

double activated(const Recurrence::Activation& activation, double x) {
  using enum Recurrence::Activation::Kind;
  const auto [kind, alpha, beta] = activation;
  // clang-format off
  switch (kind) {
    case sigmoid: return 1 / (1 + std::exp(-x));
    case tanh: return std::tanh(x);
    case relu: return std::max(x, 0.0);
    case softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case leaky_relu: return x < 0 ? alpha * x : x;
    case elu: return x < 0 ? alpha * std::expm1(x) : x;
    case hard_sigmoid: return std::clamp(alpha * x + beta, 0.0, 1.0);
    case softsign: return x / (1 + std::abs(x));
    case threshold: return x > alpha ? x : 0;
    case affine: return alpha * x + beta;
    default: return alpha * std::tanh(beta * x);
  }
  // clang-format on
}

/// Row `index` of an input whose rows have `length` elements; zeros if it is left out.
Row row_of(Inputs inputs, size_t input, int64_t index, int64_t length) {
  Row row(length);
  if (optional_input(inputs, input)) load_lane(inputs[input], {index * length, length}, row.data());
  return row;
}

/// One direction's weights, and its steps on one sample.
class PlainCell {
 public:
  PlainCell(const Recurrence& r, Inputs inputs, int64_t direction)
      : r_(r),
        direction_(direction),
        weights_(row_of(inputs, Recurrence::kWeights, direction, r.width * r.gates() * r.width)),
        bias_(row_of(inputs, Recurrence::kBias, direction, r.width)),
        peepholes_(row_of(inputs, Recurrence::kPeepholes, direction, 3 * r.width)),
        peeps_(optional_input(inputs, Recurrence::kPeepholes)) {}

  void step(const Row& shares, Row& hidden, Row& memory) const {
    const Row products = product(hidden);
    const auto sum = [&](int gate, int64_t unit) {
      return shares[r_.column(gate) + unit] + products[r_.column(gate) + unit];
    };
    if (r_.cell == Cell::gru) return step_gru(shares, products, sum, hidden);
    for (int64_t unit = 0; unit < r_.width; ++unit) {
      if (r_.cell == Cell::rnn) {
        hidden[unit] = bounded(0, sum(0, unit));
        continue;
      }
      const auto open = [&](int gate) {
        return bounded(0, sum(gate, unit) + (peeps_ ? peepholes_[gate * r_.width + unit] * memory[unit] : 0));
      };
      const double input = open(Recurrence::kInput);
      const double forget = r_.coupled ? 1 - input : open(Recurrence::kForget);
      memory[unit] = forget * memory[unit] + input * bounded(1, sum(Recurrence::kCandidate, unit));
      hidden[unit] = open(Recurrence::kOutput) * activated(r_.activation(direction_, 2), memory[unit]);
    }
  }

 private:
  double bounded(int which, double x) const {
    return activated(r_.activation(direction_, which), std::min(std::max(x, -r_.bound), r_.bound));
  }

  Row product(const Row& hidden) const {
    Row sums(r_.gates() * r_.width);
    for (size_t k = 0; k < hidden.size(); ++k) {
      for (size_t column = 0; column < sums.size(); ++column)
        sums[column] += hidden[k] * weights_[k * sums.size() + column];
    }
    return sums;
  }

  template <class Sum>
  void step_gru(const Row& shares, const Row& products, const Sum& sum, Row& hidden) const {
    Row reset(r_.width);
    Row kept(r_.width);
    for (int64_t unit = 0; unit < r_.width; ++unit) {
      reset[unit] = bounded(0, sum(Recurrence::kReset, unit));
      kept[unit] = reset[unit] * hidden[unit];
    }
    const Row recalled = r_.reset_last ? products : product(kept);
    for (int64_t unit = 0; unit < r_.width; ++unit) {
      const int64_t column = r_.column(Recurrence::kFresh) + unit;
      const double fresh =
          bounded(1, shares[column] + (r_.reset_last ? reset[unit] : 1) * (recalled[column] + bias_[unit]));
      hidden[unit] = fresh + bounded(0, sum(Recurrence::kUpdate, unit)) * (hidden[unit] - fresh);
    }
  }

  const Recurrence& r_;
  int64_t direction_;
  Row weights_, bias_, peepholes_;
  bool peeps_;
};

void run_recurrent(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  const Recurrence r(TensorQuery(attributes, inputs));
  const Tensor given_lengths = optional_input(inputs, Recurrence::kLengths);
  const auto lengths = given_lengths ? to_counted_ints(given_lengths) : CountedVector<int64_t>(r.batch, r.steps);
  const Row zeros(r.width);
  for (int64_t direction = 0; direction < r.directions; ++direction) {
    const PlainCell cell(r, inputs, direction);
    for (int64_t sample = 0; sample < r.batch; ++sample) {
      const auto initial = [&](size_t input) {
        const int64_t held = optional_input(inputs, input) ? inputs[input].shape()[1] : 1;
        return row_of(inputs, input, direction * held + sample % held, r.width);
      };
      Row states[] = {initial(Recurrence::kHidden), initial(Recurrence::kMemory)};
      for (int64_t count = 0; count < r.steps; ++count) {
        const int64_t step = r.is_backward(direction) ? r.steps - 1 - count : count;
        const int64_t row = (step * r.batch + sample) * r.directions + direction;
        const bool is_active = step < lengths[sample];
        if (is_active) cell.step(row_of(inputs, Recurrence::kShares, row, r.gates() * r.width), states[0], states[1]);
        store_lane(outputs[0], {row * r.width, r.width}, is_active ? states[0].data() : zeros.data());
      }
      for (int64_t i = 0; i < r.states(); ++i)
        store_lane(outputs[1 + i], {(direction * r.batch + sample) * r.width, r.width}, states[i].data());
    }
  }
}

Work recurrent_work(const OpQuery& query) {
  const Recurrence r(query);
  return {r, 2 * static_cast<double>(element_count(query.shape(Recurrence::kShares))) * static_cast<double>(r.width)};
}

}  // namespace

Recurrence::Recurrence(const OpQuery& query)
    : cell(static_cast<Cell>(choice(query.attributes, attr::cell, {"rnn", "gru", "lstm"}))),
      reset_last(cell == Cell::gru && attr::reset_last(query.attributes)),
      coupled(attr::coupled(query.attributes) != 0),
      bound(attr::max(query.attributes)),
      blocks(attr::permutation(query.attributes)) {
  const Shape& shares = query.shape(kShares);
  const Shape& weights = query.shape(kWeights);
  INGOT_CHECK(shares.size() == 3 && weights.size() == 3 && weights[1] > 0, invalid_argument,
              "the shares {} and the weights {} must have three axes, and the width must be known", to_string(shares),
              to_string(weights));
  const int way = choice(query.attributes, attr::direction, {"forward", "reverse", "bidirectional"});
  steps = shares[0];
  batch = shares[1];
  width = weights[1];
  directions = way == 2 ? 2 : 1;
  reverse = way == 1;
  const Ints in_order = axis_range(0, cell == Cell::rnn ? 1 : cell == Cell::gru ? 3 : 4);
  if (blocks.empty()) blocks = in_order;
  INGOT_CHECK(std::ranges::is_permutation(blocks, in_order), invalid_argument,
              "the permutation must give a block to each of {} gates", in_order.size());
  activations = read_activations(query.attributes, cell, directions);
}

void add_recurrent_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::Recurrent,
      .summary =
          "(shares, weights, hidden?, memory?, bias?, peepholes?, lengths?): an RNN, GRU or LSTM after its input's "
          "product. It gives every step's hidden state, and the last states",
      .min_inputs = 2,
      .max_inputs = 7,
      .attributes = {{attr::activations, ""},
                     {attr::alphas, Attributes::Reals()},
                     {attr::betas, Attributes::Reals()},
                     {attr::cell, "lstm"},
                     {attr::coupled, 0},
                     {attr::direction, "forward"},
                     {attr::max, std::numeric_limits<double>::infinity()},
                     {attr::permutation, Ints()},
                     {attr::reset_last, 0}},
      .dtypes = recurrent_dtypes,
      .shapes = recurrent_shapes,
      .reference = run_recurrent,
      .work = recurrent_work,
      .decompose = decompose_recurrent,
  });
}

}  // namespace ingot
