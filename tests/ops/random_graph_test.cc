// Seeded random networks: the optimised engine must equal the reference operators. INGOT_TEST_DEVICE chooses the
// device, and INGOT_TEST_GRAPHS how many networks are tried.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <random>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "support/support.h"

namespace ingot::test {
namespace {

/// Grows a network one random layer at a time. Activations stay near 1 in size, and only the input, which is exact,
/// meets a threshold, so that rounding errors stay small.
class RandomNetwork {
 public:
  explicit RandomNetwork(unsigned seed) : random_(seed) {
    Shape shape = {number(1, 3), channel_count(), number(1, 14), number(1, 14)};
    shape.resize(pick<size_t>({2, 3, 4, 4, 4, 4}));
    values_.push_back(graph_.input("x", shape));
    for (int64_t layers = number(2, 14); layers > 0; --layers) {
      const Value x = chance(0.8) ? values_.back() : pick(values_);
      const Value y = (this->*pick(kLayers))(x);
      if (y && element_count(y.shape()) <= kMostElements && y.shape().size() <= 5) values_.push_back(y);
    }
    graph_.output("y", values_.back());
    if (chance(0.3)) graph_.output("inner", pick(values_));
  }

  const Graph& graph() const { return graph_; }

  /// The same network, with some sizes of its input free.
  Graph with_free_sizes() {
    Shape shape = values_[0].shape();
    for (int64_t& size : shape) size = chance(0.6) ? kFree : size;
    Rewriter rewriter(graph_, Graph());
    rewriter.replace(values_[0], rewriter.target().input("x", shape));
    for (const Node& node : graph_.nodes()) rewriter.copy(node);
    return rewriter.finish();
  }

 private:
  static constexpr int64_t kMostElements = 30'000;

  // Not the standard distributions, which differ between libraries.
  int64_t number(int64_t least, int64_t most) { return least + static_cast<int64_t>(random_() % (most - least + 1)); }
  bool chance(double probability) { return static_cast<double>(number(0, 99)) < 100 * probability; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[number(0, std::ssize(choices) - 1)];
  }
  int64_t channel_count() { return pick<int64_t>({1, 2, 3, 4, 7, 8, 16, 17, 24, 32, 48}); }
  int64_t axis_of(const Value& x) { return number(0, rank_of(x.shape()) - 1); }
  Ints numbers(size_t count, int64_t least, int64_t most) {
    Ints values(count);
    for (int64_t& value : values) value = number(least, most);
    return values;
  }
  Value weights(const Shape& shape, double scale = 1) {
    return graph_.constant(random_tensor(shape, random_(), DType::float32, scale));
  }
  Value weights_for(const Shape& shape, int64_t fan_in) {
    return weights(shape, std::sqrt(3 / static_cast<double>(fan_in)));
  }

  /// A constant that broadcasts over `x`, or an earlier tensor that broadcasts with it.
  Value partner(const Value& x) {
    std::vector<Value> fitting;
    std::copy_if(values_.begin(), values_.end(), std::back_inserter(fitting), [&](const Value& other) {
      return other != x &&
             std::ranges::equal(other.shape(), x.shape(), [](auto a, auto b) { return a == b || a == 1; });
    });
    if (!fitting.empty() && chance(0.6)) return pick(fitting);
    Shape shape = x.shape();
    const int64_t kept = chance(0.6) ? 1 : axis_of(x);
    for (int64_t axis = 0; axis < rank_of(shape); ++axis) shape[axis] = axis == kept || chance(0.1) ? shape[axis] : 1;
    return weights(chance(0.15) ? Shape() : shape);
  }

  Value activation(const Value& x) {
    if (chance(0.15)) return clip(x, -0.25, 0.75);
    if (chance(0.15)) return x * add_op(pick<Op>({Op::Sigmoid, Op::HardSigmoid}), {x});
    return add_op(pick<Op>({Op::Relu, Op::Relu, Op::Relu, Op::LeakyRelu, Op::Elu, Op::Sigmoid, Op::Tanh, Op::Gelu,
                            Op::GeluTanh, Op::Softplus, Op::Abs, Op::Neg, Op::Erf, Op::Sin, Op::Identity}),
                  {x});
  }

  Value arithmetic(const Value& x) {
    const Value other = partner(x);
    if (chance(0.1)) return x / (add_op(Op::Abs, {other}) + 1);
    if (chance(0.1) && x.shape() == values_[0].shape()) {
      return add_op(Op::Where, {add_op(Op::Less, {values_[0], scalar_like(x, 0.25)}), x, other});
    }
    const auto op = pick<Op>({Op::Add, Op::Add, Op::Add, Op::Mul, Op::Mul, Op::Sub, Op::Max, Op::Min});
    return chance(0.7) ? add_op(op, {x, other}) : add_op(op, {other, x});
  }

