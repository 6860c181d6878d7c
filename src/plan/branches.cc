// Networks such as RepVGG and MobileOne are trained with sums of convolutions of one input, and often exported so.
// Such a sum is one convolution, by the sum of the filters. A term that is the input itself stays in the epilogue,
// since filters that held it would lose their own low bits.
#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"
#include "ops/window.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

struct Branch {
  Node convolution;
  Window window;

  const Tensor& filters() const { return convolution.input(1).constant(); }
};

/// The tap of `host` that the first of `guest` falls on, if all of its taps fall on some.
std::optional<Shape> place_within(const Branch& host, const Branch& guest) {
  const Window& outer = host.window;
  const Window& inner = guest.window;
  if (host.convolution.input(0) != guest.convolution.input(0) || outer.groups != inner.groups ||
      outer.strides != inner.strides)
    return std::nullopt;
  Shape first;
  for (size_t axis = 0; axis < outer.kernel.size(); ++axis) {
    const int64_t step = outer.dilations[axis];
    const int64_t distance = outer.pad_begin[axis] - inner.pad_begin[axis];
    first.push_back(distance / step);
    if (distance < 0 || distance % step != 0 || first.back() + inner.kernel[axis] > outer.kernel[axis] ||
        (inner.kernel[axis] > 1 && inner.dilations[axis] != step))
      return std::nullopt;
  }
  return first;
}

/// The first of `family` has a window that holds the others'. The result has no elements if the sum is not finite.
Tensor summed_filters(const std::vector<Branch>& family) {
  const Shape& shape = family[0].filters().shape();
  Tensor sum = family[0].filters();
  for (const Branch& branch : std::span(family).subspan(1)) {
    const Shape first = place_within(family[0], branch).value();
    Ints pads(2 * shape.size());
    for (size_t axis = 2; axis < shape.size(); ++axis) {
      pads[axis] = first[axis - 2];
      pads[shape.size() + axis] = shape[axis] - branch.filters().shape()[axis] - first[axis - 2];
    }
    sum = evaluate(Op::Add, {sum, evaluate(Op::Pad, {branch.filters(), ints_tensor(pads)})[0]})[0];
  }
  const bool is_finite = std::ranges::all_of(sum.values<float>(), [](float weight) { return std::isfinite(weight); });
  return is_finite ? sum : Tensor(DType::float32, {0});
}

class BranchMerger {
 public:
  BranchMerger(const Graph& graph, std::span<const std::string> pinned_layers, ConstantCache& cache)
      : uses_(graph), pinned_layers_(pinned_layers), cache_(cache) {}

  /// For the last Add of a sum: its convolutions that can be merged, in families.
  std::vector<std::vector<Branch>> families_of(const Node& sum) const {
    if (!is_sum(sum)) return {};
    if (const Node reader = uses_.sole_reader(sum.output()); reader && is_sum(reader)) return {};
    std::vector<Branch> branches;
    collect(sum, kMostDepth, branches);
    std::stable_sort(branches.begin(), branches.end(), [](const Branch& a, const Branch& b) {
      return element_count(a.window.kernel) > element_count(b.window.kernel);
    });
    std::vector<std::vector<Branch>> families;
    for (const Branch& branch : branches) {
      const auto home = std::ranges::find_if(
          families, [&](const std::vector<Branch>& family) { return place_within(family[0], branch).has_value(); });
      (home == families.end() ? families.emplace_back() : *home).push_back(branch);
    }
    std::erase_if(families, [](const std::vector<Branch>& family) { return family.size() < 2; });
    return families;
  }

  bool operator()(const Node& sum, Rewriter& rewriter) const {
    Terms terms;
    for (const std::vector<Branch>& family : families_of(sum)) {
      const Value merged = convolution_of(family, rewriter);
      if (!merged) continue;
      for (const Branch& branch : family) terms[index_of(branch.convolution.output())] = {};
      terms[index_of(family[0].convolution.output())] = merged;
    }
    if (terms.empty()) return false;
    begin_layer_of(rewriter.target(), sum);
    rewriter.replace(sum.output(), rebuilt(sum, kMostDepth, terms, rewriter));
    return true;
  }

 private:
  static constexpr int kMostDepth = 32;
  /// What takes the place of each merged term: the family's convolution, or no value.
  using Terms = std::map<int, Value>;

  bool is_pinned(const Node& node) const { return std::ranges::count(pinned_layers_, node.name()) > 0; }

  bool is_sum(const Node& node) const {
    return op_of(node) == Op::Add && node.output().dtype() == DType::float32 &&
           node.input(0).shape() == node.input(1).shape() && !is_pinned(node);
  }

  Node inner_sum(const Value& term, int depth) const {
    const Node sum = depth > 0 && uses_.sole_reader(term) ? made_by(term, Op::Add) : Node();
    return sum && is_sum(sum) ? sum : Node();
  }

  void collect(const Node& sum, int depth, std::vector<Branch>& branches) const {
    for (const Value& term : sum.inputs()) {
      if (const Node inner = inner_sum(term, depth)) collect(inner, depth - 1, branches);
      const Node node = made_by(term, Op::Conv);
      if (node && uses_.sole_reader(term) && !is_pinned(node) && node.input(1).constant() &&
          (!node.input(2) || node.input(2).constant()))
        branches.push_back({node, conv_window(node.attributes(), node.input(0).shape(), node.input(1).shape())});
    }
  }

  /// No value if the filters' sum is not finite.
  Value convolution_of(const std::vector<Branch>& family, Rewriter& rewriter) const {
    std::string recipe = "summed branches";
    std::vector<Tensor> filters;
    std::vector<Tensor> biases;
    for (const Branch& branch : family) {
      recipe += to_string(place_within(family[0], branch).value());
      filters.push_back(branch.filters());
      if (const Value bias = branch.convolution.input(2)) biases.push_back(bias.constant());
    }
    const Tensor sum = cache_.tensor(recipe, filters, [&] { return summed_filters(family); });
    if (sum.size() == 0) return {};
    const Tensor bias = summed_bias(biases, cache_);
    const Node& host = family[0].convolution;
    Graph& target = rewriter.target();
    begin_layer_of(target, host);
    return add_op(Op::Conv, {rewriter[host.input(0)], target.constant(sum), bias ? target.constant(bias) : Value()},
                  host.attributes());
  }

  /// The other terms keep their order. The partial sums get no names, since they are not the graph's.
  Value rebuilt(const Node& sum, int depth, const Terms& terms, Rewriter& rewriter) const {
    Value total;
    for (const Value& term : sum.inputs()) {
      const Node inner = inner_sum(term, depth);
      const auto merged = terms.find(index_of(term));
      const Value value = inner                   ? rebuilt(inner, depth - 1, terms, rewriter)
                          : merged != terms.end() ? merged->second
                                                  : rewriter[term];
      if (value) total = total ? total + value : value;
    }
    return total;
  }

  Uses uses_;
  std::span<const std::string> pinned_layers_;
  ConstantCache& cache_;
};

}  // namespace

Graph merge_parallel_convolutions(const Graph& graph, std::span<const std::string> pinned_layers,
                                  ConstantCache& cache) {
  if (!any_node(graph, [](const Node& node) { return op_of(node) == Op::Conv; })) return graph;
  const BranchMerger merger(graph, pinned_layers, cache);
  const bool has_some = any_node(graph, [&](const Node& node) { return !merger.families_of(node).empty(); });
  return has_some ? rewrite_nodes(graph, merger) : graph;
}

}  // namespace ingot
