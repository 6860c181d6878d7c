#include "plan/siblings.h"

#include <algorithm>
#include <map>

#include "base/shape.h"
#include "graph/graph.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"
#include "ops/elementwise.h"
#include "passes/match.h"

namespace ingot {
namespace {

/// One tile's width. Wider convolutions are bound by their products instead.
constexpr int64_t kMostMergedColumns = 256;

/// The results have to be copied apart. That pays only for a large input, and not if it would cost an epilogue. At a
/// batch of one the siblings run side by side instead.
bool is_mergeable(const Node& node, const Uses& uses) {
  if (op_of(node) != Op::Conv || node.output().dtype() != DType::float32 || attr::groups(node) != 1) return false;
  const Shape& x = node.input(0).shape();
  if (x.size() != 4 || x[0] < 2 || x[2] * x[3] < 256 || !node.input(1).constant() || !node.input(2) ||
      !node.input(2).constant())
    return false;
  const std::span<const Node> readers = uses.readers(node.output());
  return element_count(node.input(1).shape(), 1, 4) >= 1024 && !attr::channels_last(node) &&
         std::none_of(readers.begin(), readers.end(),
                      [](const Node& reader) { return elementwise_function(op_of(reader)); });
}

/// Input `position` of every sibling, joined along the outputs, with zeros up to `columns`.
Tensor joined(const std::vector<Node>& siblings, size_t position, int64_t columns, ConstantCache& cache) {
  std::vector<Tensor> parts;
  for (const Node& sibling : siblings) {
    parts.push_back(sibling.input(position).constant());
    columns -= parts.back().shape()[0];
  }
  return cache.tensor("siblings", parts, [&] {
    std::vector<Tensor> padded = parts;
    Shape rest = parts[0].shape();
    rest[0] = columns;
    padded.emplace_back(DType::float32, rest);
    return evaluate(Op::Concat, padded)[0];
  });
}

int64_t total_columns(const std::vector<Node>& siblings) {
  int64_t columns = 0;
  for (const Node& sibling : siblings) columns += sibling.output().shape()[1];
  return round_up(columns, 8);
}

/// A dense layer, whose `result` has its bias if there is one.
struct Projection {
  Node product;
  Value result;
  Tensor bias;

  const Tensor& weights() const { return product.input(1).constant(); }
  int64_t width() const { return weights().shape()[1]; }
};

std::optional<Projection> projection_before(Value value, const Uses& uses) {
  while (uses.sole_reader(value) && (made_by(value, Op::Transpose) || made_by(value, Op::Reshape)))
    value = value.producer().input(0);
  const std::optional<WithConstant> sum = made_by(value, Op::Add) ? split_constant(value.producer()) : std::nullopt;
  const Node product = made_by(sum ? sum->x : value, Op::MatMul);
  if (!product || !uses.sole_reader(value) || !uses.sole_reader(product.output())) return std::nullopt;
  const Projection found{product, value, sum ? sum->constant.constant() : Tensor()};
  if (!found.weights() || found.weights().shape().size() != 2 || value.dtype() != DType::float32) return std::nullopt;
  if (sum &&
      (found.bias.size() != found.width() || found.bias.shape().empty() || found.bias.shape().back() != found.width()))
    return std::nullopt;
  return found;
}

Value merged_product(const Value& x, const std::vector<Projection>& family, ConstantCache& cache) {
  std::vector<Tensor> weights;
  std::vector<Tensor> sources;
  for (const Projection& member : family) {
    weights.push_back(member.weights());
    sources.insert(sources.end(), {member.weights(), member.bias});
  }
  const Tensor bias = cache.tensor("projections' bias", sources, [&] {
    std::vector<Tensor> parts;
    for (const Projection& member : family)
      parts.push_back(member.bias ? member.bias.reshaped({member.width()}) : Tensor(DType::float32, {member.width()}));
    return evaluate(Op::Concat, parts)[0];
  });
  return matmul(x, cache.tensor("projections", weights,
                                [&] {
                                  return evaluate(Op::Concat, weights, {{attr::axis, 1}})[0];
                                })) +
         bias;
}

}  // namespace

Graph merge_attention_projections(const Graph& graph, const std::function<bool(const Node&)>& stays_apart,
                                  ConstantCache& cache) {
  const Uses uses(graph);
  std::map<int, std::vector<Projection>> family_of;
  for (const Node& node : graph.nodes()) {
    std::map<int, std::vector<Projection>> by_input;
    for (int port = 0; port < 3 && op_of(node) == Op::Attention; ++port) {
      const std::optional<Projection> found = projection_before(node.input(port), uses);
      if (found && !stays_apart(found->product) && !stays_apart(found->result.producer()))
        by_input[index_of(found->product.input(0))].push_back(*found);
    }
    for (const auto& [input, family] : by_input) {
      for (size_t i = 0; family.size() > 1 && i < family.size(); ++i)
        family_of[index_of(family[i].result.producer())] = family;
    }
  }
  if (family_of.empty()) return graph;

  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    if (!family_of.contains(index_of(node))) return false;
    if (rewriter.has(node.output())) return true;
    const std::vector<Projection>& family = family_of.at(index_of(node));
    const Value merged = merged_product(rewriter[family[0].product.input(0)], family, cache);
    int64_t start = 0;
    for (const Projection& member : family) {
      rewriter.replace(member.result, slice(merged, -1, start, start + member.width()));
      start += member.width();
    }
    return true;
  });
}

Graph merge_sibling_convolutions(const Graph& graph, const std::function<bool(const Node&)>& stays_apart,
                                 ConstantCache& cache) {
  const Uses uses(graph);
  std::map<std::string, std::vector<Node>> families;
  for (const Node& node : graph.nodes()) {
    if (!is_mergeable(node, uses) || stays_apart(node)) continue;
    const Shape& weights = node.input(1).shape();
    std::vector<Node>& family =
        families[to_string(Shape{index_of(node.input(0)), weights[2], weights[3]}) + to_string(node.attributes())];
    if (total_columns(family) + weights[0] <= kMostMergedColumns) family.push_back(node);
  }
  std::map<int, const std::vector<Node>*> family_of;
  for (const auto& [key, family] : families) {
    for (size_t i = 0; family.size() > 1 && i < family.size(); ++i) family_of[index_of(family[i])] = &family;
  }
  if (family_of.empty()) return graph;

  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    if (!family_of.contains(index_of(node))) return false;
    if (rewriter.has(node.output())) return true;
    const std::vector<Node>& siblings = *family_of.at(index_of(node));
    const auto constant = [&](size_t position) {
      return rewriter.target().constant(joined(siblings, position, total_columns(siblings), cache));
    };
    const Value merged = add_op(Op::Conv, {rewriter[node.input(0)], constant(1), constant(2)}, node.attributes());
    int64_t start = 0;
    for (const Node& sibling : siblings) {
      const int64_t end = start + sibling.output().shape()[1];
      rewriter.target().begin_layer(sibling.name());
      rewriter.replace(sibling.output(), slice(merged, 1, start, end));
      start = end;
    }
    return true;
  });
}

}  // namespace ingot
