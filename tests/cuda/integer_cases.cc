// Integer layers, and quantisation around them.
#include <random>

#include "cuda/case_parts.h"
#include "graph/rewriter.h"
#include "support/support.h"

namespace ingot::test {
namespace {

Value integer_conv(const Value& x, const Shape& shape, DType weight_type, int x_zero, int weight_zero,
                   const Attributes& attributes) {
  return add_op(Op::ConvInteger,
                {x, constant(x, random_tensor(shape, 5, weight_type)), scalar_like(x, x_zero),
                 constant(x, Tensor::scalar(weight_zero).cast(weight_type))},
                attributes);
}

Value requantize(const Value& sums, double scale) {
  const Value real =
      cast(sums, DType::float32) * weights({1, sums.shape()[1], 1, 1}) * scale + weights({1, sums.shape()[1], 1, 1});
  return quantize(relu(real), Tensor::scalar(0.5F), Tensor::scalar<uint8_t>(3));
}

/// By arithmetic that is exact.
Value to_bytes(const Value& sums, DType bytes, int zero, float step = 2048) {
  return quantize(cast(sums, DType::float32), Tensor::scalar(step), Tensor::scalar(zero).cast(bytes));
}

Value then_depthwise(const Value& sums, int64_t stride, DType bytes = DType::uint8) {
  const int zero = bytes == DType::uint8 ? 120 : -9;
  const int64_t channels = sums.shape()[1];
  return integer_conv(to_bytes(sums, bytes, zero), {channels, 1, 3, 3}, DType::uint8, zero, 100,
                      {{"pads", Ints{1, 1, 1, 1}}, {"strides", Ints{stride, stride}}, {"groups", channels}});
}

/// Pointwise convolutions with depthwise ones after them.
Builds integer_pairs() {
  using enum DType;
  const auto pair = [](const Shape& shape, DType type, int zero, int64_t outputs, DType weight_type, int weight_zero,
                       int64_t stride) {
    return on(
        shape,
        [=](const Value& x) {
          return then_depthwise(integer_conv(x, {outputs, shape[1], 1, 1}, weight_type, zero, weight_zero, {}), stride,
                                type);
        },
        type);
  };
  const auto stem = [](const Value& x) {
    return then_depthwise(
        integer_conv(x, {32, 3, 3, 3}, uint8, 128, 110, {{"pads", Ints{1, 1, 1, 1}}, {"strides", Ints{2, 2}}}), 1);
  };
  const auto many_offsets = [](const Value& x) {
    return then_depthwise(add_op(Op::ConvInteger, {x, constant(x, random_tensor({16, 32, 1, 1}, 5, uint8)),
                                                   scalar_like(x, 3), constant(x, random_tensor({16}, 6, uint8))}),
                          1);
  };
  return {
      {"pair", pair({2, 200, 14, 13}, int8, -3, 96, int8, 0, 1)},
      {"offset_pair", pair({2, 40, 31, 30}, uint8, 128, 72, uint8, 151, 2)},
      {"lowest_offset_pair", pair({1, 300, 7, 7}, uint8, 0, 66, uint8, 0, 1)},
      {"odd_pair", pair({1, 20, 9, 11}, int8, 0, 35, int8, 127, 1)},
      {"stem_pair", on({2, 3, 41, 38}, stem, uint8)},
      {"many_offsets", on({1, 32, 6, 5}, many_offsets, uint8)},
  };
}

/// Padding with a zero point, which the kernels' loads do not give.
Builds integer_borders() {
  using enum DType;
  const auto padded = [](const Shape& shape, const Shape& filters, const Attributes& window, bool pools = false) {
    return on(
        shape,
        [=](const Value& x) {
          const Value sums = integer_conv(x, filters, int8, 37, 0, window);
          return pools ? max_pool(to_bytes(sums, uint8, 128, 16384), {2, 2}, {.strides = {2}}) : sums;
        },
        uint8);
  };
  const Attributes same = {{"pads", Ints{1, 1, 1, 1}}};
  const auto sixteen_channels = [=](const Value& x) {
    const Value narrow = to_bytes(integer_conv(x, {16, 32, 1, 1}, int8, 0, 0, {}), uint8, 99);
    return integer_conv(narrow, {24, 16, 3, 3}, int8, 99, 0, Attributes(same).set("strides", Ints{2, 2}));
  };
  return {
      {"sliding_border", padded({2, 128, 5, 35}, {128, 128, 3, 3}, same)},
      {"pooled_border", padded({2, 48, 11, 12}, {40, 48, 3, 3}, same, true)},
      {"uneven_border", padded({2, 32, 17, 14}, {20, 32, 5, 2}, {{"pads", Ints{3, 0, 1, 4}}, {"strides", Ints{2, 3}}})},
      {"only_border",
       padded({3, 64, 4, 1}, {32, 32, 3, 3}, {{"pads", Ints{6, 5, 6, 5}}, {"dilations", Ints{6, 5}}, {"groups", 2}})},
      {"wide_border", on(
                          {2, 256, 9, 7},
                          [=](const Value& x) {
                            return to_bytes(integer_conv(x, {192, 256, 3, 3}, int8, 128, 0, same), int8, 0, 8192);
                          },
                          uint8)},
      {"eighty_channels", padded({2, 80, 19, 13}, {80, 80, 3, 3}, same)},
      {"sixteen_channels", on({2, 32, 21, 20}, sixteen_channels, uint8)},
  };
}

/// The end of a bottleneck, and the start of the next.
Value integer_tandem(const Value& x, const Value& residual_sums) {
  const auto real = [](const Value& codes) {
    return dequantize(codes, Tensor::scalar(0.5F), Tensor::scalar<int8_t>(3));
  };
  const Value residual = to_bytes(residual_sums, DType::int8, 3);
  const Value branch = to_bytes(integer_conv(x, {192, 64, 1, 1}, DType::int8, 7, 0, {}), DType::int8, 3);
  const Value wide = quantize(real(residual) + real(branch), Tensor::scalar(1.0F), Tensor::scalar<int8_t>(-5));
  x.graph().output("skip", integer_conv(wide, {8, 192, 2, 2}, DType::int8, -5, 0, {}));
  return to_bytes(integer_conv(wide, {128, 192, 1, 1}, DType::int8, -5, 0, {}), DType::uint8, 99);
}

Builds integer_products() {
  using enum DType;
  const Attributes padded = {{"pads", Ints{1, 1, 1, 1}}};
  const auto pooled_twice = [](const Value& x) {
    const Value once = max_pool(x, {3, 3}, {.strides = {1}, .pads = {1}});
    return concat({once, max_pool(once, {5, 5}, {.strides = {1}, .pads = {2}})}, 1);
  };
  const auto pooled_and_shuffled = [](const Value& x) {
    const Value split = reshape(max_pool(x, {2, 2}, {.strides = {2}}), {2, 4, 8, 3, 5});
    return transpose(split, {0, 1, 3, 4, 2});
  };
  return {
      {"pooled_twice", on({2, 32, 6, 10}, pooled_twice, uint8)},
      {"pooled_and_shuffled", on({2, 32, 6, 10}, pooled_and_shuffled, uint8)},
      {"tandem",
       on(
           {3, 64, 31, 29},
           [](const Value& x) {
             return integer_tandem(x, integer_conv(x, {192, 64, 3, 1}, int8, 7, 0, {{"pads", Ints{1, 0, 1, 0}}}));
           },
           uint8)},
      {"projecting_tandem",
       on(
           {3, 64, 31, 29},
           [](const Value& x) {
             const Value other = to_bytes(integer_conv(x, {128, 64, 1, 1}, int8, 7, 0, {}), int8, -9);
             x.graph().output("other", integer_conv(other, {8, 128, 2, 2}, int8, 0, 0, {}));
             return integer_tandem(x, integer_conv(other, {192, 128, 1, 1}, int8, -9, 0, {}));
           },
           uint8)},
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
      {"prime_groups", on(
                           {2, 528, 9, 7},
                           [=](const Value& x) {
                             return integer_conv(x, {264, 48, 3, 3}, int8, 7, 0, Attributes(padded).set("groups", 11));
                           },
                           uint8)},
      {"narrow_stem", on(
                          {2, 3, 19, 21},
                          [=](const Value& x) {
                            return integer_conv(x, {16, 3, 3, 3}, int8, 7, 0, padded);
                          },
                          uint8)},
      {"halving_stem",
       on(
           {2, 3, 37, 150},
           [=](const Value& x) {
             return integer_conv(x, {13, 3, 3, 3}, int8, 7, 0, Attributes(padded).set("strides", Ints{2, 2}));
           },
           uint8)},
      {"narrow_pieces",
       on(
           {3, 48, 20, 28},
           [=](const Value& x) {
             const Value small = to_bytes(integer_conv(x, {16, 48, 1, 1}, int8, 7, 0, {}), uint8, 7);
             const Value enlarged = add_op(Op::Resize, {small, constant(x, Tensor::of<float>({4}, {1, 1, 2, 2}))},
                                           {{attr::mode, "nearest"}});
             const Value other = x.graph().input("other", {3, 48, 40, 56}, uint8);
             const Value beside = to_bytes(integer_conv(other, {32, 48, 1, 1}, int8, 0, 0, {}), uint8, 7);
             return integer_conv(concat({enlarged, beside}, 1), {24, 48, 3, 3}, int8, 7, 0, padded);
           },
           uint8)},
      {"wide_stem",
       on(
           {2, 3, 45, 38},
           [](const Value& x) {
             return integer_conv(x, {64, 3, 7, 7}, int8, -9, 0, {{"pads", Ints{3, 3, 3, 3}}, {"strides", Ints{2, 2}}});
           },
           int8)},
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
      {"wide_depthwise",
       on(
           {1, 5, 20, 21},
           [](const Value& x) {
             return integer_conv(x, {5, 1, 19, 17}, uint8, -128, 0, {{"pads", Ints{1, 2, 3, 4}}, {"groups", 5}});
           },
           int8)},
      {"patches", on(
                      {2, 3, 30, 45},
                      [](const Value& x) {
                        return integer_conv(x, {40, 3, 14, 14}, int8, 9, 0,
                                            {{"strides", Ints{14, 14}}, {"pads", Ints{1, 2, 0, 0}}});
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
             return add_op(Op::MatMulInteger, {x, constant(x, random_tensor({70, 33}, 1, uint8)), scalar_like(x, 200)});
           },
           uint8)},
      {"two_activations",
       on(
           {2, 5, 7},
           [](const Value& x) {
             return add_op(Op::MatMulInteger, {x, x.graph().input("b", {7, 3}, int8), scalar_like(x, 4)});
           },
           uint8)},
  };
}

}  // namespace

GpuCase random_pair(unsigned seed) {
  std::minstd_rand engine(seed * 7919 + 1);
  const auto between = [&](int low, int high) { return low + static_cast<int>(engine() / 16 % (high - low + 1)); };
  const Shape shape = {between(1, 3), between(1, 300), between(7, 30), between(7, 30)};
  const Shape filters = {between(2, 100), 1, between(1, 7), between(1, 7)};
  const int weight_zero = between(0, 255);
  const Attributes window = {{"pads", Ints{between(0, 3), between(0, 3), between(0, 3), between(0, 3)}},
                             {"strides", Ints{between(1, 3), between(1, 3)}},
                             {"groups", filters[0]}};
  const auto body = [=](const Value& x) {
    const Value sums = integer_conv(x, {filters[0], shape[1], 1, 1}, DType::uint8, 128, weight_zero, {});
    return integer_conv(to_bytes(sums, DType::uint8, 77), filters, DType::int8, 77, 0, window);
  };
  return {"random_pair", on(shape, body, DType::uint8), Precision::int8, 0};
}

std::vector<GpuCase> integer_cases() {
  std::vector<GpuCase> cases;
  for (const Builds& group : {integer_products(), integer_pairs(), integer_borders()}) {
    for (const auto& [name, build] : group) cases.push_back({name + "_int8", build, Precision::int8, 0});
  }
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
             return quantize(add_op(Op::Pool, {y}, {{"kernel", Ints{2, 2}}, {"mode", "average"}}) - 99,
                             Tensor::scalar(1.0F), Tensor::scalar<int8_t>(-5));
           },
           DType::uint8),
       Precision::int8, 1});
  cases.push_back(
      {"gated_with_zero_point_int8",
       on(
           {3, 80, 17, 17},
           [](const Value& x) {
             const Value sums = integer_conv(x, {48, 80, 3, 3}, DType::int8, 99, 0, {{"pads", Ints{1, 1, 1, 1}}});
             const Tensor scales = random_tensor({1, 48, 1, 1}, 2).clone();
             const Value real =
                 cast(sums, DType::float32) * (x.graph().constant(scales) * 2e-5) + weights({1, 48, 1, 1});
             return quantize(real * sigmoid(real), Tensor::scalar(0.03F), Tensor::scalar<uint8_t>(9));
           },
           DType::uint8),
       Precision::int8, 1});
  // Many codes lie on ties, and the zero points are odd and even.
  cases.push_back({"other_steps_int8",
                   on(
                       {9, 256},
                       [](const Value& x) {
                         const auto real = [&](float step) {
                           return dequantize(x, Tensor::scalar(step), Tensor::scalar<int8_t>(0));
                         };
                         x.graph().output(quantize(real(0.031F), Tensor::scalar(0.05F), Tensor::scalar<uint8_t>(151)));
                         return quantize(real(0.035F), Tensor::scalar(0.07F), Tensor::scalar<int8_t>(-6));
                       },
                       DType::int8),
                   Precision::int8, 0});
  for (const Precision precision : {Precision::fp32, Precision::int8}) {
    cases.push_back({precision == Precision::fp32 ? "sums_on_ties_fp32" : "sums_on_ties_int8",
                     on(
                         {9, 256},
                         [](const Value& x) {
                           const auto real = [](const Value& codes) {
                             return dequantize(codes, Tensor::scalar(0.05F), Tensor::scalar<uint8_t>(111));
                           };
                           const Value sum = real(x) + real(x.graph().input("other", x.shape(), DType::uint8));
                           return quantize(sum, Tensor::scalar(0.1F), Tensor::scalar<uint8_t>(128));
                         },
                         DType::uint8),
                     precision, 0});
  }
  cases.push_back({"pixels_on_ties_int8",
                   on(
                       {9, 256},
                       [](const Value& x) {
                         const Tensor odd = Tensor::scalar<uint8_t>(3);
                         x.graph().output(quantize(cast(x, DType::float32) * 0.37F, Tensor::scalar(0.74F), odd));
                         const Value pixels = cast(x, DType::float32);
                         return quantize(pixels, Tensor::scalar(14.0F), Tensor::scalar<int8_t>(-6));
                       },
                       DType::uint8),
                   Precision::int8, 0});
  cases.push_back(
      {"moved_pixels_on_ties_int8",
       on(
           {2, 16, 12, 12},
           [](const Value& x) {
             const auto codes = [](const Value& real) {
               return quantize(real, Tensor::scalar(14.0F), Tensor::scalar<uint8_t>(3));
             };
             const Value pixels = cast(x, DType::float32);
             x.graph().output(codes(resize(pixels, {24, 36}, Interpolation::nearest)));
             x.graph().output(codes(add_op(Op::Pool, {pixels}, {{"kernel", Ints{2, 2}}, {"mode", "average"}})));
             x.graph().output(codes(pixels * 0.7F + 0.7F));
             return codes(max_pool(pixels, {2, 2}));
           },
           DType::uint8),
       Precision::int8, 0});
  cases.push_back({"pooled_whole_int8",
                   on(
                       {3, 72, 7, 9},
                       [](const Value& x) {
                         x.graph().output(max_pool(x, {7, 9}));
                         return add_op(Op::Pool, {x}, {{"kernel", Ints{7, 9}}, {"mode", "average"}});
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
