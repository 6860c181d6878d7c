// RNN, GRU and LSTM. The input's product with the weights is taken for all steps at once; Recurrent does the rest.
#include <array>

#include "base/text.h"
#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

/// Gives every direction its activations, each with both its numbers. In the file, only those that use one take one.
void set_activations(Call& call, size_t each, size_t directions, Attributes& attributes) {
  struct Defaults {
    std::string_view name;
    std::optional<double> alpha = {}, beta = {};
  };
  constexpr Defaults kKnown[] = {{"relu"},
                                 {"tanh"},
                                 {"sigmoid"},
                                 {"softplus"},
                                 {"softsign"},
                                 {"leakyrelu", 0.01},
                                 {"elu", 1},
                                 {"thresholdedrelu", 1},
                                 {"hardsigmoid", 0.2, 0.5},
                                 {"affine", 1, 0},
                                 {"scaledtanh", 1, 1}};
  const Names names = call.texts("activations");
  const std::array<std::vector<float>, 2> given = {call.reals("activation_alpha"), call.reals("activation_beta")};
  if (names.empty()) return;
  INGOT_CHECK(names.size() >= each, invalid_model, "needs {} activations per direction", each);
  std::array<size_t, 2> taken{};
  const auto take = [&](size_t list, std::optional<double> fallback) {
    return fallback && taken.at(list) < given.at(list).size() ? given.at(list)[taken.at(list)++] : fallback.value_or(0);
  };
  std::vector<std::string> chosen;
  Attributes::Reals alphas;
  Attributes::Reals betas;
  for (size_t i = 0; i < each * directions; ++i) {
    const std::string& name = chosen.emplace_back(lower_case(names[i % names.size()]));
    const Defaults* known = std::ranges::find(kKnown, name, &Defaults::name);
    INGOT_CHECK(known != std::end(kKnown), unsupported, "the activation '{}' is unsupported", name);
    alphas.push_back(take(0, known->alpha));
    betas.push_back(take(1, known->beta));
  }
  attributes.set(attr::activations, join(chosen, " ")).set(attr::alphas, alphas).set(attr::betas, betas);
}

struct CellKind {
  const char* name;
  int64_t gates;
  size_t activations;
};

/// What the two biases add to the gates, and the part of them that a GRU must keep apart.
std::pair<Value, Value> split_biases(const Value& both, int64_t gates, int64_t width, bool keeps_last) {
  const auto part = [&](int64_t first, int64_t last) { return folded(slice(both, 1, first * width, last * width)); };
  const Value hidden = keeps_last ? folded(pad(part(gates, 2 * gates - 1), {0}, {width})) : part(gates, 2 * gates);
  return {as_vector(folded(part(0, gates) + hidden)), keeps_last ? part(2 * gates - 1, 2 * gates) : Value()};
}

Items lower_recurrent(Call& call, const CellKind& kind, const Value& input_weights, const Value& hidden_weights) {
  const bool batch_first = call.flag("layout");
  const auto turned = [&](const Value& x) { return batch_first ? move_axis(with_rank(x, 3), 0, 1) : with_rank(x, 3); };
  const std::string way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  const bool reset_last = kind.gates == 3 && call.flag("linear_before_reset");
  Attributes attributes = {{attr::cell, kind.name},
                           {attr::direction, way},
                           {attr::max, call.real("clip", kInfinity)},
                           {attr::reset_last, reset_last},
                           {attr::coupled, kind.gates == 4 && call.flag("input_forget")}};
  set_activations(call, kind.activations, directions, attributes);
  const int64_t width = call.has("hidden_size") ? call.integer("hidden_size")
                                                : constant_ints(size_at(hidden_weights, -1), "the hidden size")[0];
  const Shape recurrent = {directions, checked_multiply(width, kind.gates), width};
  INGOT_CHECK(width > 0 && fits(with_rank(hidden_weights, 3).shape(), recurrent), invalid_model,
              "the recurrent weights must have shape {}", to_string(recurrent));

  const Value rows = folded(reshape(input_weights, {checked_multiply(directions, recurrent[1]), -1}));
  Value shares = matmul(turned(call.input()), folded(transpose(rows, {1, 0})));
  Value bias;
  if (call.optional(3)) {
    const auto [added, kept] = split_biases(call.input(3), kind.gates, width, reset_last);
    shares = shares + added;
    bias = kept;
  }
  const auto state = [&](size_t input) {
    return call.optional(input) && !is_all_zeros(call.input(input)) ? turned(call.input(input)) : Value();
  };
  const Value weights = folded(transpose(folded(reshape(hidden_weights, recurrent)), {0, 2, 1}));
  const Values results =
      add_node(call.graph(), Op::Recurrent,
               {shares, weights, state(5), state(6), bias, call.optional(7), call.optional(4)}, attributes);
  Items items = {transpose(results[0], batch_first ? Ints{1, 0, 2, 3} : Ints{0, 2, 1, 3})};
  for (size_t i = 1; i < results.size(); ++i) items.emplace_back(turned(results[i]));
  return items;
}

/// ONNX Runtime's LSTM with 8-bit weights, which are [directions, inputs, gates]. Its rounding of activations is left
/// out.
Items lower_quantized_lstm(Call& call) {
  const auto weights = [&](size_t input, size_t scale) {
    const auto spread = [&](size_t position) {
      return folded(reshape(folded(cast(call.input(position), DType::float32)), {0, 1, -1}));
    };
    const Value steps = folded(folded(cast(with_rank(call.input(input), 3), DType::float32)) - spread(scale + 1));
    return folded(transpose(folded(steps * spread(scale)), {0, 2, 1}));
  };
  return lower_recurrent(call, {"lstm", 4, 3}, weights(1, 8), weights(2, 10));
}

}  // namespace

Rules recurrent_rules() {
  return {
      {"RNN",
       [](Call& c) {
         return lower_recurrent(c, {"rnn", 1, 1}, c.input(1), c.input(2));
       }},
      {"GRU",
       [](Call& c) {
         return lower_recurrent(c, {"gru", 3, 2}, c.input(1), c.input(2));
       }},
      {"LSTM",
       [](Call& c) {
         return lower_recurrent(c, {"lstm", 4, 3}, c.input(1), c.input(2));
       }},
      {"com.microsoft.DynamicQuantizeLSTM", lower_quantized_lstm},
  };
}

}  // namespace ingot::onnx
