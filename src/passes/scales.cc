#include "passes/scales.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "passes/match.h"
#include "passes/thresholds.h"

namespace ingot {
namespace {

/// A product can be exact, as one with an identity is, and then folding a shift into it brings in that shift's rounding
/// error. Past this size, in units of the result, that is over 1e-4.
constexpr double kLargestFoldedShift = 1024;
/// A BatchNorm whose means are within this many deviations of 0 loses under 4e-6 of a deviation as x * a + b.
constexpr double kLargestFoldedMean = 32;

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

/// A BatchNorm as (x - mean) * scale + bias, in float64 and shaped to broadcast.
struct Normalization {
  Tensor mean, scale, bias;
  bool has_small_means = true;

  Affine affine() const { return {scale, evaluate(Op::Sub, {bias, evaluate(Op::Mul, {mean, scale})[0]})[0]}; }
};

std::optional<Normalization> as_normalization(const Node& node) {
  if (op_of(node) != Op::BatchNorm) return std::nullopt;
  const Value x = node.input(0);
  if (!x.has_shape() || x.dtype() != DType::float32 || x.constant()) return std::nullopt;
  for (size_t i = 1; i <= 4; ++i) {
    if (!node.input(i).constant()) return std::nullopt;
  }
  CountedVector<double> scale = to_doubles(node.input(1).constant());
  const CountedVector<double> mean = to_doubles(node.input(3).constant());
  const CountedVector<double> variance = to_doubles(node.input(4).constant());
  bool has_small_means = true;
  for (size_t c = 0; c < scale.size(); ++c) {
    const double deviation = std::sqrt(variance[c] + attr::epsilon(node));
    scale[c] /= deviation;
    if (!std::isfinite(static_cast<float>(scale[c]))) return std::nullopt;
    has_small_means = has_small_means && std::abs(mean[c]) <= kLargestFoldedMean * deviation;
  }
  const Shape shape = channel_shape(std::ssize(scale), rank_of(x.shape()));
  return Normalization{tensor_of(shape, mean), tensor_of(shape, scale),
                       tensor_of(shape, to_doubles(node.input(2).constant())), has_small_means};
}

std::optional<Affine> as_affine(const Node& node) {
  if (const auto normalization = as_normalization(node)) return normalization->affine();
  const Op op = op_of(node);
  if (op != Op::Add && op != Op::Sub && op != Op::Mul && op != Op::Div) return std::nullopt;
  const auto operands = node.output().dtype() == DType::float32 ? split_constant(node) : std::nullopt;
  if (!operands || (op == Op::Div && operands->constant_first)) return std::nullopt;
  const Tensor constant = operands->constant.constant().cast(DType::float64);
  if (op == Op::Add) return Affine{{}, constant};
  if (op == Op::Mul) return Affine{constant, {}};
  if (op == Op::Div) return Affine{evaluate(Op::Reciprocal, {constant})[0], {}};
  if (operands->constant_first) return Affine{Tensor::scalar(-1.0), constant};
  return Affine{{}, evaluate(Op::Neg, {constant})[0]};
}

double largest_magnitude(const Tensor& tensor) {
  double largest = 0;
  for (const double x : tensor ? tensor.values<double>() : std::span<const double>()) {
    largest = std::isnan(x) ? INFINITY : std::max(largest, std::abs(x));
  }
  return largest;
}

/// Whether float32 holds every element without overflow or underflow.
bool fits_float32(const Tensor& tensor) {
  return !tensor || std::ranges::all_of(tensor.values<double>(),
                                        [](double x) { return x == 0 || std::isnormal(static_cast<float>(x)); });
}

/// `second` after `first`, unless that needs a larger constant than either has, or a scale out of range.
std::optional<Affine> compose(const Affine& first, const Affine& second) {
  bool grows = false;
  const auto combine = [&](Op op, const Tensor& a, const Tensor& b) {
    if (!a || !b) return a ? a : b;
    grows = grows || element_count(broadcast(a.shape(), b.shape())) > std::max(a.size(), b.size());
    if (grows) return Tensor();
    return evaluate(op, {a, b})[0];
  };
  const Tensor carried = first.shift ? combine(Op::Mul, first.shift, second.scale) : Tensor();
  Affine both{combine(Op::Mul, first.scale, second.scale), combine(Op::Add, carried, second.shift)};
  if (grows || !fits_float32(both.scale)) return std::nullopt;
  return both;
}

/// The longest run from `node` on whose constants all pass `accepts`, and that cancels no large shift. `start` is what
/// comes before it.
template <class Accepts>
AffineRun follow_run(const Affine& start, Node node, const Uses& uses, const Accepts& accepts) {
  AffineRun run{start};
  // Up to the first shift, the fold rounds where the graph does.
  AffineRun cautious = run;
  for (; node; node = uses.sole_reader(node.output())) {
    const std::optional<Affine> step = as_affine(node);
    if (!step || (step->scale && !accepts(step->scale)) || (step->shift && !accepts(step->shift))) break;
    const std::optional<Affine> longer = compose(run.affine, *step);
    if (!longer) break;
    const bool moves_shift = run.affine.shift || op_of(node) == Op::BatchNorm;
    const double shift = std::max(largest_magnitude(step->shift), largest_magnitude(longer->shift));
    if (moves_shift && shift > kLargestFoldedShift) return cautious;
    run.affine = *longer;
    run.nodes.push_back(node);
    if (!moves_shift) cautious = run;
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
  const Op op = op_of(node);
  if (op != Op::Conv && op != Op::ConvTranspose && op != Op::MatMul) return std::nullopt;
  const Tensor& weights = node.input(1).constant();
  if (!weights || weights.dtype() != DType::float32 || weights.size() == 0) return std::nullopt;
  if (!node.output().has_shape() || (node.input(2) && !node.input(2).constant())) return std::nullopt;
  const Shape& shape = weights.shape();
  const int rank = rank_of(shape);
  if (op == Op::MatMul) return rank == 2 ? std::optional(WeightLayout{shape[1], 1, shape[0]}) : std::nullopt;
  if (op == Op::ConvTranspose) {
    const int64_t groups = attr::groups(node);
    return WeightLayout{shape[1] * groups, groups, shape[0] / groups, element_count(shape, 2, rank), rank - 2};
  }
  if (attr::channels_last(node)) return std::nullopt;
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

Tensor as_bias(const Tensor& shift, int64_t channels) {
  CountedVector<double> values(channels);
  for (int64_t c = 0; c < channels; ++c) values[c] = channel_value(shift, c);
  return tensor_of({channels}, values).cast(DType::float32);
}

bool has_infinities(const Tensor& weights) {
  return std::ranges::any_of(weights.values<float>(), [](float x) { return std::isinf(x); });
}

/// `x` if there is no constant.
Value with_constant(Op op, const Value& x, const Tensor& constant) {
  if (!constant) return x;
  return add_op(op, {x, x.graph().constant(constant.cast(DType::float32))});
}

Value add_affine(const Value& x, const Affine& affine) {
  return with_constant(Op::Add, with_constant(Op::Mul, x, affine.scale), affine.shift);
}

class ScaleFolder {
 public:
  explicit ScaleFolder(const Graph& graph)
      : uses_(graph), feeds_threshold_(feeds_threshold(graph)), absorbed_(graph.nodes().size()) {}

  bool operator()(const Node& node, Rewriter& rewriter) {
    return absorbed_[index_of(node)] || fold_into_weights(node, rewriter) || expand_batch_norm(node, rewriter);
  }

 private:
  bool fold_into_weights(const Node& node, Rewriter& rewriter) {
    const std::optional<WeightLayout> layout = weight_layout(node);
    if (!layout || feeds_threshold_[index_of(node.output())]) return false;
    Affine start;
    if (const Value bias = node.input(2)) {
      const Shape shape = channel_shape(layout->channels, layout->result_axes_after + 2);
      start.shift = bias.constant().cast(DType::float64).reshaped(shape);
    }
    const AffineRun run = follow_run(start, uses_.sole_reader(node.output()), uses_,
                                     [&](const Tensor& tensor) { return is_per_channel(tensor, *layout); });
    if (run.nodes.empty()) return false;

    Graph& target = rewriter.target();
    const Value x = rewriter[node.input(0)];
    const Value weights = run.affine.scale
                              ? target.constant(scaled_weights(node.input(1).constant(), *layout, run.affine.scale))
                              : rewriter[node.input(1)];
    if (run.affine.scale && has_infinities(weights.constant())) return false;
    if (op_of(node) == Op::MatMul)
      return finish(run, add_affine(add_op(Op::MatMul, {x, weights}), {{}, run.affine.shift}), rewriter);
    const Value bias = run.affine.shift ? target.constant(as_bias(run.affine.shift, layout->channels)) : Value();
    return finish(run, add_op(op_of(node), {x, weights, bias}, node.attributes()), rewriter);
  }

  bool expand_batch_norm(const Node& node, Rewriter& rewriter) {
    const std::optional<Normalization> normalization = as_normalization(node);
    if (!normalization) return false;
    Value x = rewriter[node.input(0)];
    if (!normalization->has_small_means || feeds_threshold_[index_of(node.output())]) {
      x = with_constant(Op::Sub, x, normalization->mean);
      return finish({.nodes = {node}}, add_affine(x, {normalization->scale, normalization->bias}), rewriter);
    }
    AffineRun run = follow_run(normalization->affine(), uses_.sole_reader(node.output()), uses_,
                               [](const Tensor&) { return true; });
    run.nodes.insert(run.nodes.begin(), node);
    return finish(run, add_affine(x, run.affine), rewriter);
  }

  bool finish(const AffineRun& run, const Value& result, Rewriter& rewriter) {
    for (const Node& node : run.nodes) absorbed_[index_of(node)] = true;
    rewriter.replace(run.nodes.back().output(), result);
    return true;
  }

  Uses uses_;
  std::vector<bool> feeds_threshold_;
  std::vector<bool> absorbed_;
};

}  // namespace

Graph fold_scales(const Graph& graph) { return rewrite_nodes(graph, ScaleFolder(graph)); }

}  // namespace ingot
