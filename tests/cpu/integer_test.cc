// Integer layers must equal the reference bit for bit.
#include <bit>
#include <numeric>

#include "cpu/harness.h"

namespace ingot::test {
namespace {

constexpr DType kByteTypes[] = {DType::uint8, DType::int8};

Tensor filled(DType dtype, const Shape& shape, int value) {
  return Tensor::of(shape, std::vector<int>(element_count(shape), value)).cast(dtype);
}

enum class ZeroPoints : uint8_t { input, both };

Value integer_conv(const ConvCase& test, DType input, DType weights, ZeroPoints zero_points) {
  const Value x = channels_first(new_input(test.input, input));
  std::vector<Value> inputs = {x, random_constant(x, test.weight_shape(), weights)};
  inputs.push_back(random_constant(x, {}, input));
  if (zero_points == ZeroPoints::both) inputs.push_back(random_constant(x, {test.outputs}, weights));
  return channels_last(add_op(Op::ConvInteger, inputs, test.attributes()));
}

Value to_real(const Value& sums) {
  const Shape columns = {sums.shape().back()};
  const Value scaled = cast(sums, DType::float32) * random_constant(sums, columns, DType::float32, 1e-4);
  return scaled + random_constant(sums, columns);
}

Value to_bytes(const Value& real, DType dtype, float scale = 0.0371F) {
  return quantize(real, Tensor::scalar(scale), filled(dtype, {}, dtype == DType::int8 ? -7 : 101));
}

TEST(CpuInteger, ConvolutionsAreExact) {
  const std::vector<ConvCase> cases = {
      {{1, 9, 7, 64}, 70},
      {{1, 5, 3, 13}, 5},
      {{2, 13, 11, 3}, 20, {7, 7}, {2, 2}, {3, 3, 3, 3}},
      {{1, 6, 5, 68}, 33, {3, 3}, {1, 1}, {1, 1, 1, 1}},
      {{1, 6, 6, 24}, 48, {3, 2}, {2, 1}, {0, 2, 1, 0}, {1, 2}, 6},
      {{1, 4, 5, 16}, 40, {1, 1}, {1, 1}, {0, 0, 0, 0}, {1, 1}, 2},
      {{1, 5, 23, 37}, 37, {3, 3}, {1, 1}, {1, 1, 1, 1}, {1, 1}, 37},
      {{2, 7, 20, 16}, 16, {3, 3}, {2, 2}, {0, 0, 1, 1}, {1, 1}, 16},
      {{1, 6, 9, 9}, 9, {5, 5}, {1, 1}, {2, 2, 2, 2}, {1, 1}, 9},
      {{1, 9, 35, 21}, 21, {5, 5}, {2, 2}, {1, 2, 2, 2}, {1, 1}, 21},
      {{1, 12, 24, 35}, 35, {7, 7}, {1, 1}, {3, 3, 3, 3}, {2, 1}, 35},
      {{1, 9, 12, 18}, 18, {7, 7}, {2, 2}, {3, 3, 3, 3}, {1, 1}, 18},
  };
  for (const ConvCase& test : cases) {
    for (const DType input : kByteTypes) {
      EXPECT_TRUE(runs_right(integer_conv(test, input, DType::int8, ZeroPoints::input), {"int8"})) << test.text();
      EXPECT_TRUE(runs_right(integer_conv(test, input, input, ZeroPoints::both), {"int8"})) << test.text();
    }
  }
}

TEST(CpuInteger, ProductsLargeEnoughForAMatrixUnit) {
  std::vector<ConvCase> cases = {{{1, 7, 8, 72}, 90, {3, 3}, {2, 1}, {1, 1, 1, 1}},
                                 {{1, 9, 9, 272}, 96, {2, 2}, {2, 2}, {0, 0, 1, 1}, {2, 2}, 2}};
  for (const auto& [rows, depth, columns] : kMatrixUnitShapes) cases.push_back({{1, 1, rows, 2 * depth}, columns});
  for (const ConvCase& test : cases) {
    for (const DType input : kByteTypes)
      EXPECT_TRUE(runs_right(integer_conv(test, input, DType::int8, ZeroPoints::input), {"int8"})) << test.text();
    EXPECT_TRUE(runs_right(integer_conv(test, DType::uint8, DType::uint8, ZeroPoints::both), {"int8"})) << test.text();
  }
}

TEST(CpuInteger, LeavesOutPaddingOnlyIfItIsZero) {
  for (const ConvCase& test : kPaddedPictures) {
    for (const int zero_point : {0, 3}) {
      const auto sums = [&] {
        const Value x = channels_first(new_input(test.input, DType::uint8));
        return channels_last(add_op(Op::ConvInteger,
                                    {x, random_constant(x, test.weight_shape(), DType::int8),
                                     x.graph().constant(filled(DType::uint8, {}, zero_point))},
                                    test.attributes()));
      };
      EXPECT_TRUE(runs_right(sums(), {"int8 direct"})) << test.text();
      const Value y = to_real(sums());
      const Value other = dequantize(y.graph().input("other", y.shape(), DType::uint8), Tensor::scalar(0.1F));
      EXPECT_TRUE(runs_right(to_bytes(y + other, DType::uint8, 0.3F), {"int8 direct"})) << test.text();
    }
  }
}

TEST(CpuInteger, ExtremesDoNotSaturate) {
  for (const DType input : kByteTypes) {
    for (const DType weights : kByteTypes) {
      for (const bool opposite : {false, true}) {
        const auto lowest = [](DType dtype) { return dtype == DType::int8 ? -128 : 0; };
        const Value x = new_input({3, 1027}, input);
        Graph graph = x.graph();
        const Value sums = add_op(
            Op::MatMulInteger, {x, graph.constant(filled(weights, {1027, 18}, lowest(weights) + (opposite ? 0 : 255))),
                                graph.constant(filled(input, {}, lowest(input))),
                                graph.constant(filled(weights, {}, lowest(weights) + (opposite ? 255 : 0)))});
        EXPECT_TRUE(runs_right(sums, {"int8 gemm", 0, {filled(input, x.shape(), lowest(input) + 255)}}));
      }
    }
  }
}

Value sums_of_bytes(const ConvCase& test, const Tensor& weights) {
  const Value x = channels_first(new_input(test.input, DType::uint8));
  return channels_last(add_op(Op::ConvInteger, {x, x.graph().constant(weights)}, test.attributes()));
}

TEST(CpuInteger, AFewLargeWeightsDoNotSaturate) {
  for (const ConvCase& test :
       {ConvCase{{1, 9, 7, 200}, 70}, ConvCase{{1, 6, 5, 128}, 42, {3, 2}, {2, 1}, {1, 1, 1, 0}, {1, 1}, 2}}) {
    for (const int64_t every : {1999, 1'000'000}) {
      Tensor weights = random_tensor(test.weight_shape(), 1, DType::float32, 60).cast(DType::int8);
      const std::span values = weights.values<int8_t>();
      // Each run covers neighbouring channels.
      for (int64_t i = 0; i + 13 < weights.size(); i += every) std::fill_n(&values[i], 13, i % 2 == 0 ? 127 : -128);
      const Value sums = sums_of_bytes(test, weights);
      EXPECT_TRUE(runs_right(sums, {"int8", 0, {filled(DType::uint8, test.input, 255)}})) << test.text();
      EXPECT_TRUE(runs_right(to_bytes(to_real(sums), DType::int8), {"int8"})) << test.text();
    }
  }
}

TEST(CpuInteger, WeightsOfSevenBitsDoNotSaturate) {
  for (const ConvCase& test : {ConvCase{{1, 9, 7, 200}, 70}, ConvCase{{1, 1, 1, 203}, 21}, ConvCase{{1, 3, 1, 396}, 8},
                               ConvCase{{1, 6, 5, 128}, 42, {3, 2}, {2, 1}, {1, 1, 1, 0}, {1, 1}, 2},
                               ConvCase{{1, 6, 5, 68}, 19, {2, 3}, {2, 2}, {1, 1, 1, 0}, {1, 2}}}) {
    for (const int64_t every : {97, 1999, 1'000'000}) {
      Tensor weights = random_tensor(test.weight_shape(), 1, DType::float32, 32).cast(DType::int8);
      const std::span values = weights.values<int8_t>();
      for (int64_t i = 0; i + 43 < weights.size(); i += every) std::fill_n(&values[i], 43, i % 2 == 0 ? 64 : -64);
      const Value sums = sums_of_bytes(test, weights);
      EXPECT_TRUE(runs_right(sums, {"int8", 0, {filled(DType::uint8, test.input, 255)}})) << test.text();
      EXPECT_TRUE(runs_right(sums, {"int8"})) << test.text();
    }
  }
}

TEST(CpuInteger, AFewLargeInputsDoNotSaturate) {
  for (const ConvCase& test :
       {ConvCase{{1, 19, 17, 200}, 70}, ConvCase{{1, 30, 9, 22}, 5}, ConvCase{{1, 30, 9, 20}, 33},
        ConvCase{{1, 16, 15, 68}, 42, {3, 2}, {2, 1}, {1, 1, 1, 0}},
        ConvCase{{1, 21, 19, 3}, 24, {7, 7}, {2, 2}, {3, 3, 3, 3}}}) {
    for (const int64_t every : {41, 1013, 5003}) {
      Tensor input = random_tensor(test.input, 2, DType::uint8);
      const std::span values = input.values<uint8_t>();
      for (uint8_t& value : values) value /= 2;
      for (int64_t i = input.size() - 3; i >= 0; i -= every) std::fill_n(&values[i], 3, 255 - i % 3 * 63);
      Tensor weights = random_tensor(test.weight_shape(), 1, DType::int8);
      for (int8_t& weight : weights.values<int8_t>())
        weight = weight < -40 ? INT8_MIN : weight > 40 ? INT8_MAX : weight;
      const Value sums = sums_of_bytes(test, weights);
      EXPECT_TRUE(runs_right(sums, {"int8", 0, {input}})) << test.text() << " " << every;
    }
  }
}

TEST(CpuInteger, EveryWinogradTileAndSchedule) {
  for (const int side : {4, 6}) {
    for (const DType input : kByteTypes) {
      for (const bool cooperative : {false, true}) {
        const Expected expected{"int8 winograd", 0, {}, forced_winograd({side, side - 2, 3, cooperative})};
        const ConvCase padded{{2, 9, 13, 37}, cooperative ? 70 : 9, {3, 3}, {1, 1}, {1, 9, 2, 0}};
        const ZeroPoints zero_points = side == 4 ? ZeroPoints::both : ZeroPoints::input;
        EXPECT_TRUE(runs_right(integer_conv(padded, input, DType::int8, zero_points), expected)) << padded.text();
        const ConvCase dilated{{1, 12, 17, 6}, 18, {3, 3}, {1, 1}, {2, 3, 2, 1}, {2, cooperative ? 3 : 1}};
        const Value real = to_real(integer_conv(dilated, input, DType::int8, zero_points));
        EXPECT_TRUE(runs_right(to_bytes(cooperative ? relu(real) : leaky_relu(real, 0.25), input), expected));
      }
    }
  }
}

TEST(CpuInteger, WinogradStopsShortOfOverflow) {
  struct Case {
    int64_t channels;
    int weight;
    std::string kernel;
  };
  // F(4,3) holds weights up to 227 and sums below 2^25, and F(2,3) sums below 2^29.
  for (const Case& test : {Case{64, 227, "F(4,3)"}, Case{96, 228, "F(2,3)"}, Case{114, 128, "F(4,3)"},
                           Case{115, 128, "F(2,3)"}, Case{917, 255, "F(2,3)"}, Case{918, 255, "direct"}}) {
    const Value x = new_input({1, 14, 14, test.channels}, DType::uint8);
    const Value weights = x.graph().constant(filled(DType::uint8, {96, test.channels, 3, 3}, test.weight));
    const Value sums = add_op(Op::ConvInteger, {channels_first(x), weights});
    EXPECT_TRUE(runs_right(channels_last(sums), {test.kernel, 0, {filled(DType::uint8, x.shape(), 255)}}))
        << test.channels;
  }
}

TEST(CpuInteger, RequantisesAsTheReferenceDoes) {
  const ConvCase dense{{1, 15, 14, 24}, 83};
  const ConvCase depthwise{{1, 9, 16, 70}, 70, {3, 3}, {1, 1}, {1, 1, 1, 1}, {1, 1}, 70};
  for (const ConvCase& test : {dense, depthwise}) {
    for (const DType dtype : kByteTypes) {
      const auto real = [&] { return to_real(integer_conv(test, dtype, DType::int8, ZeroPoints::input)); };
      EXPECT_TRUE(runs_right(clip(real(), -1, 1), {"int8"}));
      for (const float step : {0.005F, 2e-4F, 1e-11F}) EXPECT_TRUE(runs_right(to_bytes(real(), dtype, step), {"int8"}));
      EXPECT_TRUE(runs_right(to_bytes(clip(real(), -0.5, 1), dtype), {"int8"}));
      EXPECT_TRUE(runs_right(to_bytes(leaky_relu(real(), 0.25), dtype), {"int8"}));
      const Value y = real();
      const Value other =
          dequantize(y.graph().input("other", y.shape(), dtype), Tensor::scalar(0.013F), filled(dtype, {}, 9));
      EXPECT_TRUE(runs_right(to_bytes(relu(y + other), dtype), {"int8"}));
    }
  }
}

/// As a model that comes quantised has it: the product's result is rounded before the sum.
Value with_rounded_residual(const Value& real, DType inner, DType other, float undoing_scale = 0.0123F) {
  const Tensor zero = filled(inner, {}, inner == DType::int8 ? -7 : 101);
  const Value codes = real.graph().input("other", real.shape(), other);
  return dequantize(to_bytes(real, inner, 0.0123F), Tensor::scalar(undoing_scale), zero) +
         dequantize(codes, Tensor::scalar(0.013F), filled(other, {}, 9));
}

TEST(CpuInteger, AddsAResidualAfterARounding) {
  const auto has_layers = [](size_t count) {
    return [count](cpu::CpuSegment& segment, const cpu::Target&) {
      const auto is_sum = [](const Layer& layer) { return layer.is<work::Map>(); };
      EXPECT_EQ(std::ranges::count_if(segment.schedule.layers, is_sum), count);
    };
  };
  const std::vector<ConvCase> cases = {{{1, 5, 7, 24}, 147},
                                       {{1, 1, 1, 8}, 64},
                                       {{1, 13, 12, 64}, 64, {3, 3}, {1, 1}, {1, 1, 1, 1}},
                                       {{1, 5, 9, 70}, 70, {3, 3}, {1, 1}, {1, 1, 1, 1}, {1, 1}, 70}};
  for (const ConvCase& test : cases) {
    const auto real = [&] { return to_real(integer_conv(test, DType::uint8, DType::int8, ZeroPoints::input)); };
    for (const DType first : kByteTypes) {
      for (const DType second : kByteTypes) {
        const Expected joined{"int8", 0, {}, has_layers(0)};
        EXPECT_TRUE(runs_right(to_bytes(relu(with_rounded_residual(real(), first, second)), second), joined));
        const Value sum = with_rounded_residual(clip(real(), -0.5, 1), first, second);
        EXPECT_TRUE(runs_right(quantize(sum, Tensor::scalar(0.007F), filled(first, {}, 0)), joined)) << test.text();
      }
    }
    const Expected apart{"int8", 0, {}, has_layers(1)};
    const DType type = DType::uint8;
    EXPECT_TRUE(runs_right(to_bytes(with_rounded_residual(real(), type, type, 0.02F), type), apart));
    EXPECT_TRUE(runs_right(with_rounded_residual(real(), type, type), apart));
  }
}

/// [256, columns], whose row i is i times `scale`, plus the bias.
Value counting_product(float scale, const std::vector<float>& bias) {
  const Value x = new_input({256, 1}, DType::uint8);
  const int64_t columns = std::ssize(bias);
  const Value sums = add_op(Op::MatMulInteger, {x, x.graph().constant(filled(DType::int8, {1, columns}, 1))});
  return cast(sums, DType::float32) * scale + x.graph().constant(Tensor::of({columns}, bias));
}

/// Bytes that count up, and wrap around.
Tensor counting(DType dtype, const Shape& shape) {
  Tensor bytes = filled(dtype, shape, 0);
  std::iota(static_cast<uint8_t*>(bytes.data()), static_cast<uint8_t*>(bytes.data()) + bytes.size(), 0);
  return bytes;
}

TEST(CpuInteger, RoundsEveryPairOfProductAndResidual) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    const Tensor random = random_tensor({3}, seed);
    // Round steps make many ties.
    const auto step = [&](int i) {
      return seed % 6 == 0 ? 0.01F * static_cast<float>(1 + (i >> 1))
                           : 0.01F + std::abs(random.values<float>()[i]) / 20;
    };
    const DType dtype = kByteTypes[seed % 2];
    const Value real = counting_product(step(0), std::vector(256, -101 * step(0)));
    const Value codes = real.graph().input("other", real.shape(), dtype);
    const Value sum =
        dequantize(to_bytes(real, DType::uint8, step(0)), Tensor::scalar(step(0)), filled(DType::uint8, {}, 101)) +
        dequantize(codes, Tensor::scalar(step(1)), filled(dtype, {}, seed % 4 < 2 ? 0 : 77));
    EXPECT_TRUE(runs_right(to_bytes(sum, dtype, step(2)),
                           {"int8 gemm", 0, {counting(DType::uint8, {256, 1}), counting(dtype, real.shape())}}))
        << seed;
  }
}

