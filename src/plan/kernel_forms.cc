#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"
#include "ops/slice.h"
#include "ops/window.h"
#include "ops/work.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

Value batch_norm_form(const Node& node, const std::vector<Value>& in) {
  const int rank = rank_of(in[0].shape());
  const auto per_channel = [&](const Value& vector) {
    return along_axis(vector.dtype() == in[0].dtype() ? vector : cast(vector, in[0].dtype()), rank > 1 ? 1 : 0, rank);
  };
  const Value factor = per_channel(in[1]) / sqrt(per_channel(in[4]) + attr::epsilon(node));
  return (in[0] - per_channel(in[3])) * factor + per_channel(in[2]);
}

/// Whether a product or a norm lies not far before the value. Its last bits then differ between devices anyway.
bool comes_from_sums(Value value) {
  using enum Op;
  constexpr int kMostSteps = 64;
  for (int step = 0; step < kMostSteps && value && value.producer(); ++step) {
    const Node node = value.producer();
    if (is_one_of(op_of(node), {Attention, Conv, ConvInteger, GroupNorm, LayerNorm, MatMul, MatMulInteger, RMSNorm}))
      return true;
    value = node.input(node.input(0) && node.input(0).constant() ? 1 : 0);
  }
  return false;
}

/// Quantize or Dequantize whose scale is a vector, or not a constant, as arithmetic.
Value quantization_form(const Node& node, const std::vector<Value>& in) {
  const int rank = rank_of(in[0].shape());
  const DType result = node.output().dtype();
  const bool quantizes = op_of(node) == Op::Quantize;
  if (is_pointwise(node) || in[1].shape().size() > 1 || in[1].dtype() != DType::float32) return {};
  if (quantizes ? !is_8bit(result) || in[0].dtype() != DType::float32 : !is_8bit(in[0].dtype())) return {};
  const auto lined_up = [&](const Value& vector) {
    const bool single = element_count(vector.shape()) == 1;
    return along_axis(vector.dtype() == DType::float32 ? vector : cast(vector, DType::float32),
                      single ? 0 : normalize_axis(attr::axis(node), rank), rank);
  };
  if (quantizes && in[1].constant() && in[2].constant() && in[2].shape().empty()) {
    // With one zero point it stays a Quantize, which kernels have quick forms of.
    // Other values may be few, as pixels are, and then many lie on ties that a reciprocal would move.
    if (!comes_from_sums(in[0])) return add_op(Op::Quantize, {in[0] / lined_up(in[1]), scalar_like(in[0], 1), in[2]});
    Tensor steps_per_unit = in[1].constant().clone();
    for (float& scale : steps_per_unit.values<float>()) scale = 1 / scale;
    const Value steps = in[0] * lined_up(in[0].graph().constant(steps_per_unit));
    return add_op(Op::Quantize, {steps, scalar_like(steps, 1), in[2]});
  }
  if (!quantizes && in.size() > 2 && in[2].constant() && in[2].shape().empty())
    return add_op(Op::Dequantize, {in[0], scalar_like(in[1], 1), in[2]}) * lined_up(in[1]);
  if (quantizes) return cast(add_op(Op::Round, {in[0] / lined_up(in[1])}) + lined_up(in[2]), result);
  const Value x = cast(in[0], DType::float32);
  return (in.size() > 2 ? x - lined_up(in[2]) : x) * lined_up(in[1]);
}

/// Where `part` starts along `axis` of `source`, if it is a Slice of that axis alone.
std::optional<int64_t> start_in(const Value& source, const Value& part, int axis) {
  const Node slice = made_by(part, Op::Slice);
  if (!slice || slice.input(0) != source) return std::nullopt;
  SliceRanges ranges = slice_ranges(slice);
  ranges.counts[axis] = source.shape()[axis];
  const bool is_run =
      ranges.counts == source.shape() && std::ranges::count(ranges.steps, 1) == std::ssize(ranges.steps);
  return is_run ? std::optional(ranges.starts[axis]) : std::nullopt;
}

/// Parts that a tensor was split into become that tensor again, so that it can be written in place.
std::vector<Value> with_splits_rejoined(std::vector<Value> parts, int axis) {
  for (size_t first = 0; first < parts.size(); ++first) {
    const Node slice = made_by(parts[first], Op::Slice);
    if (!slice) continue;
    const Value source = slice.input(0);
    size_t end = first;
    int64_t covered = 0;
    while (end < parts.size() && start_in(source, parts[end], axis) == covered) covered += parts[end++].shape()[axis];
    if (end == first || covered != source.shape()[axis]) continue;
    parts[first] = source;
    parts.erase(parts.begin() + static_cast<ptrdiff_t>(first) + 1, parts.begin() + static_cast<ptrdiff_t>(end));
  }
  return parts;
}

