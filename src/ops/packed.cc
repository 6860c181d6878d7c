// PackedMatMul: a product with weights that stay in a few bits each.
#include "graph/constant_cache.h"
#include "graph/graph.h"
#include "ops/elements.h"
#include "ops/families.h"
#include "ops/rules.h"

namespace ingot {
namespace {

work::PackedProduct packing_of(const OpQuery& query) {
  const int64_t bits = attr::bits(query.attributes);
  INGOT_CHECK(bits == 2 || bits == 4 || bits == 8, unsupported, "weights of {} bits are unsupported", bits);
  const Shape& codes = query.shape(1);
  INGOT_CHECK(codes.size() == 3 && is_static(codes) && element_count(codes) > 0, invalid_argument,
              "the codes must be [columns, blocks, bytes], but have shape {}", to_string(codes));
  return {bits, codes[2] * (8 / bits)};
}

DTypes packed_dtypes(const OpQuery& query) {
  expect_dtype(query, 1, DType::uint8, "the codes");
  for (const size_t input : {0, 2, 3}) expect_dtype(query, input, DType::float32, "all but the codes");
  return {DType::float32};
}

Shapes packed_shapes(const OpQuery& query) {
  const int64_t block = packing_of(query).block;
  const Shape per_block = {query.shape(1)[0], query.shape(1)[1]};
  INGOT_CHECK(fits(query.shape(2), per_block) && fits(query.shape(3), per_block), invalid_argument,
              "the scales and zero points must have shape {}", to_string(per_block));
  Shape shape = query.shape(0);
  INGOT_CHECK(!shape.empty() && (shape.back() == kFree || ceil_div(shape.back(), block) == per_block[1]),
              invalid_argument, "{} does not end in {} blocks of {}", to_string(shape), per_block[1], block);
  shape.back() = per_block[0];
  return {shape};
}

/// [depth, columns].
Tensor unpacked(int64_t bits, int64_t depth, Inputs inputs) {
  const Shape& shape = inputs[1].shape();
  const int64_t block = shape[2] * (8 / bits);
  Tensor weights(DType::float32, {depth, shape[0]});
  const auto codes = inputs[1].values<uint8_t>();
  const auto scales = inputs[2].values<float>();
  const auto zeros = inputs[3].values<float>();
  const auto to = weights.values<float>();
  for (int64_t column = 0; column < shape[0]; ++column) {
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t bit = (column * shape[1] * block + k) * bits;
      const int code = codes[bit / 8] >> bit % 8 & ((1 << bits) - 1);
      const int64_t at = column * shape[1] + k / block;
      to[k * shape[0] + column] = (static_cast<float>(code) - zeros[at]) * scales[at];
    }
  }
  return weights;
}

void run_packed(const Attributes& attributes, Inputs inputs, Outputs outputs) {
  convert_into(evaluate(Op::MatMul, {inputs[0], unpacked(attr::bits(attributes), inputs[0].shape().back(), inputs)})[0],
               outputs[0]);
}

std::vector<Value> decompose_packed(const Attributes& attributes, const std::vector<Value>& inputs,
                                    ConstantCache& cache) {
  const int64_t depth = inputs[0].shape().back();
  const std::vector<Tensor> constants = {Tensor(), inputs[1].constant(), inputs[2].constant(), inputs[3].constant()};
  const int64_t bits = attr::bits(attributes);
  return {matmul(inputs[0], cache.tensor(fmt::format("unpacked {} {}", bits, depth), constants,
                                         [&] { return unpacked(bits, depth, constants); }))};
}

Work packed_work(const OpQuery& query) {
  return {packing_of(query),
          2 * static_cast<double>(element_count(query.shape(0))) * static_cast<double>(query.shape(1)[0])};
}

}  // namespace

void add_packed_ops(std::vector<OpDef>& ops) {
  ops.push_back({
      .id = Op::PackedMatMul,
      .summary =
          "(x, codes, scales, zero_points): x times weights that are [columns, blocks, bytes] of codes, low bits first",
      .min_inputs = 4,
      .max_inputs = 4,
      .attributes = {{attr::bits, 4}},
      .parameters = {1, 2, 3},
      .dtypes = packed_dtypes,
      .shapes = packed_shapes,
      .reference = run_packed,
      .work = packed_work,
      .decompose = decompose_packed,
  });
}

}  // namespace ingot
