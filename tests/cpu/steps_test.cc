// The steps other than products.
#include <cmath>
#include <numeric>
#include <random>

#include "cpu/harness.h"

namespace ingot::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Tensor with_special_values(Tensor tensor, int64_t step) {
  int64_t position = 0;
  for (const float value : {0.0F, -0.0F, kInfinity, -kInfinity, kNan, 0.5F, -1.5F, 2.5F}) {
    tensor.values<float>()[position += step] = value;
  }
  return tensor;
}

TEST(CpuExpression, EveryFloatFunction) {
  for (int index = 0; index < static_cast<int>(Function::quantize); ++index) {
    const FunctionInfo& function = kFunctions[index];
    if (is_one_of(function.op, {Op::Not, Op::BitNot, Op::Cast, Op::And, Op::Or, Op::Xor, Op::ShiftLeft, Op::ShiftRight,
                                Op::Where})) {
      continue;
    }
    // The tolerance is relative to the largest result, so each range is tried by itself.
    for (const double range : {1e-4, 0.9, 12.0}) {
      Graph graph;
      Expected expected{"expression", 1e-6};
      for (int i = 0; i < function.arity; ++i) {
        graph.input(std::to_string(i), {3, 67});
        const Tensor values = random_tensor({3, 67}, i, DType::float32, range);
        expected.inputs.push_back(range > 1 ? with_special_values(values, 1 + i) : values);
      }
      EXPECT_TRUE(runs_right(add_op(function.op, graph.inputs()), expected))
          << function.identifier << " within " << range;
    }
  }
}

TEST(CpuExpression, RemaindersAreExactNearWholeQuotients) {
  const Tensor divisors = random_tensor({4000}, 1);
  Tensor dividends = random_tensor({4000}, 2, DType::float32, 3e4);
  for (int64_t i = 0; i < dividends.size(); ++i) {
    float& x = dividends.values<float>()[i];
    x = std::round(x) * divisors.values<float>()[i] * (i < 3000 ? 1.0F : 300.0F);
    if (i % 3 != 0) x = std::nextafter(x, i % 3 == 1 ? 0 : 2 * x);
  }
  const Value x = new_input(dividends.shape());
  EXPECT_TRUE(runs_right(add_op(Op::FMod, {x, x.graph().constant(divisors)}), {"expression", 0, {dividends}}));
}

TEST(CpuExpression, ExpCoversItsRange) {
  for (const float x : {-87.0F, -30.3F, 40.7F, 88.7F, 88.8F, -1e30F}) {
    EXPECT_TRUE(runs_right(exp(new_input({})), {"expression", 3e-7, {Tensor::scalar(x)}})) << x;
  }
}

TEST(CpuExpression, Broadcasts) {
  const std::vector<std::pair<Shape, Shape>> cases = {
      {{2, 3, 4, 5}, {5}},       {{2, 3, 4, 5}, {3, 1, 1}}, {{2, 3, 4, 5}, {2, 1, 1, 5}},
      {{2, 1, 4, 1}, {3, 1, 5}}, {{70, 1}, {70, 1}},        {{6, 7, 1}, {6, 1, 1}},
      {{3, 9001}, {9001}},       {{5000, 4}, {5000, 1}},    {{40000}, {1}}};
  for (const auto& [left, right] : cases) {
    const Value a = new_input(left);
    const Value b = a.graph().input("b", right);
    EXPECT_TRUE(runs_right((a - b) * b + a * 3.0, {"expression"})) << to_string(left) << to_string(right);
  }
}

TEST(CpuExpression, RandomSumsAndProductsOfNumbersForEachRow) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const Shape shape = {1 + trial % 5, std::array{9, 131, 300, 1100}[trial % 4]};
    Value x = new_input(shape);
    std::vector<Value> values = {x, x.graph().input("rows", {shape[0], 1}), x.graph().input("one", {1, 1}),
                                 x.graph().input("columns", {shape[1]}), scalar_like(x, 0.75)};
    for (int step = 0; step < 6; ++step) {
      const Op op = std::array{Op::Add, Op::Mul, Op::Sub, Op::Max}[random() % 4];
      const Value other = values[random() % values.size()];
      x = values.emplace_back(random() % 2 == 0 ? add_op(op, {x, other}) : add_op(op, {other, x}));
    }
    EXPECT_TRUE(runs_right(x, {"expression"})) << trial;
  }
}