  Value convolution(const Value& x) {
    const Shape& in = x.shape();
    if (in.size() < 3) return {};
    const size_t axes = in.size() - 2;
    const int64_t groups = pick<int64_t>({1, 1, 1, in[1], std::gcd(in[1], 4)});
    const int64_t filters = groups == 1 ? channel_count() : number(1, 2);
    Shape shape = chance(0.7) ? Shape(axes, pick<int64_t>({1, 3})) : numbers(axes, 1, 5);
    ConvOptions options{{1}, {shape[0] / 2}, {1}, groups};
    if (chance(0.4) || shape != Shape(axes, shape[0]) || shape[0] % 2 == 0) {
      options = {numbers(axes, 1, 2), numbers(2 * axes, 0, 2), numbers(axes, 1, 2), groups};
      for (size_t i = 0; i < axes; ++i) {
        options.pads[i] = std::max(options.pads[i], (shape[i] - 1) * options.dilations[i] + 1 - in[2 + i]);
      }
    }
    const int64_t fan_in = element_count(shape) * in[1] / groups;
    const Value bias = chance(0.7) ? weights({groups * filters}) : Value();
    if (chance(0.15)) {
      shape.insert(shape.begin(), {in[1], filters});
      options.pads = numbers(2 * axes, -1, 0);
      return conv_transpose(x, weights_for(shape, fan_in), bias, options);
    }
    shape.insert(shape.begin(), {groups * filters, in[1] / groups});
    return conv(x, weights_for(shape, fan_in), bias, options);
  }

  Value pooling(const Value& x) {
    if (x.shape().size() < 3) return {};
    if (chance(0.2)) return global_average_pool(x);
    const size_t axes = x.shape().size() - 2;
    Ints kernel = numbers(axes, 2, 3);
    PoolOptions options{numbers(axes, 1, 2), chance(0.5) ? Ints(2 * axes) : numbers(2 * axes, 0, 1), chance(0.3),
                        chance(0.5)};
    for (size_t i = 0; i < axes; ++i) {
      options.pads[i] = std::max(options.pads[i], kernel[i] - x.shape()[2 + i]);
    }
    return chance(0.5) ? max_pool(x, kernel, options) : average_pool(x, kernel, options);
  }

  Value product(const Value& x) {
    const int64_t depth = x.shape().back();
    const int64_t width = channel_count();
    if (chance(0.7) || x.shape().size() < 2) return linear(x, weights_for({width, depth}, depth), weights({width}));
    Ints order(x.shape().size());
    std::iota(order.begin(), order.end(), 0);
    std::iter_swap(order.end() - 2, order.end() - 1);
    if (element_count(x.shape()) / depth * x.shape()[order.size() - 2] > kMostElements) return {};
    const Value keys = transpose(matmul(x, weights_for({depth, depth}, depth)), order);
    const Value scores = matmul(x, keys) * (1 / static_cast<double>(depth));
    return chance(0.3) ? scores : matmul(softmax(chance(0.5) ? scores : scores + partner(scores)), x);
  }

  Value normalization(const Value& x) {
    if (chance(0.3)) return add_op(Op::Softmax, {x}, {{"axis", axis_of(x)}, {"log", number(0, 1)}});
    if (chance(0.4) || x.shape().size() < 2) {
      return add_op(Op::LayerNorm, {x}, {{"axis", chance(0.6) ? -1 : axis_of(x)}, {"epsilon", 0.1}}) + partner(x);
    }
    const Shape channels = {x.shape()[1]};
    const Value scale = weights(channels);
    const Value bias = weights(channels);
    const Value mean = weights(channels);
    return batch_norm(x, scale, bias, mean, weights(channels, 0.5) + 1);
  }

  Value reduction(const Value& x) {
    const int64_t axis = axis_of(x);
    if (chance(0.15)) return top_k(x, number(1, x.shape()[axis]), axis).values;
    if (chance(0.1)) return add_op(Op::CumSum, {x, ints_like(x, {axis})}) / static_cast<double>(x.shape()[axis]);
    Ints axes = {axis};
    if (const int64_t other = axis_of(x); other != axis) axes.push_back(other);
    const bool keep_axes = axes.size() == x.shape().size() || chance(0.6);
    return reduce(x, pick<Reduction>({Reduction::mean, Reduction::mean, Reduction::max, Reduction::min}), axes,
                  keep_axes);
  }

