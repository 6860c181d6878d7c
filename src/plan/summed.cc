#include <algorithm>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"
#include "passes/match.h"
#include "plan/siblings.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// The convolution that gives `term` to one reader alone, if it has constant filters of one tap.
Node pointwise_before(const Value& term, const Uses& uses) {
  const Node node = made_by(term, Op::Conv);
  if (!node || !uses.sole_reader(term) || term.dtype() != DType::float32 || term.shape().size() != 4) return {};
  const bool suits = node.input(1).constant() && element_count(node.input(1).shape(), 2, 4) == 1 &&
                     (!node.input(2) || node.input(2).constant()) && attr::groups(node) == 1 &&
                     !attr::channels_last(node) && element_count(node.input(0).shape()) > 0 &&
                     std::ranges::all_of(attr::pads(node), [](int64_t pad) { return pad == 0; });
  return suits ? node : Node();
}

/// The pixels that the convolution reads.
Value pixels_of(const Node& convolution, const Value& x) {
  const Ints& strides = attr::strides(convolution);
  if (element_count(strides) == 1) return x;
  const Shape& shape = x.shape();
  return add_op(Op::Slice, {x, ints_like(x, {0, 0}), ints_like(x, {shape[2], shape[3]}), ints_like(x, {2, 3}),
                            ints_like(x, {strides.front(), strides.back()})});
}

}  // namespace

Tensor summed_bias(const std::vector<Tensor>& biases, ConstantCache& cache) {
  if (biases.size() < 2) return biases.empty() ? Tensor() : biases[0];
  return cache.tensor("summed bias", biases, [&] {
    Tensor sum = biases[0];
    for (const Tensor& bias : std::span(biases).subspan(1)) sum = evaluate(Op::Add, {sum, bias})[0];
    return sum;
  });
}

Graph merge_summed_convolutions(const Graph& graph, const std::function<bool(const Node&)>& stays_apart,
                                ConstantCache& cache) {
  const Uses uses(graph);
  const auto merges = [&](const Node& sum) {
    if (op_of(sum) != Op::Add || sum.input(0).shape() != sum.input(1).shape()) return false;
    const Node first = pointwise_before(sum.input(0), uses);
    const Node second = pointwise_before(sum.input(1), uses);
    // It then moves less even if both inputs have to be copied. Two of one input are left to add their filters.
    return first && second && first.input(0) != second.input(0) && !stays_apart(sum) && !stays_apart(first) &&
           !stays_apart(second) && first.input(1).shape()[1] + second.input(1).shape()[1] <= sum.output().shape()[1];
  };
  if (!any_node(graph, merges)) return graph;

  return rewrite_nodes(graph, [&](const Node& sum, Rewriter& rewriter) {
    if (!merges(sum)) return false;
    std::vector<Value> pictures;
    std::vector<Tensor> filters;
    std::vector<Tensor> biases;
    for (const Value& term : sum.inputs()) {
      const Node convolution = term.producer();
      pictures.push_back(pixels_of(convolution, rewriter[convolution.input(0)]));
      filters.push_back(convolution.input(1).constant());
      if (convolution.input(2)) biases.push_back(convolution.input(2).constant());
    }
    const Tensor joined = cache.tensor("summed filters", filters, [&] {
      return evaluate(Op::Concat, filters, {{attr::axis, 1}})[0];
    });
    begin_layer_of(rewriter.target(), sum.input(0).producer());
    rewriter.replace(sum.output(), conv(concat(pictures, 1), joined, summed_bias(biases, cache)));
    return true;
  });
}

}  // namespace ingot