TEST(CpuExpression, LogicAndCasts) {
  for (const DType dtype : {DType::float16, DType::float64, DType::int8, DType::uint8, DType::int32, DType::int64}) {
    const Value x = cast(new_input({5, 19}, dtype), DType::float32);
    const Value small = add_op(Op::Less, {x, scalar_like(x, 0.3)});
    const Value either = add_op(Op::Xor, {add_op(Op::Not, {small}), cast(x - 1.0, DType::boolean)});
    x.graph().output(add_op(Op::Or, {add_op(Op::And, {small, either}), add_op(Op::IsNaN, {x})}));
    EXPECT_TRUE(runs_right(cast(add_op(Op::Where, {either, x * 2.5, -x}), dtype), {"expression"})) << to_string(dtype);
  }
  const Tensor input = with_special_values(random_tensor({40}, 1, DType::float32, 200), 2);
  EXPECT_TRUE(runs_right(quantize(new_input({40}), Tensor::scalar(1.0F), Tensor::scalar<int8_t>(3)),
                         {"expression", 0, {input}}));
}

TEST(CpuPool, WindowsAtEveryEdge) {
  for (const char* mode : {"max", "average"}) {
    for (int variant = 0; variant < 8; ++variant) {
      const Value x = channels_first(new_input({2, 8, 11, 1 + 13 * variant}));
      const Attributes attributes = {{"mode", mode},
                                     {"kernel", Ints{3, 2 + variant % 3}},
                                     {"strides", Ints{2, 1 + variant % 3}},
                                     {"pads", Ints{1, variant % 2, 2, 1}},
                                     {"dilations", Ints{1, 1 + variant / 4}},
                                     {"ceil_mode", variant % 2},
                                     {"count_padding", variant / 2 % 2}};
      const Tensor input = with_special_values(random_tensor(x.graph().inputs()[0].shape(), 1), 17);
      EXPECT_TRUE(runs_right(channels_last(add_op(Op::Pool, {x}, attributes)), {"pool", kSumTolerance, {input}}))
          << to_string(attributes);
      const Value planes = new_input({2, 3, 40, 5 + 19 * variant});
      EXPECT_TRUE(runs_right(add_op(Op::Pool, {planes}, attributes),
                             {variant < 4 ? "plane pool" : "pool",
                              kSumTolerance,
                              {with_special_values(random_tensor(planes.shape(), 1), 17)}}))
          << to_string(attributes);
    }
  }
}

TEST(CpuIntegers, DivideAtTheEndsOfTheirRange) {
  const std::vector<int32_t> edges = {INT32_MIN, INT32_MIN + 1, -7,       -2, -1, 0, 1, 2, 3,
                                      46341,     INT32_MAX - 1, INT32_MAX};
  const Value a = new_input({12, 1}, DType::int32);
  const Value b = a.graph().input("b", {12}, DType::int32);
  EXPECT_TRUE(runs_right(a / b, {"", 0, {Tensor::of({12, 1}, edges), Tensor::of({12}, edges)}}));
}

TEST(CpuRows, Reductions) {
  for (const Reduction kind : {Reduction::sum, Reduction::mean, Reduction::max, Reduction::min}) {
    for (const Ints& axes : {Ints{0}, Ints{1}, Ints{2}, Ints{1, 2}, Ints{0, 1, 2}}) {
      EXPECT_TRUE(runs_right(reduce(new_input({3, 37, 83}), kind, axes), {"reduce", kSumTolerance})) << to_string(axes);
    }
    EXPECT_TRUE(runs_right(reduce(new_input({9, 21}), kind, {1}),
                           {"reduce", kSumTolerance, {with_special_values(random_tensor({9, 21}, 1), 20)}}));
  }
  EXPECT_TRUE(runs_right(reduce(new_input({3, 4, 5}), Reduction::sum, {0, 2}), {"reduce", kSumTolerance}));
}

TEST(CpuRows, LongReductionsStayAccurate) {
  // Added one by one in float32, these would be off by 1e-3.
  const Tensor tenths = Tensor::of({2, 100003, 2}, std::vector<float>(400012, 0.1F));
  EXPECT_TRUE(runs_right(reduce(new_input(tenths.shape()), Reduction::mean, {1}), {"reduce", 2e-5, {tenths}}));
  for (const Reduction kind : {Reduction::mean, Reduction::max}) {
    EXPECT_TRUE(runs_right(reduce(new_input({3, 701, 5}, DType::int8), kind, {1}), {"reduce"}));
  }
}

TEST(CpuRows, SoftmaxAndLayerNorm) {
  for (const int64_t length : {1, 5, 16, 70, 4200}) {
    for (const int axis : {0, 1, 2}) {
      const Shape shape = {2, 3, length};
      const Expected expected{"softmax", kSumTolerance, {random_tensor(shape, 1, DType::float32, 60)}};
      EXPECT_TRUE(runs_right(add_op(Op::Softmax, {new_input(shape)}, {{"axis", axis}, {"log", length % 2}}), expected));
      const Value normalized = add_op(Op::LayerNorm, {new_input(shape)}, {{"axis", axis}});
      EXPECT_TRUE(runs_right(axis == 0 ? normalized : normalized * random_tensor({length}, 2) + 1.0,
                             {"layer norm", kSumTolerance}));
    }
  }
}

