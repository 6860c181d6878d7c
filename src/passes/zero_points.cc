// Integer kernels take constant zero points. Dynamic quantisation computes its own, so its share of the sums moves out:
// (x - zero) w = (x - middle) w + (middle - zero) sum(w).
#include <algorithm>

#include "base/dtype.h"
#include "base/shape.h"
#include "ingot/ops.h"
#include "passes/match.h"
#include "passes/rules.h"

namespace ingot {
namespace {

/// For each output channel, the sum of its weights less their zero point.
Tensor weight_sums(const Node& product) {
  const bool is_matrix = op_of(product) == Op::MatMulInteger;
  const Tensor weights = product.input(1).constant().cast(DType::int32);
  const int64_t channels = weights.shape()[is_matrix ? 1 : 0];
  const int64_t terms = weights.size() / channels;
  CountedVector<int64_t> sums(channels);
  const auto values = weights.values<int32_t>();
  for (int64_t i = 0; i < weights.size(); ++i) sums[is_matrix ? i % channels : i / terms] += values[i];
  const auto zeros = product.input(3) ? to_counted_ints(product.input(3).constant()) : CountedVector<int64_t>{0};
  for (int64_t i = 0; i < channels; ++i) sums[i] -= terms * zeros[i % zeros.size()];
  return tensor_of(is_matrix ? Shape{channels} : channel_shape(channels, rank_of(weights.shape())), sums)
      .cast(DType::float32);
}

}  // namespace

Value take_out_zero_point(const Node& node) {
  if (op_of(node) != Op::Cast || node.output().dtype() != DType::float32) return {};
  // Some quantisers add the bias to the sums as an integer.
  const Node biased = made_by(node.input(0), Op::Add);
  const Node product = (biased ? biased : node).input(0).producer();
  if (!product || !is_one_of(op_of(product), {Op::MatMulInteger, Op::ConvInteger})) return {};
  const Value zero = product.input(2);
  const Tensor& weights = product.input(1).constant();
  if (!zero || zero.constant() || weights.size() == 0 || (product.input(3) && !product.input(3).constant())) return {};
  std::vector<Value> inputs = product.inputs();
  Attributes attributes = product.attributes();
  if (op_of(product) == Op::MatMulInteger) {
    if (weights.shape().size() != 2) return {};
  } else {
    if (attr::channels_last(product) || attr::auto_pad(product) != "explicit") return {};
    // Padding stands for the true zero point.
    if (Ints pads = attr::pads(product); std::ranges::any_of(pads, [](int64_t pad) { return pad != 0; })) {
      pads.insert(pads.begin() + std::ssize(pads) / 2, 2, 0);
      pads.insert(pads.begin(), 2, 0);
      inputs[0] = add_op(Op::Pad, {inputs[0], ints_like(zero, pads), zero});
      attributes.set(attr::pads, Ints());
    }
  }
  const double middle = zero.dtype() == DType::uint8 ? 128 : 0;
  inputs[2] = scalar_like(zero, middle);
  Value share = (middle - cast(reshape(zero, {}), DType::float32)) * weight_sums(product);
  if (biased) share = share + cast(biased.input(1), DType::float32);
  return cast(add_op(op_of(product), inputs, attributes), DType::float32) + share;
}

}  // namespace ingot