/// Concat(a, b, c) after Concat(a, b) extends that result, so that a dense block grows in one buffer.
class ConcatPrefixes {
 public:
  Value concat(std::vector<Value> parts, int axis) {
    std::vector<int> key = {axis};
    for (const Value& part : parts) key.push_back(index_of(part));
    const auto prefix = made_.find({key.begin(), key.end() - 1});
    if (prefix != made_.end()) parts = {prefix->second, parts.back()};
    return made_[key] = parts.size() == 1 ? parts[0] : ingot::concat(parts, axis);
  }

 private:
  std::map<std::vector<int>, Value> made_;
};

bool is_one_row_repeated(const Tensor& all) {
  return all && all.dtype() == DType::float32 && all.shape().size() >= 2 && all.size() > all.shape().back() &&
         repeats_every(all, all.shape().back());
}

/// What the value repeats: the input of its Expand, or the one row of a constant. Else no value.
Value before_repeating(const Value& value) {
  if (const Node expand = made_by(value, Op::Expand)) return expand.input(0);
  const Tensor& all = value.constant();
  if (!is_one_row_repeated(all)) return {};
  const int64_t width = all.shape().back();
  return value.graph().constant(Tensor::copy_of(all.dtype(), {width}, std::as_bytes(all.values<float>().first(width))));
}

/// An elementwise node broadcasts by itself, so it reads what its inputs repeat if the shape comes out the same.
Value without_expands(const Node& node, std::vector<Value> inputs) {
  bool changed = false;
  for (Value& input : inputs) {
    const Value part = before_repeating(input);
    if (!part) continue;
    Shape shape = part.shape();
    for (const Value& other : inputs) shape = &other == &input ? shape : broadcast(shape, other.shape());
    if (shape != node.output().shape()) continue;
    input = part;
    changed = true;
  }
  return changed ? add_op(op_of(node), inputs, node.attributes()) : Value();
}

/// Whether a function of the value could be part of the epilogue that computes it.
bool ends_an_epilogue(Value value, const Uses& uses) {
  while (uses.sole_reader(value) && made_by(value, Op::Reshape)) value = value.producer().input(0);
  return is_private_result(value, uses);
}

/// A function of a Concat, such as a detector's sigmoid, as the Concat of that of each part.
Value mapped_parts(const Node& node, const Uses& uses, Rewriter& rewriter) {
  const Node joining = input_indices(node).size() == 1 ? made_by(node.input(0), Op::Concat) : Node();
  if (!joining || !uses.sole_reader(node.input(0))) return {};
  std::vector<Value> parts = joining.inputs();
  if (!std::ranges::all_of(parts, [&](const Value& part) { return ends_an_epilogue(part, uses); })) return {};
  for (Value& part : parts) part = add_op(op_of(node), {rewriter[part]}, node.attributes());
  return concat(parts, attr::axis(joining));
}

/// One known index picks a slice, which may be a view.
Value gather_as_slice(const Node& node, const std::vector<Value>& inputs) {
  const Shape& shape = inputs[0].shape();
  const std::optional<double> index = scalar_value(inputs[1]);
  const int axis = normalize_axis(attr::axis(node), rank_of(shape));
  if (!index || *index < 0 || *index >= static_cast<double>(shape[axis]) || element_count(shape) == 0) return {};
  const auto start = static_cast<int64_t>(*index);
  return reshape_to(shape[axis] == 1 ? inputs[0] : slice(inputs[0], axis, start, start + 1), node.output().shape());
}

bool only_reshapes(const Node& node) {
  const Op op = op_of(node);
  if (op == Op::Identity || op == Op::Squeeze || op == Op::Unsqueeze || op == Op::Reshape) return true;
  if (op == Op::Resize && node.input(0).shape() == node.output().shape() && element_count(node.output().shape()) > 0) {
    const Work resizing = definition(node).work(query_of(node));
    return std::ranges::all_of(*std::get<work::Resize>(resizing.kind).tables, &ResizeAxis::identity);
  }
  return op == Op::Expand && element_count(node.input(0).shape()) == element_count(node.output().shape());
}

