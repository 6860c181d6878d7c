#include "passes/scales.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "passes/match.h"

namespace ingot {
namespace {

/// x * scale + shift, in float64. An empty tensor is a part that is left out.
struct Affine {
  Tensor scale;
  Tensor shift;
};

/// Nodes that each read only the one before, and together compute `affine`.
struct AffineRun {
  Affine affine;
  std::vector<Node> nodes;
};

std::optional<Affine> as_affine(const Node& node) {
  const std::string& op = node.op();
  if (op != "Add" && op != "Sub" && op != "Mul" && op != "Div") return std::nullopt;
  const auto operands = node.output().dtype() == DType::float32 ? split_constant(node) : std::nullopt;
  if (!operands || (op == "Div" && operands->constant_first)) return std::nullopt;
  const Tensor constant = operands->constant.constant().cast(DType::float64);
  if (op == "Add") return Affine{{}, constant};
  if (op == "Mul") return Affine{constant, {}};
  if (op == "Div") return Affine{evaluate("Reciprocal", {constant})[0], {}};
  if (operands->constant_first) return Affine{Tensor::scalar(-1.0), constant};
  return Affine{{}, evaluate("Neg", {constant})[0]};
}

/// Whether float32 holds every element without overflow or underflow.
bool fits_float32(const Tensor& tensor) {
  return !tensor || std::ranges::all_of(tensor.values<double>(),
                                        [](double x) { return x == 0 || std::isnormal(static_cast<float>(x)); });
}

/// `second` after `first`, unless that needs a larger constant than either has, or one out of range.
std::optional<Affine> compose(const Affine& first, const Affine& second) {
  bool grows = false;
  const auto combine = [&](std::string_view op, const Tensor& a, const Tensor& b) {
    if (!a || !b) return a ? a : b;
    grows = grows || element_count(broadcast(a.shape(), b.shape())) > std::max(a.size(), b.size());
    return grows ? Tensor() : evaluate(op, {a, b})[0];
  };
  const Tensor carried = first.shift ? combine("Mul", first.shift, second.scale) : Tensor();
  Affine both{combine("Mul", first.scale, second.scale), combine("Add", carried, second.shift)};
  if (grows || !fits_float32(both.scale) || !fits_float32(both.shift)) return std::nullopt;
  return both;
}

/// The longest run from `node` on whose constants all pass `accepts`.
template <class Accepts>
AffineRun follow_run(Node node, const Uses& uses, const Accepts& accepts) {
  AffineRun run;
  for (; node; node = uses.sole_reader(node.output())) {
    const std::optional<Affine> step = as_affine(node);
    if (!step || (step->scale && !accepts(step->scale)) || (step->shift && !accepts(step->shift))) break;
    const std::optional<Affine> longer = compose(run.affine, *step);
    if (!longer) break;
    run.affine = *longer;
    run.nodes.push_back(node);
  }
  return run;
}

/// Where the weights of each output channel lie: [groups, rows, channels / groups, span].
struct WeightLayout {
  int64_t channels = 0;
  int64_t groups = 1;
  int64_t rows = 1;
  int64_t span = 1;
  int result_axes_after = 0;  ///< How many axes of the result follow the channels.
};

std::optional<WeightLayout> weight_layout(const Node& node) {
  const std::string& op = node.op();
  if (op != "Conv" && op != "ConvTranspose" && op != "MatMul") return std::nullopt;
  const Tensor& weights = node.input(1).constant();
  if (!weights || weights.dtype() != DType::float32 || weights.size() == 0) return std::nullopt;
  if (!node.output().has_shape() || (node.input(2) && !node.input(2).constant())) return std::nullopt;
  const Shape& shape = weights.shape();
  const int rank = rank_of(shape);
  if (op == "MatMul") return rank == 2 ? std::optional(WeightLayout{shape[1], 1, shape[0]}) : std::nullopt;
  if (op == "ConvTranspose") {
    const int64_t groups = node.attributes().integer("groups");
    return WeightLayout{shape[1] * groups, groups, shape[0] / groups, element_count(shape, 2, rank), rank - 2};
  }
  if (node.attributes().integer("channels_last")) return std::nullopt;
  return WeightLayout{shape[0], 1, 1, element_count(shape, 1, rank), rank - 2};
}

bool is_per_channel(const Tensor& tensor, const WeightLayout& layout) {
  const int axis = rank_of(tensor.shape()) - 1 - layout.result_axes_after;
  return tensor.size() == 1 || (axis >= 0 && tensor.shape()[axis] == tensor.size());
}

/// `tensor` has one element, or one per channel.
double channel_value(const Tensor& tensor, int64_t channel) {
  return tensor.values<double>()[tensor.size() == 1 ? 0 : channel];
}

Tensor scaled_weights(const Tensor& weights, const WeightLayout& layout, const Tensor& scale) {
  CountedVector<float> factors(layout.channels);
  for (int64_t c = 0; c < layout.channels; ++c) factors[c] = static_cast<float>(channel_value(scale, c));
  Tensor result(DType::float32, weights.shape());
  const float* from = weights.values<float>().data();
  float* to = result.values<float>().data();
  const int64_t per_group = layout.channels / layout.groups;
  for (int64_t row = 0; row < layout.groups * layout.rows; ++row) {
    for (const float factor : std::span(factors).subspan(row / layout.rows * per_group, per_group)) {
      for (int64_t i = 0; i < layout.span; ++i) *to++ = *from++ * factor;
    }
  }
  return result;
}

Tensor mapped_bias(const Value& bias, int64_t channels, const Affine& affine) {
  CountedVector<double> values = bias ? to_doubles(bias.constant()) : CountedVector<double>(channels);
  for (int64_t c = 0; c < channels; ++c) {
    if (affine.scale) values[c] *= channel_value(affine.scale, c);
    if (affine.shift) values[c] += channel_value(affine.shift, c);
  }
  return tensor_of({channels}, values).cast(DType::float32);
}

Value add_affine(Value x, const Affine& affine) {
  if (affine.scale) x = add_op("Mul", {x, x.graph().constant(affine.scale.cast(DType::float32))});
  if (affine.shift) x = add_op("Add", {x, x.graph().constant(affine.shift.cast(DType::float32))});
  return x;
}

class ScaleFolder {
 public:
  explicit ScaleFolder(const Graph& graph) : uses_(graph), absorbed_(graph.nodes().size()) {}