TEST(CpuInteger, RoundsTheFloatsAroundEveryTie) {
  for (const float step : {0.0371F, 0.1F, 0.25F, 3.3e-5F, 0.99999994F}) {
    std::vector<float> bias;
    for (int below = -102; below < 154; ++below) {
      const auto tie = std::bit_cast<int32_t>((static_cast<float>(below) + 0.5F) * step);
      for (const int units : {-2, -1, 0, 1}) bias.push_back(std::bit_cast<float>(tie + units));
    }
    EXPECT_TRUE(runs_right(to_bytes(counting_product(step / 4096, bias), DType::uint8, step),
                           {"int8 gemm", 0, {counting(DType::uint8, {256, 1})}}))
        << step;
  }
}

TEST(CpuInteger, ActivatesAndScalesEachChannel) {
  const ConvCase dense{{1, 5, 7, 24}, 83};
  const ConvCase narrow{{1, 5, 7, 24}, 16};
  const ConvCase depthwise{{1, 9, 16, 70}, 70, {7, 7}, {1, 1}, {3, 3, 3, 3}, {1, 1}, 70};
  const std::function<Value(const Value&)> activations[] = {
      [](const Value& x) { return clip(x, 0, 6); }, [](const Value& x) { return x * sigmoid(x); },
      [](const Value& x) { return x * add_op(Op::HardSigmoid, {x}); },
      [](const Value& x) { return add_op(Op::Gelu, {x}); }};
  for (const ConvCase& test : {dense, narrow, depthwise}) {
    for (const auto& activation : activations) {
      const auto real = [&] {
        return activation(to_real(integer_conv(test, DType::uint8, DType::int8, ZeroPoints::input)));
      };
      EXPECT_TRUE(runs_right(real(), {"int8", 1e-6}));
      for (const DType dtype : kByteTypes) {
        // A function that is rounded otherwise than the reference's may land on the other side of a tie.
        EXPECT_TRUE(runs_right(to_bytes(real(), dtype), {"int8", 1.0 / 120}));
        const Value y = real();
        const Value factors = random_constant(y, {test.outputs}, DType::float32, 90);
        EXPECT_TRUE(runs_right(to_bytes(y * factors, dtype, 1), {"int8", 1.0 / 120}));
      }
    }
  }
}

