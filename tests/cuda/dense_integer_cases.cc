// The 8-bit dense layers of transformers, with the norms and activations between them.
#include <algorithm>
#include <cmath>
#include <random>

#include "cuda/case_parts.h"
#include "graph/rewriter.h"
#include "support/support.h"

namespace ingot::test {
namespace {

Value integer_sums(const Value& codes, int zero, int64_t columns) {
  const Tensor factors = random_tensor({codes.shape().back(), columns}, 5, DType::int8);
  return cast(add_op(Op::MatMulInteger, {codes, constant(codes, factors), scalar_like(codes, zero)}), DType::float32);
}

/// Random codes give results of about 1.
Value integer_dense(const Value& codes, int zero, int64_t columns) {
  Tensor scales = weights({columns});
  for (float& scale : scales.values<float>()) scale *= 4e-4F / std::sqrt(static_cast<float>(codes.shape().back()));
  return integer_sums(codes, zero, columns) * scales + weights({columns});
}

Value to_codes(const Value& real, DType bytes, int zero) {
  return quantize(real, Tensor::scalar(0.04F), Tensor::scalar(zero).cast(bytes));
}

/// From a transformer's attention to the next one's queries, with norms before the layers or after them.
Value between_attentions(const Value& x, bool norms_first, int64_t hidden) {
  const int64_t width = x.shape().back();
  const Value residual = matmul(x.graph().input("tokens", {3, 101, 8}), constant(x, weights({8, width}, 8)));
  x.graph().output("early", matmul(residual, constant(x, weights({width, 8}, width))));
  const Value mixed = integer_dense(x, 7, width) + residual + 3;
  const Value first = norms_first ? layer_norm(mixed) : layer_norm(mixed) * weights({width}) + weights({width});
  const Value wide = to_codes(gelu(integer_dense(to_codes(first, DType::int8, 0), 0, hidden)), DType::uint8, 5);
  const Value sum = integer_dense(wide, 5, width) + (norms_first ? mixed : first);
  const Value second = add_op(Op::RMSNorm, {sum}, {{attr::axis, -1}});
  x.graph().output("queries", integer_dense(to_codes(second, DType::uint8, 131), 131, 256));
  return matmul(norms_first ? sum : second, constant(x, weights({width, 8}, width)));
}

}  // namespace

GpuCase random_strip(unsigned seed) {
  const auto build = [seed](Graph& graph) {
    std::minstd_rand engine(seed * 7919 + 1);
    const auto between = [&](int low, int high) { return low + static_cast<int>(engine() / 16 % (high - low + 1)); };
    const auto some_columns = [&] { return int64_t{64} * between(3, 14); };
    Value sums = integer_sums(graph.input("x", {between(289, 384), some_columns()}, DType::uint8), 131, some_columns());
    for (int left = between(1, 2); left > 0; --left) {
      const int zero = between(-30, 30) + (between(0, 1) ? 128 : 0);
      const Tensor zero_point = Tensor::scalar(zero).cast(zero > 64 ? DType::uint8 : DType::int8);
      sums = integer_sums(quantize(sums, Tensor::scalar(4096.0F), zero_point), zero, some_columns());
    }
    return sums;
  };
  return {"random_strip", build, Precision::int8, 0};
}

std::vector<GpuCase> dense_integer_cases() {
  std::vector<GpuCase> cases;
  // A float that is stored in 16 bits can move the code that is made of it.
  for (const bool norms_first : {true, false}) {
    cases.push_back({norms_first ? "norms_first_int8" : "norms_last_int8",
                     on(
                         {3, 101, norms_first ? 384 : 192},
                         [=](const Value& x) { return between_attentions(x, norms_first, norms_first ? 1536 : 448); },
                         DType::uint8),
                     Precision::int8, 1e-2});
  }
  // An even part's halves lie over what it reads, and its last round is short.
  cases.push_back({"deep_first_int8",
                   on(
                       {3, 100, 1408},
                       [](const Value& x) {
                         const Value normed = layer_norm(integer_dense(x, 7, 320));
                         return integer_dense(to_codes(normed, DType::int8, 0), 0, 192);
                       },
                       DType::uint8),
                   Precision::int8, 1e-2});
  // Without an epsilon, the rows of padding become NaN, and then the zero point.
  cases.push_back({"blank_rows_int8",
                   on(
                       {2, 150, 256},
                       [](const Value& x) {
                         Tensor mask(DType::float32, {150, 1});
                         std::ranges::fill(mask.values<float>().first(100), 1);
                         const Value normed = layer_norm(cast(x, DType::float32) * mask, {}, {}, 0);
                         const Value wide = integer_dense(to_codes(normed, DType::int8, 3), 3, 256);
                         return integer_dense(to_codes(wide, DType::int8, 0), 0, 192);
                       },
                       DType::int8),
                   Precision::int8, 1e-2});
  // The rows lie far from 0, on numbers that FP16 holds. The last layer's warpgroups have unequal shares.
  cases.push_back({"leading_norm_int8",
                   on(
                       {2, 150, 256},
                       [](const Value& x) {
                         const Value wide = relu(integer_dense(
                             to_codes(layer_norm(cast(x, DType::float32) / 64 + 20), DType::int8, 3), 3, 1024));
                         const Value narrow = integer_dense(to_codes(wide, DType::uint8, 0), 0, 448);
                         return matmul(narrow, constant(x, weights({448, 40}, 448)));
                       },
                       DType::int8),
                   Precision::int8, 1e-2});
  for (const int64_t width : {384, 1024}) {
    cases.push_back({width == 384 ? "norm_and_narrow_layer_int8" : "norm_and_wide_layer_int8",
                     on(
                         {2, 150, width},
                         [](const Value& x) {
                           const Value normed = layer_norm(cast(x, DType::float32) / 64);
                           return integer_dense(to_codes(normed, DType::int8, 3), 3, 576);
                         },
                         DType::int8),
                     Precision::int8, 1e-2});
  }
  cases.push_back({"rough_gelu_int8",
                   on(
                       {90, 200},
                       [](const Value& x) {
                         return quantize(gelu(integer_dense(x, 7, 136)), Tensor::scalar(0.0051F),
                                         Tensor::scalar<uint8_t>(40));
                       },
                       DType::uint8),
                   Precision::int8, 1});
  return cases;
}

}  // namespace ingot::test