  bool operator()(const Node& node, Rewriter& rewriter) {
    return absorbed_[index_of(node)] || fold_into_weights(node, rewriter) || shorten_run(node, rewriter);
  }

 private:
  bool fold_into_weights(const Node& node, Rewriter& rewriter) {
    const std::optional<WeightLayout> layout = weight_layout(node);
    if (!layout) return false;
    const AffineRun run = follow_run(uses_.sole_reader(node.output()), uses_,
                                     [&](const Tensor& tensor) { return is_per_channel(tensor, *layout); });
    if (run.nodes.empty()) return false;

    Graph& target = rewriter.target();
    const Value x = rewriter[node.input(0)];
    const Value weights = run.affine.scale
                              ? target.constant(scaled_weights(node.input(1).constant(), *layout, run.affine.scale))
                              : rewriter[node.input(1)];
    if (node.op() == "MatMul")
      return finish(run, add_affine(add_op("MatMul", {x, weights}), {{}, run.affine.shift}), rewriter);
    const Value bias = node.input(2) || run.affine.shift
                           ? target.constant(mapped_bias(node.input(2), layout->channels, run.affine))
                           : Value();
    return finish(run, add_op(node.op(), {x, weights, bias}, node.attributes()), rewriter);
  }

  bool shorten_run(const Node& node, Rewriter& rewriter) {
    const AffineRun run = follow_run(node, uses_, [](const Tensor&) { return true; });
    if (std::ssize(run.nodes) <= int{bool(run.affine.scale)} + int{bool(run.affine.shift)}) return false;
    const Value x = node.input(node.input(1).constant() ? 0 : 1);
    return finish(run, add_affine(rewriter[x], run.affine), rewriter);
  }

  bool finish(const AffineRun& run, const Value& result, Rewriter& rewriter) {
    for (const Node& node : run.nodes) absorbed_[index_of(node)] = true;
    rewriter.replace(run.nodes.back().output(), result);
    return true;
  }

  Uses uses_;
  std::vector<bool> absorbed_;
};

}  // namespace

Graph fold_scales(const Graph& graph) { return rewrite_nodes(graph, ScaleFolder(graph)); }

}  // namespace ingot