TEST(CpuInteger, RescalesByComputedNumbers) {
  for (const int64_t columns : {1, 16, 83}) {
    for (int form = 0; form < 16; ++form) {
      const Value x = new_input({2, 29, 24}, DType::uint8);
      const auto given = [&](const char* name, const Shape& shape) { return x.graph().input(name, shape); };
      Value y = cast(add_op(Op::MatMulInteger, {x, random_constant(x, {24, columns}, DType::int8)}), DType::float32);
      if (form % 2 == 0) y = y + given("offsets", {columns}) * 1e4;
      y = y * (given("scales", {form % 3 == 0 ? 1 : columns}) * 1e-4);
      if (form % 4 < 2) y = y + random_constant(x, {columns});
      if (form % 8 < 4) y = y + given("residual", y.shape());
      if (form % 5 > 1) y = add_op(form % 5 == 2 ? Op::Relu : form % 5 == 3 ? Op::Gelu : Op::Tanh, {y});
      EXPECT_TRUE(runs_right(y, {"int8", 1e-6})) << columns << " " << form;
    }
  }
}

TEST(CpuInteger, QuantisesFloatsOfAnySize) {
  for (const Shape& shape : {Shape{7, 83}, Shape{40, 3}, Shape{2, 1500}}) {
    Tensor values = random_tensor(shape, 1, DType::float32, 9);
    const float odd[] = {NAN, INFINITY, -INFINITY, 3e38F, -3e38F, 0.5F, 1.5F, -2.5F};
    for (int64_t i = 0; i < values.size(); i += 5) values.values<float>()[i] = odd[i / 5 % std::size(odd)];
    for (const DType dtype : kByteTypes) {
      for (const float step : {1.0F, 0.0371F}) {
        const Value x = new_input(shape);
        const Value scaled = x * random_constant(x, {shape.back()}, DType::float32, 30);
        EXPECT_TRUE(runs_right(to_bytes(scaled, dtype, step), {"expression", 0, {values}}));
        EXPECT_TRUE(runs_right(to_bytes(new_input(shape), dtype, step), {"expression", 0, {values}}));
      }
      const Value x = new_input(shape);
      const Value steps = add_op(Op::Round, {x / random_constant(x, {shape.back()})});
      const Value codes = cast(steps + random_constant(x, {shape.back()}, DType::float32, 30), dtype);
      EXPECT_TRUE(runs_right(codes, {"expression", 0, {values}}));
    }
  }
}

