#include "quant/quantizer.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "passes/match.h"

namespace ingot {

Value biased_result(const Node& layer, const Uses& uses) {
  const Node next = op_of(layer) == Op::MatMul ? uses.sole_reader(layer.output()) : Node();
  const std::optional<WithConstant> sum = next && op_of(next) == Op::Add ? split_constant(next) : std::nullopt;
  const int64_t columns = layer.input(1).shape().back();
  const bool is_bias = sum && sum->constant.constant().size() == columns && !sum->constant.shape().empty() &&
                       sum->constant.shape().back() == columns;
  return is_bias ? next.output() : layer.output();
}

class Quantizer::Rewrite {
 public:
  Rewrite(Quantizer& owner, const detail::Choices& choices, const std::vector<std::string>& float_layers,
          Result& result)
      : owner_(owner),
        choices_(choices),
        result_(result),
        placement_(owner.graph_, float_layers),
        tensors_(value_count(owner.graph_)) {
    for (const ScaleGroup& group : placement_.groups()) {
      const std::optional<Steps> steps = owner.steps_.choose(group, placement_, choices.evens_dense_inputs);
      for (const Value& member : group.members) tensors_[index_of(member)].steps = steps;
      for (const auto& [member, axis] : placement_.channel_axes(group)) tensors_[index_of(member)].axis = axis;
      if (!steps) result.without_range.push_back(group.deciding.front().name());
      for (const Value& member : group.members) tensors_[index_of(member)].group = &group;
    }
    std::vector<bool> is_settled(placement_.groups().size());
    const std::vector<Node> nodes = owner.graph_.nodes();
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (op_of(*node) == Op::Concat) share_steps(*node, is_settled);
    }
  }

  bool operator()(const Node& node, Rewriter& rewriter) {
    std::vector<Value> inputs;
    for (const Value& input : node.inputs()) {
      const bool rounded = placement_.reads_8bit(node, input) && tensors_[index_of(input)].steps;
      inputs.push_back(rounded ? read_8bit(node, input, rewriter) : rewriter[input]);
    }
    if (placement_.is_integer_layer(node) && tensors_[index_of(node.input(0))].steps) {
      rewriter.replace(node.output(), add_integer_layer(node, inputs));
    } else {
      if (const auto found = corrections_.find(index_of(node.output())); found != corrections_.end()) {
        Value& bias = inputs[inputs[0].constant() ? 0 : 1];
        bias = corrected(bias, found->second, rewriter.target());
      }
      rewriter.copy(node, inputs);
    }
    for (const Value& result : node.outputs()) {
      if (tensors_[index_of(result)].steps) add_quantize(result, rewriter);
    }
    return true;
  }

 private:
  struct Rounded {
    std::optional<Steps> steps;
    int64_t axis = 0;  ///< Of the factors.
    Value integers;    ///< In the target.
    const ScaleGroup* group = nullptr;
  };

  /// A part that has other readers too takes the steps of the whole if they are near its own. It is then written in
  /// place, and rounded once.
  void share_steps(const Node& concat, std::vector<bool>& is_settled) {
    const Rounded& whole = tensors_[index_of(concat.output())];
    if (!whole.steps) return;
    is_settled[whole.group - placement_.groups().data()] = true;
    for (const Value& input : concat.inputs()) {
      const Rounded& part = tensors_[index_of(input)];
      if (!part.steps || !placement_.reads_8bit(concat, input)) continue;
      const auto group = part.group - placement_.groups().data();
      if (is_settled[group] || !can_stand_for(*whole.steps, *part.steps)) continue;
      is_settled[group] = true;
      for (const Value& member : part.group->members) tensors_[index_of(member)].steps = whole.steps;
    }
  }

