#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "base/shape.h"
#include "graph/rewriter.h"
#include "ingot/ops.h"
#include "ops/window.h"
#include "passes/match.h"
#include "plan/stages.h"

namespace ingot {
namespace {

/// A vector reshaped to broadcast along `axis` of a tensor of that rank.
Value along_axis(const Value& vector, int axis, int rank) {
  Shape shape(rank, 1);
  if (rank > 0) shape[axis] = element_count(vector.shape());
  return reshape_to(vector, shape);
}

Shape with_unit_height(Shape shape) {
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  return shape;
}

Window window_of(const Node& node) {
  const Shape& x = node.input(0).shape();
  if (op_of(node) == Op::Pool) return pool_window(node.attributes(), x);
  if (op_of(node) == Op::ConvTranspose) return conv_transpose_window(node.attributes(), x, node.input(1).shape());
  return conv_window(node.attributes(), x, node.input(1).shape());
}

/// The node's attributes for two spatial axes, with numeric pads.
Attributes planar_attributes(const Node& node, const Window& window) {
  const auto planar = [](Shape values, int64_t neutral) {
    if (values.size() == 1) values.insert(values.begin(), neutral);
    return values;
  };
  const Shape begin = planar(window.pad_begin, 0);
  const Shape end = planar(window.pad_end, 0);
  Attributes attributes = node.attributes();
  attributes.set(attr::strides, planar(window.strides, 1)).set(attr::dilations, planar(window.dilations, 1));
  attributes.set(attr::pads, Ints{begin[0], begin[1], end[0], end[1]}).set(attr::auto_pad, "explicit");
  if (op_of(node) == Op::Pool) attributes.set(attr::kernel, planar(window.kernel, 1));
  if (op_of(node) == Op::ConvTranspose) attributes.set(attr::output_padding, Ints());  // the pads include it
  return attributes;
}

bool covers_input(const Window& window) {
  const Shape none(window.input.size(), 0);
  return window.kernel == window.input && window.pad_begin == none && window.pad_end == none;
}

Value planar_window_form(const Node& node, std::vector<Value> inputs, ConstantCache& cache) {
  const int rank = rank_of(inputs[0].shape());
  const bool transposed = op_of(node) == Op::ConvTranspose;
  if (rank > 4 || (!transposed && attr::channels_last(node))) return {};
  if (transposed && (!inputs[1].constant() || inputs[1].dtype() != DType::float32)) return {};
  if (element_count(inputs[0].shape()) == 0) return {};
  const Window window = window_of(node);
  const Attributes attributes = planar_attributes(node, window);
  inputs[0] = reshape_to(inputs[0], with_unit_height(inputs[0].shape()));

  Value y;
  Value bias;
  if (op_of(node) == Op::Pool) {
    const Reduction kind = attr::mode(attributes) == "max" ? Reduction::max : Reduction::mean;
    y = covers_input(window) ? reduce(inputs[0], kind, {2, 3}, true) : add_op(Op::Pool, inputs, attributes);
  } else {
    inputs[1] = reshape_to(inputs[1], with_unit_height(inputs[1].shape()));
    if (op_of(node) != Op::ConvInteger && inputs.size() > 2) {
      bias = inputs[2];
      inputs.resize(2);
    }
    y = transposed ? conv_transpose_as_conv(inputs[0], inputs[1].constant(), attributes, cache)
                   : add_op(op_of(node), inputs, attributes);
  }
  return reshape_to(bias ? y + along_axis(bias, 1, 4) : y, node.output().shape());
}

Value batch_norm_form(const Node& node, const std::vector<Value>& in) {
  const int rank = rank_of(in[0].shape());
  const auto per_channel = [&](const Value& vector) {
    return along_axis(vector.dtype() == in[0].dtype() ? vector : cast(vector, in[0].dtype()), rank > 1 ? 1 : 0, rank);
  };
  const Value factor = per_channel(in[1]) / sqrt(per_channel(in[4]) + attr::epsilon(node));
  return (in[0] - per_channel(in[3])) * factor + per_channel(in[2]);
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

/// An elementwise node broadcasts by itself, so it reads what an Expand before it does if the shape comes out the same.
Value without_expands(const Node& node, std::vector<Value> inputs) {
  bool changed = false;
  for (Value& input : inputs) {
    const Node before = input.producer();
    if (!before || op_of(before) != Op::Expand) continue;
    Shape shape = before.input(0).shape();
    for (const Value& other : inputs) shape = &other == &input ? shape : broadcast(shape, other.shape());
    if (shape != node.output().shape()) continue;
    input = before.input(0);
    changed = true;
  }
  return changed ? add_op(op_of(node), inputs, node.attributes()) : Value();
}

/// Exporters write a mask even for a model that has none, and it folds to zeros.
Value without_zero_bias(const Node& attention, const std::vector<Value>& inputs) {
  if (inputs.size() < 4 || !is_filled_with(inputs[3], 0)) return {};
  const Value plain = add_op(Op::Attention, {inputs.begin(), inputs.end() - 1}, attention.attributes());
  return plain.shape() == attention.output().shape() ? plain : Value();
}

bool only_reshapes(const Node& node) {
  const Op op = op_of(node);
  if (op == Op::Identity || op == Op::Squeeze || op == Op::Unsqueeze || op == Op::Reshape) return true;
  return op == Op::Expand && element_count(node.input(0).shape()) == element_count(node.output().shape());
}

}  // namespace

Graph to_kernel_forms(const Graph& graph, ConstantCache& cache) {
  ConcatPrefixes prefixes;
  return rewrite_nodes(graph, [&](const Node& node, Rewriter& rewriter) {
    const Op op = op_of(node);
    if (node.output().constant()) return false;
    const std::vector<Value> inputs = rewriter[node.inputs()];
    Value result;
    if (only_reshapes(node)) {
      const bool is_plain = op == Op::Reshape && !inputs[0].constant() && !made_by(inputs[0], Op::Reshape);
      if (is_plain && inputs[0].shape() != node.output().shape()) return false;
      result = reshape_to(inputs[0], node.output().shape());
    } else if (op == Op::Conv || op == Op::ConvInteger || op == Op::ConvTranspose || op == Op::Pool) {
      result = planar_window_form(node, inputs, cache);
    } else if (op == Op::Attention) {
      result = without_zero_bias(node, inputs);
    } else if (op == Op::BatchNorm) {
      result = batch_norm_form(node, inputs);
    } else if (op == Op::Quantize || op == Op::Dequantize) {
      result = quantization_form(node, inputs);
    } else if (elementwise_function(op)) {
      result = without_expands(node, inputs);
    } else if (op == Op::Concat) {
      result = prefixes.concat(inputs, normalize_axis(attr::axis(node), rank_of(inputs[0].shape())));
    }
    if (result) rewriter.replace(node.output(), result);
    return static_cast<bool>(result);
  });
}

}  // namespace ingot
