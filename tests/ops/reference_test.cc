// The corners of the reference operators that ONNX's tests do not reach.
#include <cmath>
#include <limits>

#include "base/shape.h"
#include "graph/graph.h"
#include "support/support.h"

namespace ingot::test {
namespace {

constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
constexpr int64_t kMost = std::numeric_limits<int64_t>::max();

Ints integer_result(Op op, const std::vector<Tensor>& inputs, const Attributes& attributes = {}) {
  return to_ints(evaluate(op, inputs, attributes).back());
}

TEST(Reference, IntegerArithmeticIsDefinedEverywhere) {
  const Tensor a = ints_tensor({-7, 7, 5, kLeast});
  const Tensor b = ints_tensor({2, -2, 0, -1});
  EXPECT_EQ(integer_result(Op::Div, {a, b}), (Ints{-3, -3, 0, kLeast}));
  EXPECT_EQ(integer_result(Op::Mod, {a, b}), (Ints{1, -1, 0, 0}));
  EXPECT_EQ(integer_result(Op::FMod, {a, b}), (Ints{-1, 1, 0, 0}));
  EXPECT_EQ(integer_result(Op::Pow, {a, b}), (Ints{49, 0, 1, 0}));
  EXPECT_EQ(integer_result(Op::Add, {ints_tensor({kMost, kMost - 2}), ints_tensor({1})}), (Ints{kLeast, kMost - 1}));
}

TEST(Reference, NaNIsTheLargestAndZerosAreEqual) {
  const Tensor x = Tensor::of<float>({4}, {-0.0F, NAN, 0.0F, -1});
  EXPECT_EQ(integer_result(Op::TopK, {x, ints_tensor({4})}), (Ints{1, 0, 2, 3}));
  EXPECT_EQ(integer_result(Op::TopK, {x, ints_tensor({4})}, {{"largest", 0}}), (Ints{3, 0, 2, 1}));
  EXPECT_EQ(integer_result(Op::ArgMax, {x}, {{"largest", 0}}), Ints{1});
  EXPECT_TRUE(std::isnan(to_doubles(evaluate(Op::Reduce, {x}, {{"kind", "min"}})[0])[0]));
}

TEST(Reference, ExtremeSettingsAreClampedOrRefused) {
  const Tensor x = ints_tensor({1, 2, 3});
  const auto one = [](int64_t value) { return ints_tensor({value}); };
  EXPECT_EQ(integer_result(Op::Slice, {x, one(kMost), one(kLeast), one(0), one(kLeast)}), Ints{3});
  EXPECT_EQ(integer_result(Op::Range, {one(kLeast), one(kMost), one(kMost)}), (Ints{kLeast, -1, kMost - 1}));
  EXPECT_TRUE(fails_with([&] { evaluate(Op::Range, {one(kLeast), one(kMost), one(1)}); }, "past the limit"));
  EXPECT_TRUE(fails_with([&] { evaluate(Op::Pad, {x, ints_tensor({kMost, 1})}); }, "overflows"));
  EXPECT_TRUE(fails_with([&] { evaluate(Op::Reshape, {x, ints_tensor({kMost, kMost})}); }, "overflows"));
  EXPECT_TRUE(fails_with([&] { evaluate(Op::Resize, {x, Tensor::of<float>({1}, {NAN})}); }, "cannot resize"));
}

TEST(Reference, AnIndexOutOfRangeIsAnError) {
  const Tensor x = ints_tensor({1, 2, 3});
  for (const int64_t index : {int64_t{3}, int64_t{-4}, kLeast}) {
    const Tensor vector = ints_tensor({index});
    const Tensor tuple = vector.reshaped({1, 1});
    EXPECT_TRUE(fails_with([&] { evaluate(Op::Gather, {x, vector}); }, "out of range"));
    EXPECT_TRUE(fails_with([&] { evaluate(Op::GatherElements, {x, vector}); }, "out of range"));
    EXPECT_TRUE(fails_with([&] { evaluate(Op::GatherND, {x, tuple}); }, "out of range"));
    EXPECT_TRUE(fails_with([&] { evaluate(Op::ScatterElements, {x, vector, vector}); }, "out of range"));
    EXPECT_TRUE(fails_with([&] { evaluate(Op::ScatterND, {x, tuple, vector}); }, "out of range"));
  }
}

TEST(Reference, ChannelsLastIsTheSameOperationTransposed) {
  const auto last = [](const Tensor& x) {
    return evaluate(Op::Transpose, {x}, {{"permutation", Ints{0, 2, 3, 1}}})[0];
  };
  const Tensor x = random_tensor({2, 4, 5, 6}, 1, DType::uint8);
  const Tensor weights = random_tensor({6, 2, 3, 2}, 2, DType::int8);
  const auto check = [&](Op op, std::vector<Tensor> inputs, Attributes attributes) {
    const Tensor want = last(evaluate(op, inputs, attributes.set("pads", Ints{1, 0, 2, 1}))[0]);
    inputs[0] = last(inputs[0]);
    EXPECT_TRUE(is_close(evaluate(op, inputs, attributes.set("channels_last", 1))[0], want)) << definition(op).name;
  };
  check(Op::Conv, {x.cast(DType::float32), weights.cast(DType::float32)}, {{"groups", 2}});
  check(Op::ConvInteger, {x, weights, Tensor::scalar<uint8_t>(7), random_tensor({6}, 3, DType::int8)}, {{"groups", 2}});
  check(Op::Pool, {x}, {{"kernel", Ints{3, 2}}});
  check(Op::Pool, {x}, {{"kernel", Ints{3, 2}}, {"mode", "average"}});
}

TEST(Reference, AttentionWeighsTheValues) {
  const Tensor q = Tensor::of<float>({1, 1}, {2});
  const Tensor k = Tensor::of<float>({3, 1}, {0, std::log(3.0F), 9});
  const Tensor v = Tensor::of<float>({3, 1}, {4, 8, 100});
  const Tensor bias = Tensor::of<float>({3}, {0, 0, -INFINITY});
  EXPECT_TRUE(
      is_close(evaluate(Op::Attention, {q, k, v, bias}, {{"scale", 0.5}})[0], Tensor::of<float>({1, 1}, {7}), 1e-6));
}

TEST(Reference, ARegionsSamplesMeetTheLimit) {
  const std::vector<Tensor> inputs = {Tensor(DType::float32, {1, 1, 2, 2}), Tensor::of<float>({1, 4}, {0, 0, 1, 1}),
                                      Tensor::of<int64_t>({1}, {0})};
  EXPECT_TRUE(fails_with(
      [&] {
        evaluate(Op::RoiAlign, inputs, {{"size", Ints{1 << 20, 1}}, {"samples", 4096}});
      },
      "limit"));
}

TEST(Reference, AnEndlessLoopMeetsTheLimit) {
  Graph body;
  const Value iteration = body.input("iteration", {}, DType::int64);
  body.output(body.input("going", {}, DType::boolean));
  body.output(iteration);
  const Limits usual = limits();
  set_limits({.loop_iterations = 50});
  EXPECT_TRUE(fails_with(
      [&] {
        evaluate(Op::Loop, {Tensor(), Tensor::scalar(true)}, {{"body", body}});
      },
      "limit of 50"));
  set_limits(usual);
}

}  // namespace
}  // namespace ingot::test