/// Every form starts from such a node. A text encoder has none, and is lowered for each new length.
bool may_start_a_form(const Node& node, const LoweringRules& rules) {
  using enum Op;
  const Op op = op_of(node);
  if (op == MatMul) return node.input(1).shape().size() == 1;
  if (op == Gather) return bool(node.input(1).constant());
  if (op == Attention) return rules.attention_depth_multiple > 1 || (node.input(3) && node.input(3).constant());
  // `choose_layouts` sees to the others.
  if (is_one_of(op, {Identity, Reshape, Squeeze, Unsqueeze})) return element_count(node.output().shape()) == 0;
  for (size_t i = 0; elementwise_function(op) && i < input_indices(node).size(); ++i) {
    if (is_one_row_repeated(node.input(i).constant())) return true;
  }
  return is_one_of(op, {BatchNorm, Concat, Conv, ConvInteger, ConvTranspose, Dequantize, Expand, GatherElements, Pool,
                        Quantize, Resize, ScatterND});
}

}  // namespace

bool is_private_result(const Value& value, const Uses& uses) {
  const Node producer = value.constant() ? Node() : value.producer();
  return producer && uses.sole_reader(value) &&
         (is_one_of(op_of(producer), {Op::Conv, Op::MatMul}) || is_pointwise(producer));
}

Tensor transposed_constant(const Tensor& constant, const Ints& order, ConstantCache& cache) {
  return cache.tensor("transpose" + to_string(order), {constant}, [&] {
    return evaluate(Op::Transpose, {constant}, {{attr::permutation, order}})[0];
  });
}

Value along_axis(const Value& vector, int axis, int rank) {
  Shape shape(rank, 1);
  if (rank > 0) shape[axis] = element_count(vector.shape());
  return reshape_to(vector, shape);
}

Graph to_kernel_forms(const Graph& graph, const LoweringRules& rules, ConstantCache& cache) {
  if (!any_node(graph, [&](const Node& node) { return may_start_a_form(node, rules); })) return graph;
  ConcatPrefixes prefixes;
  const Uses uses(graph);
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    const Op op = op_of(node);
    if (node.output().constant()) return false;
    std::vector<Value> inputs = rewriter[node.inputs()];
    Value result;
    if (only_reshapes(node)) {
      result = gathers_with_heads(node, inputs[0], uses);
      const bool is_plain = op == Op::Reshape && !inputs[0].constant() && !made_by(inputs[0], Op::Reshape);
      if (!result && is_plain && inputs[0].shape() != node.output().shape()) return false;
      if (!result) result = reshape_to(inputs[0], node.output().shape());
    } else if (op == Op::Conv || op == Op::ConvInteger || op == Op::ConvTranspose || op == Op::Pool) {
      result = window_form(op, node.attributes(), inputs, cache);
    } else if (op == Op::MatMul && inputs[1].shape().size() == 1) {
      result = reshape_to(matmul(inputs[0], reshape_to(inputs[1], {inputs[1].shape()[0], 1})), node.output().shape());
    } else if (op == Op::Attention) {
      result = attention_form(node, inputs, rules.attention_depth_multiple);
    } else if (op == Op::BatchNorm) {
      result = batch_norm_form(node, inputs);
    } else if (op == Op::Quantize || op == Op::Dequantize) {
      result = quantization_form(node, inputs);
    } else if (elementwise_function(op)) {
      result = mapped_parts(node, uses, rewriter);
      if (!result) result = positions_before_concat(node, uses, rewriter, cache);
      if (!result) result = without_expands(node, std::move(inputs));
    } else if (op == Op::Slice) {
      result = cropped_convolution(node, uses, rewriter, cache);
    } else if (op == Op::Gather) {
      result = gather_as_slice(node, inputs);
    } else if (op == Op::GatherElements) {
      result = gather_with_shared_indices(node, inputs);
    } else if (op == Op::ScatterND) {
      result = scatter_of_box(node, inputs);
    } else if (op == Op::Transpose && uses.sole_reader(node.input(0))) {
      result = transposed_gather(node, inputs[0]);
    } else if (op == Op::Concat) {
      const int axis = normalize_axis(attr::axis(node), rank_of(inputs[0].shape()));
      result = prefixes.concat(with_splits_rejoined(inputs, axis), axis);
    }
    if (result) rewriter.replace(node.output(), result);
    return static_cast<bool>(result);
  });
}

}  // namespace ingot