TEST(CpuInteger, QuantisesByOneComputedScaleOrOneForEachRow) {
  for (const Shape& shape : {Shape{7, 83}, Shape{5, 300}, Shape{3, 1500}}) {
    for (const int64_t scales : {int64_t{1}, shape[0]}) {
      const Value x = new_input(shape);
      const Value scale = x.graph().input("scale", {scales, 1});
      const Value zero = x.graph().input("zero", {scales, 1});
      const std::vector<Tensor> given = {random_tensor(shape, 1, DType::float32, 60), random_tensor({scales, 1}, 3),
                                         random_tensor({scales, 1}, 2, DType::float32, 100)};
      EXPECT_TRUE(runs_right(cast(add_op(Op::Round, {x / scale}) + zero, DType::int8), {"expression", 0, given}));
      const Value y = new_input(shape);
      EXPECT_TRUE(runs_right(to_bytes(y * y.graph().input("gain", {scales, 1}), DType::uint8, 1), {"expression", 0}));
    }
  }
}

TEST(CpuInteger, MultipliesTwoActivations) {
  for (const DType left : kByteTypes) {
    for (const DType right : kByteTypes) {
      for (const int64_t depth : {1, 37, 64}) {
        const auto factors = [&] {
          const Value a = new_input({2, 1, 53, depth}, left);
          return std::pair(a, a.graph().input("b", {3, depth, 83}, right));
        };
        const auto [a, b] = factors();
        const Value sums =
            add_op(Op::MatMulInteger, {a, b, random_constant(a, {}, left), a.graph().input("zero", {}, right)});
        EXPECT_TRUE(runs_right(sums, {"int8 batched gemm", 0}));
        const auto [x, y] = factors();
        const auto real = [](const Value& codes) {
          return dequantize(codes, Tensor::scalar(0.02F), filled(codes.dtype(), {}, 9));
        };
        EXPECT_TRUE(runs_right(matmul(real(x), real(y)), {"int8 batched gemm", 1e-6}));
      }
    }
  }
}