TEST(CpuRows, SoftmaxKeepsEachRowToItself) {
  for (const auto& [log, length] : {std::pair(0, 37), {1, 37}, {0, 2}, {1, 8}}) {
    const Tensor input = with_special_values(random_tensor({500, length}, 1, DType::float32, 20), 101);
    const Value y = add_op(Op::Softmax, {new_input(input.shape())}, {{"axis", 1}, {"log", log}});
    EXPECT_TRUE(runs_right(y, {"softmax", kSumTolerance, {input}}));
  }
}

TEST(CpuRows, TopKAndArgMaxOrderTiesAndNans) {
  const Tensor input =
      with_special_values(random_tensor({4, 30, 3}, 1, DType::float32, 4).cast(DType::int8).cast(DType::float32), 11);
  for (const int largest : {0, 1}) {
    for (const int64_t k : {1, 4, 30}) {
      const TopK top = top_k(new_input(input.shape()), k, 1, largest != 0);
      top.values.graph().output(top.values);
      EXPECT_TRUE(runs_right(top.indices, {"top k", 0, {input}}));
    }
    for (const int last : {0, 1}) {
      const Attributes attributes = {{"axis", 1}, {"largest", largest}, {"last", last}};
      EXPECT_TRUE(runs_right(add_op(Op::ArgMax, {new_input(input.shape())}, attributes), {"top k", 0, {input}}));
      for (const int64_t every : {11, 180}) {
        const Tensor wide = with_special_values(
            random_tensor({2, 9, 83}, 2, DType::float32, 3).cast(DType::int8).cast(DType::float32), every);
        EXPECT_TRUE(runs_right(add_op(Op::ArgMax, {new_input(wide.shape())}, attributes), {"top k", 0, {wide}}));
      }
    }
  }
}

TEST(CpuRows, TopKOfLongRows) {
  Tensor rising(DType::float32, {1, 1003});
  std::iota(rising.values<float>().begin(), rising.values<float>().end(), -500.0F);
  const Tensor ties = random_tensor({3, 1003}, 2, DType::float32, 3).cast(DType::int8).cast(DType::float32);
  for (const Tensor& input : {random_tensor({3, 1003}, 1), with_special_values(ties, 97), rising,
                              Tensor(DType::float32, {1, 1003}), random_tensor({2, 1003, 2}, 3)}) {
    for (const bool largest : {false, true}) {
      for (const int64_t k : {2, 9, 100, 400, 1003}) {
        const TopK top = top_k(new_input(input.shape()), k, 1, largest);
        top.values.graph().output(top.values);
        EXPECT_TRUE(runs_right(top.indices, {"top k", 0, {input}})) << k;
      }
    }
  }
}

TEST(CpuMovement, Transposes) {
  for (const DType dtype : {DType::float32, DType::uint8, DType::int64}) {
    for (const Shape& shape : {Shape{2, 3, 9, 37}, Shape{3, 2, 5, 7}, Shape{1, 70, 41, 6}}) {
      for (const Ints& order : {Ints{0, 2, 3, 1}, Ints{0, 3, 1, 2}, Ints{0, 2, 1, 3}, Ints{3, 2, 1, 0}}) {
        EXPECT_TRUE(runs_right(transpose(new_input(shape, dtype), order), {"copy"})) << to_string(order);
      }
    }
  }
}

TEST(CpuMovement, SlicesConcatsAndExpands) {
  for (const DType dtype : {DType::float32, DType::int16}) {
    const Value x = new_input({4, 9, 10}, dtype);
    x.graph().output(slice(slice(x, 2, 8, -100, -3), 1, 1, 8, 2));
    x.graph().output(concat({x, slice(x, 2, 3, 4), random_constant(x, {4, 9, 2}, dtype)}, 2));
    x.graph().output(add_op(Op::Expand, {slice(x, 1, 2, 3), ints_like(x, {2, 4, 5, 10})}));
    EXPECT_TRUE(runs_right(reshape(x, {360}), {"copy"}));
  }
}

TEST(CpuMovement, Pads) {
  for (const std::string mode : {"constant", "reflect", "edge", "wrap"}) {
    for (const Ints& pads : {Ints{0, 2, 0, 0, 1, 0}, Ints{1, 0, 3, 0, 2, 1}, Ints{0, -1, 2, 1, 2, -3}}) {
      const Value x = new_input({2, 4, 7});
      std::vector<Value> inputs = {x, ints_like(x, pads)};
      if (mode == "constant" && pads[0] == 0) inputs.push_back(scalar_like(x, 2.5));
      EXPECT_TRUE(runs_right(add_op(Op::Pad, inputs, {{"mode", mode}}), {mode == "constant" ? "copy" : "remap"}))
          << mode << to_string(pads);
    }
  }
}