  void add_quantize(const Value& source, Rewriter& rewriter) {
    Rounded& rounded = tensors_[index_of(source)];
    const Steps& steps = rounded.steps.value();  // NOLINT(bugprone-unchecked-optional-access): callers have checked
    const Value x = rewriter[source];
    CountedVector<float> scales = steps.factors;
    for (float& scale : scales) scale *= steps.scale;
    const Value scale =
        scales.empty() ? scalar_like(x, steps.scale) : x.graph().constant(tensor_of({std::ssize(scales)}, scales));
    const Value zero = x.graph().constant(Tensor::scalar(steps.zero_point).cast(steps.type));
    rounded.integers = add_op(Op::Quantize, {x, scale, zero}, {{attr::axis, scales.empty() ? 0 : rounded.axis}});
    if (const std::string name = source.name() + "/8bit"; !owner_.graph_.contains(name))
      take_name(rounded.integers, name);
  }

  Value read_8bit(const Node& reader, const Value& source, Rewriter& rewriter) {
    rewriter.target().begin_layer(reader.name());
    const Rounded& rounded = tensors_[index_of(source)];
    if (!rounded.integers) add_quantize(source, rewriter);
    const Node quantize = rounded.integers.producer();
    if (!placement_.is_integer_layer(reader) || !rounded.steps)
      return add_op(Op::Dequantize, {rounded.integers, quantize.input(1), quantize.input(2)}, quantize.attributes());
    // The layer's weights hold the factors.
    return add_op(Op::Dequantize,
                  {rounded.integers, scalar_like(quantize.input(0), rounded.steps->scale), quantize.input(2)});
  }

  const QuantizedWeights& weights_of(const Node& layer) {
    const CountedVector<float> factors = tensors_[index_of(layer.input(0))].steps.value_or(Steps()).factors;
    const auto [entry, is_new] = owner_.weights_.try_emplace({index_of(layer), factors});
    if (is_new) {
      const auto found = owner_.data_.tensors.find(layer.input(0).name());
      const bool has_means = owner_.options_.correct_bias && found != owner_.data_.tensors.end() &&
                             found->second.channel_axis == input_channel_axis(layer);
      entry->second = quantize_weights(layer, has_means ? found->second.means : std::span<const float>(), factors);
    }
    return entry->second;
  }

  /// `bias` may be no value.
  static Value corrected(const Value& bias, CountedVector<double> sums, Graph target) {
    if (bias) std::ranges::transform(sums, bias.constant().values<float>(), sums.begin(), std::plus());
    return target.constant(tensor_of(bias ? bias.shape() : Shape{std::ssize(sums)}, sums).cast(DType::float32));
  }

  Value add_integer_layer(const Node& node, std::vector<Value> inputs) {
    result_.layers.push_back(node);
    Graph target = inputs[0].graph();
    const QuantizedWeights& weights = weights_of(node);
    inputs[1] = add_op(Op::Dequantize, {target.constant(weights.integers), target.constant(weights.scales)},
                       {{attr::axis, weights.axis}});

    CountedVector<double> sums = weights.corrections;
    const Value biased = biased_result(node, placement_.uses());
    if (const auto shift = choices_.shifts.find(biased.name());
        shift != choices_.shifts.end() && std::ssize(shift->second) == weights.scales.size()) {
      sums.resize(shift->second.size());
      std::ranges::transform(sums, shift->second, sums.begin(), std::plus());
    }
    if (sums.empty()) return add_op(op_of(node), inputs, node.attributes());
    if (op_of(node) == Op::Conv)
      return add_op(Op::Conv, {inputs[0], inputs[1], corrected(node.input(2), sums, target)}, node.attributes());
    const Value product = add_op(Op::MatMul, inputs);
    if (biased == node.output()) return add_op(Op::Add, {product, corrected({}, sums, target)});
    corrections_[index_of(biased)] = std::move(sums);
    return product;
  }

  Quantizer& owner_;
  const detail::Choices& choices_;
  Result& result_;
  Placement placement_;
  std::vector<Rounded> tensors_;                      ///< By source value.
  std::map<int, CountedVector<double>> corrections_;  ///< For the biases that are still to come, by their sums.
};

Quantizer::Result Quantizer::make(const detail::Choices& choices) {
  std::vector<std::string> float_layers = options_.float_layers;
  float_layers.insert(float_layers.end(), choices.float_layers.begin(), choices.float_layers.end());
  Result result;
  result.graph = rewrite_nodes(graph_, Rewrite(*this, choices, float_layers, result));
  return result;
}

}  // namespace ingot
