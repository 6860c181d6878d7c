#include "quant/placement.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/shape.h"
#include "ops/elementwise.h"
#include "passes/match.h"
#include "passes/quantized.h"

namespace ingot {
namespace {

bool is_activation_tensor(const Value& value) { return value && !value.constant() && value.dtype() == DType::float32; }

/// The inputs that carry a node's data, as opposed to its weights and parameters.
std::vector<Value> data_inputs(const Node& node) {
  std::vector<Value> inputs = node.inputs();
  if (!elementwise_function(op_of(node)) && op_of(node) != Op::Concat && !inputs.empty()) inputs.resize(1);
  std::erase_if(inputs, [](const Value& input) { return !is_activation_tensor(input); });
  return inputs;
}

bool is_square(const Node& node) { return op_of(node) == Op::Mul && node.input(0) == node.input(1); }

/// Whether rounding a node's inputs to 8 bits does no more to its result than rounding that result would.
bool tolerates_8bit(const Node& node) {
  constexpr Op kGentle[] = {Op::Add,       Op::Clip,    Op::Elu, Op::Gelu,  Op::GeluTanh, Op::HardSigmoid,
                            Op::LeakyRelu, Op::Max,     Op::Min, Op::PRelu, Op::Relu,     Op::Resize,
                            Op::Shape,     Op::Sigmoid, Op::Sub, Op::Tanh};
  if (op_of(node) == Op::Mul) return !is_square(node);
  if (op_of(node) == Op::Div) return bool(node.input(1).constant());
  return selects_elements(node) || averages_elements(node) || std::ranges::count(kGentle, op_of(node)) > 0;
}

/// Probabilities and squares span more orders of magnitude than 8 bits can.
bool needs_wide_range(const Value& value) {
  Node source = value.producer();
  while (source && selects_elements(source) && op_of(source) != Op::Concat) source = source.input(0).producer();
  return source && (op_of(source) == Op::Softmax || op_of(source) == Op::Exp || is_square(source));
}

bool can_be_integer(const Node& node) {
  if (op_of(node) != Op::Conv && op_of(node) != Op::MatMul) return false;
  const Value x = node.input(0);
  const Tensor& weights = node.input(1).constant();
  if (!is_activation_tensor(x) || !x.has_shape() || !weights || weights.size() == 0 || needs_wide_range(x))
    return false;
  if (op_of(node) == Op::MatMul) return rank_of(weights.shape()) == 2;
  return rank_of(weights.shape()) <= 4 && (!node.input(2) || node.input(2).constant());
}

/// By node, the kernel that it is likely to run in, numbered by its first node. An elementwise node joins the latest of
/// the kernels that give it a full-sized input, and one that computes rather than one that copies. So does a Transpose:
/// the layout pass cancels those that stand around each convolution of a model that keeps channels last.
std::vector<int> likely_kernels(const std::vector<Node>& nodes) {
  std::vector<int> kernels(nodes.size());
  const auto preference = [&](int kernel) { return std::pair(!selects_elements(nodes[kernel]), kernel); };
  for (const Node& node : nodes) {
    const bool is_transpose = op_of(node) == Op::Transpose;
    std::vector<int> choices;
    for (const Value& input :
         is_transpose || elementwise_function(op_of(node)) ? data_inputs(node) : std::vector<Value>()) {
      if (input.producer() && (is_transpose || type_of(input) == type_of(node.output()))) {
        choices.push_back(kernels[index_of(input.producer())]);
      }
    }
    kernels[index_of(node)] = choices.empty() ? index_of(node) : std::ranges::max(choices, {}, preference);
  }
  return kernels;
}

}  // namespace

Placement::Placement(const Graph& graph, const std::vector<std::string>& float_layers)
    : uses_(graph),
      float_layers_(float_layers.begin(), float_layers.end()),
      is_feature_map_(value_count(graph)),
      is_8bit_(value_count(graph)) {
  const std::vector<Node> nodes = graph.nodes();
  for (const Node& node : nodes) is_integer_layer_.push_back(can_be_integer(node) && !is_pinned(node));
  find_feature_maps(nodes);
  choose_tensors(nodes);
  form_groups(nodes);
}

bool Placement::reads_8bit(const Node& reader, const Value& value) const {
  if (!value || !is_8bit_[index_of(value)] || is_pinned(reader)) return false;
  return is_integer_layer(reader) || is_feature_map_[index_of(value)] ||
         (selects_elements(reader) && is_8bit_[index_of(reader.output())]);
}

int Placement::channel_axis(const Value& value) const {
  std::set<int> axes;
  for (const Node& reader : uses_.readers(value))
    axes.insert(can_be_integer(reader) ? input_channel_axis(reader) : gated_axis(reader, value));
  axes.erase(0);
  return axes.size() == 1 ? *axes.begin() : 0;
}

std::vector<std::pair<Value, int64_t>> Placement::channel_axes(const ScaleGroup& group) const {
  if (group.deciding.size() != 1 || channel_axis(group.deciding[0]) == 0) return {};
  const Value& last = group.deciding[0];
  std::vector<std::pair<Value, int64_t>> axes = {{last, normalize_axis(channel_axis(last), rank_of(last.shape()))}};
  while (axes.size() < group.members.size()) {
    const Node transpose = made_by(axes.back().first, Op::Transpose);
    if (!transpose) return {};
    axes.emplace_back(transpose.input(0), permutation_of(transpose)[axes.back().second]);
  }
  return axes;
}

void Placement::find_feature_maps(const std::vector<Node>& nodes) {
  std::vector<bool> feeds_conv(is_8bit_.size());
  for (const Node& node : std::vector<Node>(nodes.rbegin(), nodes.rend())) {
    const bool passes_on = tolerates_8bit(node) && !is_pinned(node) && feeds_conv[index_of(node.output())];
    if (!passes_on && !(op_of(node) == Op::Conv && is_integer_layer(node))) continue;
    for (const Value& input : data_inputs(node)) feeds_conv[index_of(input)] = true;
  }

  std::vector<bool> from_conv(is_8bit_.size());
  const auto comes_from_conv = [&](const Value& value) { return bool(from_conv[index_of(value)]); };
  const auto takes_8bit = [&](const Node& reader) {
    return is_integer_layer(reader) || (tolerates_8bit(reader) && !is_pinned(reader));
  };
  for (const Node& node : nodes) {
    const bool is_conv = op_of(node) == Op::Conv || op_of(node) == Op::ConvTranspose;
    if (!is_conv && !tolerates_8bit(node)) continue;
    const std::vector<Value> inputs = data_inputs(node);
    const Value result = node.output();
    if (inputs.empty() || !is_activation_tensor(result)) continue;
    from_conv[index_of(result)] = is_conv || std::ranges::all_of(inputs, comes_from_conv);
    is_feature_map_[index_of(result)] = comes_from_conv(result) && feeds_conv[index_of(result)] &&
                                        !uses_.is_output(result) &&
                                        std::ranges::all_of(uses_.readers(result), takes_8bit);
  }
}

void Placement::choose_tensors(const std::vector<Node>& nodes) {
  const std::vector<int> kernels = likely_kernels(nodes);
  for (const Node& node : std::vector<Node>(nodes.rbegin(), nodes.rend())) {
    // Rounding commutes with copying, so it may as well come first, where it fuses into the layer before.
    const bool rounds_first = selects_elements(node) && op_of(node) != Op::Gather && op_of(node) != Op::Slice &&
                              !is_pinned(node) && is_8bit_[index_of(node.output())];
    for (const Value& input : data_inputs(node)) {
      // A tensor that is broadcast, such as a gate for each channel, is too small to be worth its error.
      const bool is_broadcast =
          elementwise_function(op_of(node)) && type_of(input).shape != type_of(node.output()).shape;
      const bool is_stored_map = is_feature_map_[index_of(input)] && op_of(node) != Op::Shape && !is_broadcast &&
                                 kernels[index_of(input.producer())] != kernels[index_of(node)];
      if (is_integer_layer(node) || is_stored_map || (rounds_first && uses_.sole_reader(input))) {
        is_8bit_[index_of(input)] = true;
      }
    }
  }
}

void Placement::form_groups(const std::vector<Node>& nodes) {
  std::vector<int> parent(is_8bit_.size());
  std::iota(parent.begin(), parent.end(), 0);
  const auto root = [&](const Value& value) {
    int index = index_of(value);
    while (parent[index] != index) index = parent[index] = parent[parent[index]];
    return index;
  };

  std::map<int, Value> tensors;
  std::vector<bool> only_copied(is_8bit_.size());
  for (const Node& node : nodes) {
    for (const Value& input : data_inputs(node)) {
      if (!is_8bit_[index_of(input)]) continue;
      tensors.emplace(index_of(input), input);
      if (!selects_elements(node) || !is_8bit_[index_of(node.output())] || !reads_8bit(node, input)) continue;
      only_copied[index_of(input)] = bool(uses_.sole_reader(input));
      // A part with other readers keeps its own scale, or the widest part of a dense block would set every scale in it.
      if (op_of(node) != Op::Concat || only_copied[index_of(input)]) parent[root(input)] = root(node.output());
    }
  }

  std::map<int, ScaleGroup> groups;
  for (const auto& [index, tensor] : tensors) {
    ScaleGroup& group = groups[root(tensor)];
    group.members.push_back(tensor);
    if (!only_copied[index]) group.deciding.push_back(tensor);
  }
  for (auto& [index, group] : groups) groups_.push_back(std::move(group));
}

bool is_depthwise(const Node& node) {
  return op_of(node) == Op::Conv && attr::groups(node) > 1 && node.input(1).constant() && node.input(1).shape()[1] == 1;
}

int gated_axis(const Node& node, const Value& value) {
  if (op_of(node) != Op::Mul) return 0;
  const Value gate = node.input(node.input(0) == value ? 1 : 0);
  if (!gate.has_shape() || !value.has_shape() || gate.shape().size() != value.shape().size()) return 0;
  const Shape& shape = gate.shape();
  if (shape.size() < 3 || shape == value.shape() ||
      std::count(shape.begin() + 1, shape.end(), 1) != std::ssize(shape) - 2)
    return 0;
  return shape[1] > 1 ? 1 : shape.back() > 1 ? -1 : 0;
}

std::vector<bool> never_negative(const Graph& graph) {
  std::vector<bool> result(value_count(graph));
  for (const Node& node : graph.nodes()) {
    const Op op = op_of(node);
    const auto holds_for = [&](const Value& input) { return bool(result[index_of(input)]); };
    bool holds = op == Op::Relu || op == Op::Sigmoid || op == Op::HardSigmoid || op == Op::Abs ||
                 (op == Op::Clip && attr::min(node) >= 0);
    if (op == Op::Concat || op == Op::Add || op == Op::Mul) {
      holds = std::ranges::all_of(node.inputs(), holds_for);
    } else if (selects_elements(node) || averages_elements(node)) {
      holds = holds_for(node.input(0));
    }
    if (holds) result[index_of(node.output())] = true;
  }
  return result;
}

}  // namespace ingot