TEST(CpuInteger, LooksFunctionsOfOneTensorUp) {
  for (const DType from : kByteTypes) {
    for (const DType to : kByteTypes) {
      const Value x = dequantize(new_input({67, 99}, from), Tensor::scalar(0.03F), filled(from, {}, 20));
      EXPECT_TRUE(runs_right(to_bytes(x * tanh(x) + 0.5, to), {"int8 table", 0}));
    }
  }
}

TEST(CpuInteger, RequantisesShortRowsTogether) {
  for (const int64_t columns : {4, 8, 16, 32, 64}) {
    for (const DType dtype : kByteTypes) {
      const Value y = to_real(integer_conv({{1, 7, 9, 12}, columns}, dtype, DType::int8, ZeroPoints::input));
      const Tensor zero = filled(dtype, {}, 0);
      const Value other = dequantize(y.graph().input("other", y.shape(), dtype), Tensor::scalar(0.013F), zero);
      EXPECT_TRUE(runs_right(quantize(relu(y + other), Tensor::scalar(0.02F), zero), {"int8 gemm"})) << columns;
    }
  }
}

TEST(CpuInteger, TiesGoToEven) {
  // Dividing by 6 is inexact as a product with the reciprocal, and every sixth sum is a tie.
  const Value x = new_input({300, 4}, DType::uint8);
  const Value sums = add_op(Op::MatMulInteger, {x, x.graph().constant(filled(DType::int8, {4, 65}, 1))});
  EXPECT_TRUE(runs_right(to_bytes(cast(sums, DType::float32), DType::int8, 6), {"int8 gemm"}));
}