TEST(CpuMovement, Gathers) {
  for (const int axis : {0, 1, 2}) {
    const Value x = new_input({4, 5, 6});
    const Value picked = gather(x, x.graph().input("indices", {3}, DType::int64), axis);
    EXPECT_TRUE(runs_right(picked, {"gather", 0, {random_tensor(x.shape(), 1), Tensor::of<int64_t>({3}, {3, -4, 0})}}));
  }
}

TEST(CpuMovement, Resizes) {
  for (const Interpolation mode : {Interpolation::nearest, Interpolation::linear, Interpolation::cubic}) {
    for (const Ints& sizes : {Ints{13, 4}, Ints{6, 20}, Ints{12, 14}}) {
      const Expected expected{mode == Interpolation::nearest ? "remap" : "resize", kSumTolerance};
      EXPECT_TRUE(runs_right(resize(new_input({2, 3, 6, 7}), sizes, mode), expected));
      const Value picture = ConvCase{{2, 6, 7, 2}, 19}.build();
      EXPECT_TRUE(runs_right(channels_last(resize(picture, sizes, mode, Coordinates::align_corners)), expected));
    }
  }
}

TEST(CpuSteps, LayerNormFarFromZero) {
  const Tensor input = evaluate(Op::Add, {random_tensor({5, 77}, 1), Tensor::scalar(3e6F)})[0];
  EXPECT_TRUE(runs_right(layer_norm(new_input(input.shape())), {"layer norm", kSumTolerance, {input}}));
}

TEST(CpuSteps, TheMeanOfEqualWholeNumbersIsExact) {
  std::vector<float> values(size_t{21} * 200);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 200);
  const Tensor input = Tensor::of({1, 7, 3, 200}, values);
  const Value y = average_pool(channels_first(new_input(input.shape())), {7, 2}, {.strides = {1}});
  EXPECT_TRUE(runs_right(y, {"pool", 0, {input}}));
}

TEST(CpuSteps, ResizeIgnoresAnInfinityThatHasNoWeight) {
  const Tensor input = Tensor::of<float>({1, 1, 1, 3}, {1, INFINITY, 2});
  EXPECT_TRUE(runs_right(resize(new_input(input.shape()), {1, 9}), {"resize", 0, {input}}));
}

TEST(CpuScatter, GivesEachThreadItsOwnPartOfTheResult) {
  // The rows cross from one thread's part to the next, and then come again.
  Ints rows = axis_range(90, 230);
  rows.insert(rows.end(), {0, -1, 100, 100, 99, 200});
  const Tensor places = Tensor::of({std::ssize(rows), 1}, rows);
  for (const char* reduction : {"none", "add"}) {
    for (const bool is_constant : {true, false}) {
      const Value x = new_input({301, 200});
      const Value updates = x.graph().input("new", {std::ssize(rows), 200});
      const Value indices =
          is_constant ? x.graph().constant(places) : x.graph().input("at", places.shape(), DType::int64);
      Expected expected{{"scatter"}};
      if (!is_constant) expected.inputs = {random_tensor(x.shape(), 1), random_tensor(updates.shape(), 2), places};
      EXPECT_TRUE(runs_right(add_op(Op::ScatterND, {x, indices, updates}, {{attr::reduction, reduction}}), expected));
    }
  }
}

TEST(CpuScatter, AssignsToSlicesAtConstantIndices) {
  for (const DType dtype : {DType::float32, DType::uint8}) {
    for (const int64_t step : {1, -1}) {
      // The last row is written twice, and the first is counted from the end.
      Ints tuples;
      for (const int64_t row : {-5, 2, 3, 3}) {
        for (int64_t i = 0; i < 20; ++i) tuples.insert(tuples.end(), {row, 20 + step * i});
      }
      for (const Shape& rest : {Shape(), Shape{3}}) {
        Shape shape = {5, 40};
        Shape updates = {4, 20};
        for (Shape* each : {&shape, &updates}) each->insert(each->end(), rest.begin(), rest.end());
        const Value x = new_input(shape, dtype);
        const Value indices = x.graph().constant(Tensor::of({4, 20, 2}, tuples));
        EXPECT_TRUE(
            runs_right(add_op(Op::ScatterND, {x, indices, x.graph().input("new", updates, dtype)}), {"scatter"}));
      }
    }
  }
}

}  // namespace
}  // namespace ingot::test
