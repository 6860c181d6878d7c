// Integer layers, and quantisation around them.
#include "cuda/case_parts.h"
#include "graph/rewriter.h"
#include "support/support.h"

namespace ingot::test {
namespace {

Value integer_conv(const Value& x, const Shape& shape, DType weight_type, int x_zero, int weight_zero,
                   const Attributes& attributes) {
  return add_op("ConvInteger",
                {x, constant(x, random_tensor(shape, 5, weight_type)), scalar_like(x, x_zero),
                 constant(x, Tensor::scalar(weight_zero).cast(weight_type))},
                attributes);
}

Value requantize(const Value& sums, double scale) {
  const Value real =
      cast(sums, DType::float32) * weights({1, sums.shape()[1], 1, 1}) * scale + weights({1, sums.shape()[1], 1, 1});
  return quantize(relu(real), Tensor::scalar(0.5F), Tensor::scalar<uint8_t>(3));
}

Builds integer_products() {
  using enum DType;
  const Attributes padded = {{"pads", Ints{1, 1, 1, 1}}};
  return {
      {"unsigned", on(
                       {3, 160, 15, 14},
                       [=](const Value& x) {
                         return integer_conv(x, {128, 160, 3, 3}, int8, 0, 0, padded);
                       },
                       uint8)},
      {"sliding", on(
                      {3, 128, 5, 35},
                      [=](const Value& x) {
                        return integer_conv(x, {128, 128, 3, 3}, uint8, 0, 100, padded);
                      },
                      uint8)},
      {"signed", on(
                     {2, 40, 9, 9},
                     [=](const Value& x) {
                       return integer_conv(x, {50, 40, 3, 3}, int8, -7, 0, padded);
                     },
                     int8)},
      {"stem",
       on(
           {2, 3, 21, 20},
           [](const Value& x) {
             return integer_conv(x, {64, 3, 5, 5}, int8, 7, 0, {{"pads", Ints{2, 2, 2, 2}}, {"strides", Ints{2, 2}}});
           },
           uint8)},
      {"narrow", on(
                     {2, 48, 19, 9},
                     [=](const Value& x) {
                       return integer_conv(x, {64, 48, 3, 3}, int8, 0, 0, padded);
                     },
                     int8)},
      {"zero_points", on(
                          {2, 3, 12, 12},
                          [=](const Value& x) {
                            return integer_conv(x, {32, 3, 3, 3}, uint8, 128, 131, padded);
                          },
                          uint8)},
      {"depthwise", on(
                        {2, 24, 9, 9},
                        [=](const Value& x) {
                          return integer_conv(x, {24, 1, 3, 3}, uint8, 5, 100, Attributes(padded).set("groups", 24));
                        },
                        uint8)},
      {"volume", on(
                     {1, 2, 4, 5, 6},
                     [](const Value& x) {
                       return integer_conv(x, {3, 2, 2, 2, 2}, int8, 9, 1, {});
                     },
                     uint8)},
      {"dense",
       on(
           {37, 70},
           [](const Value& x) {
             return add_op("MatMulInteger", {x, constant(x, random_tensor({70, 33}, 1, uint8)), scalar_like(x, 200)});
           },
           uint8)},
      {"two_activations",
       on(
           {2, 5, 7},
           [](const Value& x) {
             return add_op("MatMulInteger", {x, x.graph().input("b", {7, 3}, int8), scalar_like(x, 4)});
           },
           uint8)},
  };
}

}  // namespace

std::vector<GpuCase> integer_cases() {
  std::vector<GpuCase> cases;
  for (const auto& [name, build] : integer_products()) cases.push_back({name + "_int8", build, Precision::int8, 0});
  // Float32 arithmetic in another order may round a value that lies on a tie the other way.
  cases.push_back(
      {"requantized_int8",
       on(
           {3, 64, 17, 17},
           [](const Value& x) {
             return max_pool(requantize(integer_conv(x, {256, 64, 2, 2}, DType::int8, 0, 0, {}), 1e-3), {2});
           },
           DType::uint8),
       Precision::int8, 1});
  cases.push_back(
      {"rectified_int8",
       on(
           {3, 64, 17, 17},
           [](const Value& x) {
             const Value sums = cast(integer_conv(x, {64, 64, 1, 1}, DType::int8, 0, 0, {}), DType::float32);
             const Tensor zero = Tensor::scalar<uint8_t>(0);
             const Value y =
                 quantize(relu(sums * 1e-3 + dequantize(x, Tensor::scalar(0.3F), zero)), Tensor::scalar(0.7F), zero);
             return quantize(add_op("Pool", {y}, {{"kernel", Ints{2, 2}}, {"mode", "average"}}) - 99,
                             Tensor::scalar(1.0F), Tensor::scalar<int8_t>(-5));
           },
           DType::uint8),
       Precision::int8, 1});
  cases.push_back({"pooled_whole_int8",
                   on(
                       {3, 72, 7, 9},
                       [](const Value& x) {
                         x.graph().output(max_pool(x, {7, 9}));
                         return add_op("Pool", {x}, {{"kernel", Ints{7, 9}}, {"mode", "average"}});
                       },
                       DType::int8),
                   Precision::int8, 1e-6});
  cases.push_back({"quantization",
                   on(
                       {7, 256},
                       [](const Value& x) {
                         const Value halves = cast(x, DType::float32) * 1.5;
                         x.graph().output(quantize(halves, Tensor::scalar(1.0F), Tensor::scalar<uint8_t>(0)));
                         x.graph().output(quantize(halves * 1e30, Tensor::scalar(1.0F), Tensor::scalar<uint8_t>(7)));
                         return quantize(halves, Tensor::scalar(1.0F), Tensor::scalar<int8_t>(-3));
                       },
                       DType::int8)});
  return cases;
}

}  // namespace ingot::test
