#include "import/onnx/packed_weights.h"

#include "import/onnx/rules.h"

namespace ingot::onnx {
namespace {

Value packed_product(const Value& x, const PackedWeights& weights) {
  INGOT_CHECK(!x.has_shape() || x.shape().empty() || fits({x.shape().back()}, {weights.depth}), invalid_model,
              "the weights have {} rows, but the input has shape {}", weights.depth, to_string(x.shape()));
  Graph graph = x.graph();
  return add_op(Op::PackedMatMul,
                {x, graph.constant(weights.codes), graph.constant(weights.scales), graph.constant(weights.zero_points)},
                {{attr::bits, weights.bits}});
}

Tensor constant_input(const Call& call, size_t input, int64_t count, std::string_view role) {
  const Tensor tensor = call.input(input).constant();
  INGOT_CHECK(tensor, unsupported, "{} must be constant", role);
  INGOT_CHECK(tensor.size() == count, invalid_model, "{} must have {} elements, not {}", role, count, tensor.size());
  return tensor;
}

/// They are floats, or packed like the codes with each column on whole bytes. Left out, they are the middle code.
Tensor nbits_zero_points(const Call& call, int64_t columns, int64_t blocks, int64_t bits) {
  if (call.optional(3) && call.input(3).dtype() != DType::uint8)
    return constant_input(call, 3, columns * blocks, "the zero points")
        .cast(DType::float32)
        .reshaped({columns, blocks});
  CountedVector<float> zeros(columns * blocks, static_cast<float>(1 << (bits - 1)));
  if (call.optional(3)) {
    const int64_t pitch = ceil_div(blocks * bits, 8);
    const Tensor packed = constant_input(call, 3, columns * pitch, "the zero points");
    for (int64_t i = 0; i < std::ssize(zeros); ++i) {
      const int64_t bit = i / blocks * pitch * 8 + i % blocks * bits;
      zeros[i] = static_cast<float>(packed.values<uint8_t>()[bit / 8] >> bit % 8 & ((1 << bits) - 1));
    }
  }
  return tensor_of({columns, blocks}, zeros);
}

}  // namespace

std::shared_ptr<const PackedWeights> packed_form(Call& dequantize) {
  const Tensor& steps = dequantize.input(0).constant();
  const Tensor& scales = dequantize.input(1).constant();
  const Value zero = dequantize.optional(2);
  const int64_t block = dequantize.integer("block_size", 0);
  const int64_t bits = dequantize.input_type(0).bits;
  if (block <= 0 || block % 8 != 0 || steps.shape().size() != 2 || !is_8bit(steps.dtype()) || steps.size() == 0)
    return nullptr;
  const int64_t depth = steps.shape()[0];
  const int64_t columns = steps.shape()[1];
  const int64_t blocks = ceil_div(depth, block);
  if (normalize_axis(dequantize.integer("axis", 1), 2) != 0 || block > round_up(depth, 256) ||
      scales.shape() != Shape{blocks, columns} || (zero && zero.constant().shape() != scales.shape()))
    return nullptr;

  const auto by_column = [](const Tensor& table) { return evaluate(Op::Transpose, {table.cast(DType::float32)})[0]; };
  const int shift = steps.dtype() == DType::int8 ? 1 << (bits - 1) : 0;
  PackedWeights packed{Tensor(DType::uint8, {columns, blocks, block * bits / 8}), by_column(scales),
                       by_column(zero ? zero.constant() : Tensor(DType::float32, scales.shape())), bits, depth};
  for (float& point : packed.zero_points.values<float>()) point += static_cast<float>(shift);
  const auto* from = static_cast<const uint8_t*>(steps.data());
  const auto to = packed.codes.values<uint8_t>();
  for (int64_t i = 0; i < steps.size(); ++i) {
    const int64_t bit = (i % columns * blocks * block + i / columns) * bits;
    to[bit / 8] |= ((from[i] + shift) & ((1 << bits) - 1)) << bit % 8;
  }
  return std::make_shared<const PackedWeights>(std::move(packed));
}

Value lower_matmul(Call& call) {
  const auto& packed = call.item(1).packed;
  const Value x = call.input(0);
  // With a free depth, only the last block's length would be checked.
  const bool has_depth = x.has_shape() && !x.shape().empty() && x.shape().back() != kFree;
  return packed && has_depth && x.dtype() == DType::float32 ? packed_product(x, *packed) : matmul(x, call.input(1));
}

Value lower_matmul_nbits(Call& call) {
  call.ignore({"accuracy_level"});  // It only allows the input to be rounded.
  const int64_t bits = call.integer("bits", 4);
  const int64_t block = call.integer("block_size");
  const int64_t depth = call.integer("K");
  const int64_t columns = call.integer("N");
  INGOT_CHECK(bits == 2 || bits == 4 || bits == 8, unsupported, "weights of {} bits are unsupported", bits);
  INGOT_CHECK(block > 0 && block % 8 == 0 && block <= 1 << 30 && depth > 0 && columns > 0, invalid_model,
              "K and N must be positive, and block_size a multiple of 8");
  INGOT_CHECK(!call.optional(4), unsupported, "g_idx is unsupported");
  const Shape shape = {columns, (depth - 1) / block + 1, block * bits / 8};
  const Tensor codes = constant_input(call, 1, element_count(shape), "the weights").reshaped(shape);
  const Tensor scales = constant_input(call, 2, columns * shape[1], "the scales").reshaped({columns, shape[1]});
  return plus(
      packed_product(call.input(0), {codes, scales, nbits_zero_points(call, columns, shape[1], bits), bits, depth}),
      call.optional(5));
}

}  // namespace ingot::onnx