TEST(CpuInteger, DepthwiseFeedsPointwise) {
  const ConvCase test{{1, 15, 15, 24}, 24, {3, 3}, {1, 1}, {1, 1, 1, 1}, {1, 1}, 24};
  const Value x = to_bytes(to_real(integer_conv(test, DType::uint8, DType::uint8, ZeroPoints::both)), DType::uint8);
  const Value sums = add_op(Op::MatMulInteger, {x, random_constant(x, {24, 40}, DType::uint8)});
  EXPECT_TRUE(runs_right(to_bytes(to_real(sums), DType::uint8), {"int8 depthwise + int8 gemm"}));
}

TEST(CpuInteger, PointwiseMakesTheLinesOfDepthwise) {
  const ConvCase test{{2, 90, 45, 8}, 27};
  const Value x = to_bytes(to_real(integer_conv(test, DType::uint8, DType::int8, ZeroPoints::both)), DType::uint8);
  const Value zero = x.graph().constant(Tensor::scalar(uint8_t{7}));
  const Value sums = add_op(Op::ConvInteger, {channels_first(x), random_constant(x, {27, 1, 3, 3}, DType::int8), zero},
                            {{"pads", Ints{1, 1, 1, 1}}, {"groups", 27}});
  EXPECT_TRUE(runs_right(channels_last(sums), {"int8 gemm + int8 depthwise"}));
}