  Value rearrangement(const Value& x) {
    Shape shape = x.shape();
    const int64_t axis = axis_of(x);
    if (chance(0.45)) {
      Ints order(shape.size());
      std::iota(order.begin(), order.end(), 0);
      for (int64_t& entry : order) std::swap(entry, order[axis_of(x)]);
      return transpose(x, order);
    }
    if (axis + 1 < rank_of(shape) && chance(0.5)) {
      shape[axis + 1] = -1;
      shape.erase(shape.begin() + axis);
    } else {
      const int64_t factor = std::gcd(shape[axis], pick<int64_t>({1, 2, 3, 4}));
      shape[axis] /= factor;
      shape.insert(shape.begin() + axis, factor);
    }
    return reshape(x, shape);
  }

  Value selection(const Value& x) {
    const int64_t axis = axis_of(x);
    const int64_t size = x.shape()[axis];
    const int64_t start = number(0, size - 1);
    if (chance(0.25)) return gather(x, ints_like(x, numbers(number(1, 5), -size, size - 1)), axis);
    if (chance(0.2)) return slice(x, axis, start, -size - 1, -number(1, 2));
    const int64_t stop = number(start + 1, size);
    return slice(x, axis, start, stop, pick<int64_t>({1, 1, 2}));
  }

  Value joining(const Value& x) {
    const int64_t axis = x.shape().size() > 1 && chance(0.6) ? 1 : axis_of(x);
    Shape pattern = x.shape();
    pattern[axis] = kFree;
    std::vector<Value> fitting = {activation(x)};
    std::copy_if(values_.begin(), values_.end(), std::back_inserter(fitting),
                 [&](const Value& other) { return fits(other.shape(), pattern); });
    std::vector<Value> parts = {x};
    for (int64_t more = number(1, 2); more > 0; --more)
      parts.insert(chance(0.5) ? parts.begin() : parts.end(), pick(fitting));
    return concat(parts, axis);
  }

  Value enlargement(const Value& x) {
    const size_t rank = x.shape().size();
    const size_t changed = std::min<size_t>(rank, 2);
    if (chance(0.5)) {
      const Ints sizes = numbers(changed, 1, 16);
      const auto mode = static_cast<Interpolation>(number(0, 2));
      return resize(x, sizes, mode, static_cast<Coordinates>(number(0, 2)));
    }
    Ints pads = numbers(2 * rank, 0, 2);
    for (size_t i = 0; i < rank - changed; ++i) pads[i] = pads[rank + i] = chance(0.1) ? 1 : 0;
    const Value fill = chance(0.7) ? Value() : scalar_like(x, 0.5);
    return add_op(Op::Pad, {x, ints_like(x, pads), fill},
                  {{"mode", pick<std::string>({"constant", "constant", "constant", "reflect", "edge", "wrap"})}});
  }

  using R = RandomNetwork;
  static inline const std::vector<Value (R::*)(const Value&)> kLayers = {
      &R::activation,    &R::activation,  &R::activation,    &R::arithmetic,  &R::arithmetic,
      &R::arithmetic,    &R::convolution, &R::convolution,   &R::convolution, &R::convolution,
      &R::pooling,       &R::product,     &R::normalization, &R::reduction,   &R::rearrangement,
      &R::rearrangement, &R::selection,   &R::joining,       &R::enlargement};

  std::mt19937 random_;
  Graph graph_;
  std::vector<Value> values_;
};

/// An output of next to nothing, as from x - mean(x) on a flat x, is all rounding error.
bool cancels_out(const Graph& graph, const TensorMap& inputs) {
  return std::ranges::any_of(reference_outputs(graph, inputs), [](const auto& output) {
    return std::ranges::all_of(to_doubles(output.second), [](double value) { return std::abs(value) < 0.01; });
  });
}

TEST(RandomGraphs, TheOptimizedEngineEqualsTheReference) {
  const char* device = std::getenv("INGOT_TEST_DEVICE");
  const char* count = std::getenv("INGOT_TEST_GRAPHS");
  unsigned seed = 0;
  unsigned compared = 0;
  for (; seed < (count ? std::stoul(count) : 500) && !HasFailure(); ++seed) {
    RandomNetwork network(seed);
    const Graph graph = seed % 2 == 0 ? network.graph() : network.with_free_sizes();
    const ContextOptions options{.device = device ? device : "cpu", .threads = 1 + static_cast<int>(seed % 3)};
    const TensorMap inputs = random_inputs(network.graph(), 1, seed);
    if (cancels_out(graph, inputs)) continue;
    ++compared;
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + graph.to_string());
    EXPECT_TRUE(matches_reference(graph, inputs, options, 1e-4));
  }
  EXPECT_GT(compared, 0.9 * seed);
}

}  // namespace
}  // namespace ingot::test
