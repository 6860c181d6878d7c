// A pointwise convolution mixes channels and a Resize mixes pixels, so either may come first. The heads of segmenters
// enlarge their pictures first, which is the costly order.
#include <algorithm>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"
#include "ops/window.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// Below this, the layers that are added cost a GPU more than is saved.
constexpr int64_t kLeastSavedProducts = int64_t{1} << 29;

bool is_pointwise_convolution(const Node& node) {
  if (op_of(node) != Op::Conv || !node.input(1).constant() || node.output().dtype() != DType::float32) return false;
  const Window window = conv_window(node.attributes(), node.input(0).shape(), node.input(1).shape());
  return window.groups == 1 && element_count(window.kernel) == 1 && element_count(window.strides) == 1 &&
         window.output == window.input;
}

/// The multiplications that are saved if `part` is mixed into `outputs` channels before it is enlarged.
int64_t saved_products(const Value& part, int64_t outputs, const Uses& uses) {
  const Node resize = made_by(part, Op::Resize);
  if (!resize || !uses.sole_reader(part) || attr::mode(resize) == "cubic" ||
      attr::coordinates(resize) == "tf_crop_and_resize")
    return 0;
  const Shape& small = resize.input(0).shape();
  const Shape& large = part.shape();
  if (small[0] != large[0] || small[1] != large[1] || outputs > small[1]) return 0;
  // A scale near 1 would move the channels without changing their number.
  const Tensor scales = resize.input(1) ? resize.input(1).constant() : Tensor();
  if (scales && scales.size() > 0 && to_doubles(scales)[1] != 1) return 0;
  return element_count(large) >= 2 * element_count(small) ? (element_count(large) - element_count(small)) * outputs : 0;
}

std::vector<Value> parts_of(const Value& x, const Uses& uses) {
  const Node joining = made_by(x, Op::Concat);
  const bool is_joined = joining && uses.sole_reader(x) && normalize_axis(attr::axis(joining), rank_of(x.shape())) == 1;
  return is_joined ? joining.inputs() : std::vector{x};
}

Value enlarged(const Value& x, const Node& resize, Rewriter& rewriter) {
  std::vector<Value> inputs = rewriter[resize.inputs()];
  inputs[0] = x;
  if (resize.input(2) && element_count(resize.input(2).shape()) > 0) {
    Shape sizes = resize.output().shape();
    sizes[1] = x.shape()[1];
    inputs[2] = ints_like(x, sizes);
  }
  return add_op(Op::Resize, inputs, resize.attributes());
}

Value convolved_by_parts(const Node& node, const Uses& uses, Rewriter& rewriter, ConstantCache& cache) {
  const Tensor& weights = node.input(1).constant();
  std::vector<Value> terms;
  Ints other_channels;
  std::vector<Value> others;
  const auto convolved = [&](const Value& x, const Ints& channels, const Value& bias) {
    const Tensor picked = cache.tensor("channels" + to_string(channels), {weights}, [&] {
      return evaluate(Op::Gather, {weights, ints_tensor(channels)}, {{attr::axis, 1}})[0];
    });
    return add_op(Op::Conv, {x, x.graph().constant(picked), bias});
  };
  int64_t first = 0;
  Value bias = rewriter[node.input(2)];
  for (const Value& part : parts_of(node.input(0), uses)) {
    const Ints channels = axis_range(first, first + part.shape()[1]);
    first += part.shape()[1];
    if (saved_products(part, weights.shape()[0], uses) == 0) {
      others.push_back(rewriter[part]);
      other_channels.insert(other_channels.end(), channels.begin(), channels.end());
    } else {
      terms.push_back(enlarged(convolved(rewriter[part.producer().input(0)], channels, {}), part.producer(), rewriter));
    }
  }
  if (!others.empty())
    terms.push_back(
        convolved(others.size() == 1 ? others[0] : concat(others, 1), other_channels, std::exchange(bias, {})));
  Value sum = terms.back();
  for (size_t i = 0; i + 1 < terms.size(); ++i) sum = sum + terms[i];
  return bias ? sum + along_axis(bias, 1, rank_of(sum.shape())) : sum;
}

}  // namespace

Graph convolve_before_resizing(const Graph& graph, ConstantCache& cache) {
  if (!any_node(graph, [](const Node& node) { return op_of(node) == Op::Resize; })) return graph;
  const Uses uses(graph);
  const auto gains = [&](const Node& node) {
    if (!is_pointwise_convolution(node)) return false;
    int64_t saved = 0;
    for (const Value& part : parts_of(node.input(0), uses))
      saved += saved_products(part, node.output().shape()[1], uses);
    return saved >= kLeastSavedProducts;
  };
  if (!any_node(graph, gains)) return graph;
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    if (!gains(node)) return false;
    rewriter.replace(node.output(), convolved_by_parts(node, uses, rewriter, cache));
    return true;
  });
}

}  // namespace ingot