TEST(CpuInteger, PoolsAndAddsBytes) {
  for (const DType dtype : kByteTypes) {
    const auto picture = [&] { return channels_first(new_input({2, 7, 6, 71}, dtype)); };
    EXPECT_TRUE(runs_right(channels_last(max_pool(picture(), {3}, {.strides = {2}, .pads = {1}})), {"pool"}));
    EXPECT_TRUE(runs_right(average_pool(picture(), {3}, {.strides = {2}, .pads = {1}}), {"pool"}));
    const Ints whole = {picture().shape()[2], picture().shape()[3]};
    EXPECT_TRUE(runs_right(max_pool(picture(), whole), {"reduce"}));
    EXPECT_TRUE(runs_right(average_pool(picture(), whole), {"reduce"}));
    EXPECT_TRUE(runs_right(reduce(picture(), Reduction::mean, {2, 3}), {"reduce"}));
    const Value real = dequantize(picture(), Tensor::scalar(0.02F), filled(dtype, {}, 3));
    EXPECT_TRUE(runs_right(to_bytes(real + real * real, dtype), {"[int8 table"}));
    Graph graph;
    const auto term = [&](const std::string& name, DType type, float scale) {
      return dequantize(graph.input(name, {37, 83}, type), Tensor::scalar(scale), filled(type, {}, 5));
    };
    const Value first = term("a", dtype, 0.031F);
    EXPECT_TRUE(runs_right(to_bytes(relu(first + term("b", DType::uint8, 0.017F)), dtype), {"int8 expression"}));
  }
}

TEST(CpuQuantize, RoundsTheTiesOfAnInputWithAScaleForEachChannel) {
  constexpr int64_t kChannels = 64, kSteps = 100;
  Tensor scales(DType::float32, {kChannels});
  Tensor halfway(DType::float32, {kSteps, kChannels});
  for (int64_t i = 0; i < halfway.size(); ++i) {
    const float scale = scales.values<float>()[i % kChannels] = static_cast<float>(6 + 4 * (i % kChannels));
    const int64_t step = i / kChannels;
    halfway.values<float>()[i] = (static_cast<float>(step) + 0.5F) * scale;
  }
  for (const bool is_rectified : {false, true}) {
    const Value x = new_input(halfway.shape());
    const Value zero = x.graph().constant(Tensor::scalar<uint8_t>(3));
    const Value codes =
        add_op(Op::Quantize, {is_rectified ? relu(x) : x, x.graph().constant(scales), zero}, {{attr::axis, 1}});
    EXPECT_TRUE(runs_right(codes, {.inputs = {halfway}}));
  }
}

}  // namespace
}  // namespace ingot::test
