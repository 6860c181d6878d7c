#include "import/uff/operations.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text_file.h"
#include "import/common/lowering.h"
#include "ingot/ops.h"

namespace ingot::uff {
namespace {

Ints data_order(const Operation& op) { return op.node.order(0, rank_of(op.input()), {0, 2, kCountOn, 1}); }

Value to_canonical(const Value& x, const Ints& order) { return permute(x, inverse_permutation(order)); }

/// The second input as [out, in, kernel...].
Value kernel_input(const Operation& op, const Ints& fallback) {
  INGOT_CHECK(rank_of(op.input(1)) == rank_of(op.input()) && is_static(op.input(1).shape()), invalid_model,
              "weights {} do not fit the input {}", to_string(op.input(1).shape()), to_string(op.input().shape()));
  return to_canonical(op.input(1), op.node.order(1, rank_of(op.input(1)), fallback));
}

Value swap_channels(const Value& weights) { return transpose(weights, swapped_axes(rank_of(weights), 0, 1)); }

bool pads_implicitly(const FileNode& node) {
  const std::string_view padding = node.text("implicit_padding");
  INGOT_CHECK(padding.empty() || padding == "same" || padding == "none", unsupported, "implicit_padding '{}'",
              excerpt(padding));
  return padding == "same";
}

Attributes window_attributes(const FileNode& node) {
  Attributes attributes = {{attr::strides, node.integers("strides")}, {attr::dilations, node.integers("dilation")}};
  const Ints one_side = node.integers("padding");
  if (pads_implicitly(node)) {
    INGOT_CHECK(std::ranges::count(one_side, 0) == std::ssize(one_side), unsupported,
                "has both implicit and explicit padding");
    return attributes.set(attr::auto_pad, "same_upper");
  }
  Ints pads = one_side;
  pads.insert(pads.end(), one_side.begin(), one_side.end());
  return attributes.set(attr::pads, pads);
}

Value convolution(const Operation& op) {
  const Ints order = data_order(op);
  const Value x = to_canonical(op.input(), order);
  Value weights = kernel_input(op, {2, kCountOn, 1, 0});
  const int64_t groups = op.node.integer("number_groups", 1);
  if (groups > 1 && weights.shape()[1] == groups && fits({x.shape()[1]}, {groups})) {
    // Depthwise weights are [multiplier, channels, ...] here, and channel c gives outputs c * multiplier + m.
    weights = reshape_axes(swap_channels(weights), 0, 2, {element_count(weights.shape(), 0, 2), 1});
  }
  return permute(add_op(Op::Conv, {x, weights}, window_attributes(op.node).set(attr::groups, groups)), order);
}

Value transposed_convolution(const Operation& op) {
  const Ints order = data_order(op);
  const Value x = to_canonical(op.input(), order);
  const Value weights = swap_channels(kernel_input(op, {2, kCountOn, 0, 1}));
  const size_t axes = order.size() - 2;
  const auto per_axis = [&](std::string_view name, int64_t fallback) {
    Ints values = op.node.integers(name);
    INGOT_CHECK(values.empty() || values.size() == axes, invalid_model, "{} needs {} entries", name, axes);
    for (const int64_t value : values)
      INGOT_CHECK(value >= 0 && value < kCountOn, invalid_model, "{} is {}", name, value);
    values.resize(axes, fallback);
    return values;
  };
  const Ints strides = per_axis("strides", 1);
  const Ints dilations = per_axis("dilation", 1);
  const Ints padding = per_axis("padding", 0);

  INGOT_CHECK(op.input(2).shape() == Shape{std::ssize(order)}, invalid_model, "the output shape needs {} sizes",
              order.size());
  const Ints stored_axis = inverse_permutation(order);
  Shape output;
  Shape reach;
  for (size_t i = 0; i < axes; ++i) {
    const Value size = slice(op.input(2), 0, stored_axis[2 + i], stored_axis[2 + i] + 1);
    output.push_back(constant_ints(size, "the output's spatial size")[0]);
    reach.push_back(checked_multiply(weights.shape()[2 + i] - 1, dilations[i]) + 1);
  }
  Ints pads =
      transposed_pads({x.shape().begin() + 2, x.shape().end()}, output, reach, strides, pads_implicitly(op.node));
  for (size_t i = 0; i < axes; ++i) {
    pads[i] += padding[i];
    pads[axes + i] = checked_add(pads[axes + i], -padding[i]);
  }
  const Attributes attributes = {{attr::strides, strides},
                                 {attr::dilations, dilations},
                                 {attr::pads, pads},
                                 {attr::groups, op.node.integer("number_groups", 1)}};
  return permute(add_op(Op::ConvTranspose, {x, weights}, attributes), order);
}

[[noreturn]] void unknown_function(const Operation& op) {
  fail(ErrorCode::unsupported, "func '{}' is not supported", excerpt(op.node.text("func")));
}

/// The entry for the node's `func`.
template <class Entry, size_t kCount>
Entry by_function(const Operation& op, const std::pair<std::string_view, Entry> (&table)[kCount]) {
  for (const auto& [name, entry] : table) {
    if (name == op.node.text("func")) return entry;
  }
  unknown_function(op);
}

Value pooling(const Operation& op) {
  const Ints order = data_order(op);
  const char* mode = by_function<const char*>(op, {{"max", "max"}, {"avg", "average"}});
  const Attributes attributes =
      window_attributes(op.node).set(attr::kernel, op.node.integers("kernel")).set(attr::mode, mode);
  return permute(add_op(Op::Pool, {to_canonical(op.input(), order)}, attributes), order);
}

Value fully_connected(const Operation& op) {
  INGOT_CHECK(rank_of(op.input(1)) == 2 && rank_of(op.input()) >= 2, invalid_model, "cannot multiply {} by {}",
              to_string(op.input().shape()), to_string(op.input(1).shape()));
  const Value weights = permute(op.input(1), op.node.order(1, 2, {1, 0})[0] == 1 ? Ints{0, 1} : Ints{1, 0});
  Value x = op.input();
  if (rank_of(x) == 2) {
    x = to_canonical(x, op.node.order(0, 2, {0, 1}));
  } else if (!fits({x.shape().back()}, {weights.shape()[0]})) {
    x = merge_axes(x, 1, rank_of(x));
  }
  return matmul(x, weights);
}

Value binary(const Operation& op) {
  const Op name = by_function<Op>(op, {{"add", Op::Add},
                                       {"sub", Op::Sub},
                                       {"mul", Op::Mul},
                                       {"div", Op::Div},
                                       {"min", Op::Min},
                                       {"max", Op::Max},
                                       {"pow", Op::Pow}});
  return add_op(name, widen_integers(op.inputs));
}

Value unary(const Operation& op) {
  const Value& x = op.input();
  if (op.node.text("func") == "square") return x * x;
  if (op.node.text("func") == "rsqrt") return add_op(Op::Reciprocal, {sqrt(x)});
  const Op name = by_function<Op>(op, {{"neg", Op::Neg},
                                       {"exp", Op::Exp},
                                       {"log", Op::Log},
                                       {"abs", Op::Abs},
                                       {"sqrt", Op::Sqrt},
                                       {"sin", Op::Sin},
                                       {"cos", Op::Cos},
                                       {"tan", Op::Tan},
                                       {"sinh", Op::Sinh},
                                       {"cosh", Op::Cosh},
                                       {"tanh", Op::Tanh},
                                       {"asin", Op::Asin},
                                       {"acos", Op::Acos},
                                       {"atan", Op::Atan},
                                       {"asinh", Op::Asinh},
                                       {"acosh", Op::Acosh},
                                       {"atanh", Op::Atanh},
                                       {"ceil", Op::Ceil},
                                       {"floor", Op::Floor}});
  return add_op(name, {x});
}

Value activation(const Operation& op) {
  const Value& x = op.input();
  const std::string_view function = op.node.text("func");
  if (function == "relu6") return clip(x, 0, 6);
  if (function == "selu") return selu(x);
  if (function == "softsign") return softsign(x);
  const Op name = by_function<Op>(
      op,
      {{"relu", Op::Relu}, {"sigmoid", Op::Sigmoid}, {"tanh", Op::Tanh}, {"elu", Op::Elu}, {"softplus", Op::Softplus}});
  return add_op(name, {x});
}

/// The converter always writes `axis` as 0.
Value channel_softmax(const Operation& op) {
  return softmax(op.input(), rank_of(op.input()) < 2 ? -1 : inverse_permutation(data_order(op))[1]);
}

Value normalization(const Operation& op) {
  const Ints order = data_order(op);
  const auto vector = [&](size_t position) { return reshape(op.input(position), {-1}); };
  return permute(
      batch_norm(to_canonical(op.input(), order), vector(1), vector(2), vector(3), vector(4), op.node.real("epsilon")),
      order);
}

/// The converter copies TensorFlow's settings and mislabels the order, so the fields have TensorFlow's meaning.
Value local_response(const Operation& op) {
  const int64_t radius = op.node.integer("window_size");
  return normalize_locally(op.input(), -1, radius, radius, op.node.real("k"), op.node.real("alpha"),
                           op.node.real("beta"));
}

Value concatenation(const Operation& op) {
  // A recipe for TensorRT, whose Flatten does nothing, counts an axis that the source graph lacks.
  const int64_t axis = op.node.integer("axis");
  return concat(widen_integers(op.inputs), axis == rank_of(op.input()) ? -1 : axis);
}

Value gathered(const Operation& op) {
  const Value& indices = op.input(1);
  return gather(op.input(), is_float(indices.dtype()) ? cast(indices, DType::int32) : indices,
                op.node.integer("axis", 0));
}

Value reduction(const Operation& op) {
  using enum Reduction;
  const auto kind =
      by_function<Reduction>(op, {{"sum", sum}, {"prod", product}, {"max", max}, {"min", min}, {"mean", mean}});
  const Ints axes = op.node.integers("axes");
  return axes.empty() ? op.input() : reduce(op.input(), kind, axes, op.node.integer("keepdims", 0) != 0);
}

Value sliced(const Operation& op) {
  return strided_slice(op.input(), op.input(1), op.input(2), op.input(3),
                       {.begin = op.node.integer("begin_mask", 0),
                        .end = op.node.integer("end_mask", 0),
                        .ellipsis = op.node.integer("ellipsis_mask", 0),
                        .new_axis = op.node.integer("new_axis_mask", 0),
                        .shrink = op.node.integer("shrink_axis_mask", 0)});
}

template <int kLargest>
Value extreme_index(const Operation& op) {
  const Value index =
      add_op(Op::ArgMax, {op.input()}, {{attr::axis, op.node.integer("axis", 0)}, {attr::largest, kLargest}});
  return cast(index, DType::int32);
}

}  // namespace

const Value& Operation::input(size_t position) const {
  INGOT_CHECK(position < inputs.size(), invalid_model, "needs {} inputs, but has {}", position + 1, inputs.size());
  return inputs[position];
}

Converter find_converter(std::string_view operation) {
  using Given = const Operation&;
  static constexpr std::pair<std::string_view, Converter> kConverters[] = {
      {"Activation", activation},
      {"ArgMax", extreme_index<1>},
      {"ArgMin", extreme_index<0>},
      {"BatchNorm", normalization},
      {"Binary", binary},
      {"Concat", concatenation},
      {"Conv", convolution},
      {"ConvTranspose", transposed_convolution},
      {"ExpandDims", [](Given op) { return unsqueeze(op.input(), {op.node.integer("axis")}); }},
      {"Flatten",
       [](Given op) { return merge_axes(op.input(), std::min(1, rank_of(op.input())), rank_of(op.input())); }},
      {"FullyConnected", fully_connected},
      {"Gather", gathered},
      {"GatherV2", gathered},
      {"Identity", [](Given op) { return op.input(); }},
      {"LRN", local_response},
      {"LeakyRelu", [](Given op) { return leaky_relu(op.input(), op.node.real("alpha")); }},
      {"Pad", [](Given op) { return pad_by_rows(op.input(), op.input(1)); }},
      {"Pool", pooling},
      {"Reduce", reduction},
      {"Reshape",
       [](Given op) {
         return add_op(Op::Reshape, {op.input(), as_type(op.input(1), DType::int64)});
       }},
      {"Shape", [](Given op) { return add_op(Op::Shape, {op.input()}); }},
      {"Softmax", channel_softmax},
      {"Squeeze", [](Given op) { return squeeze_axes(op.input(), op.node.integers("axes")); }},
      {"Stack", [](Given op) { return stack(op.inputs, op.node.integer("axis", 0)); }},
      {"StridedSlice", sliced},
      {"Transpose", [](Given op) { return transpose(op.input(), op.node.integers("permutation")); }},
      {"Unary", unary},
  };
  for (const auto& [name, converter] : kConverters) {
    if (name == operation) return converter;
  }
  return nullptr;
}

}  // namespace ingot::uff
