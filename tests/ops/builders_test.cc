// The functions of ingot/ops.h, on values that can be worked out by hand.
#include "base/shape.h"
#include "support/support.h"

namespace ingot::test {
namespace {

using Floats = std::vector<float>;

/// A constant that counts from 1.
Value counting(const Shape& shape) {
  Floats values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i + 1);
  return Graph().constant(Tensor::of(shape, values));
}

/// Small results of constants are worked out as they are added.
testing::AssertionResult holds(const Value& value, const Shape& shape, const Floats& want) {
  return is_close(value.constant().cast(DType::float32), Tensor::of(shape, want), 1e-6);
}

Value free_pictures() { return Graph().input("x", {kFree, 3, kFree, 8}); }

TEST(Builders, SpreadTheirOptionsOverTheSpatialAxes) {
  const Tensor ones = Tensor::of<float>({1, 1, 2, 2}, {1, 1, 1, 1});
  const Value x = counting({1, 1, 2, 3});
  EXPECT_TRUE(holds(conv(x, ones, Tensor::of<float>({1}, {100})), {1, 1, 1, 2}, {112, 116}));
  EXPECT_TRUE(holds(conv(x, ones, {}, {.strides = {2}, .pads = {0, 1}}), {1, 1, 1, 2}, {5, 16}));
  EXPECT_TRUE(holds(conv(x, ones, {}, {.strides = {2}, .pads = {0, 0, 0, 1}}), {1, 1, 1, 2}, {12, 9}));
  EXPECT_TRUE(holds(conv_transpose(counting({1, 1, 1, 2}), ones), {1, 1, 2, 3}, {1, 3, 2, 1, 3, 2}));
  EXPECT_TRUE(holds(max_pool(x, {2}), {1, 1, 1, 1}, {5}));
  EXPECT_TRUE(holds(average_pool(x, {2}, {.ceil_mode = true}), {1, 1, 1, 2}, {3, 4.5}));
  EXPECT_TRUE(holds(global_average_pool(x), {1, 1, 1, 1}, {3.5}));
}

TEST(Builders, ComputeDenseLayersAndArithmetic) {
  const Value x = counting({2, 2});
  EXPECT_TRUE(
      holds(linear(x, Tensor::of<float>({1, 2}, {10, 1}), Tensor::of<float>({1}, {0.5})), {2, 1}, {12.5, 34.5}));
  EXPECT_TRUE(holds(layer_norm(x, Tensor::of<float>({2}, {2, 3}), {}, 0), {2, 2}, {-2, 3, -2, 3}));
  EXPECT_TRUE(holds(12 / x - (1 - x) * 2, {2, 2}, {12, 8, 8, 9}));
  EXPECT_TRUE(holds(cast(x, DType::int32) / 2, {2, 2}, {0, 1, 1, 2}));
  EXPECT_TRUE(holds(reduce(x, Reduction::product, {0}), {2}, {3, 8}));
  EXPECT_TRUE(holds(top_k(x, 1, 0, false).indices, {1, 2}, {0, 0}));
}

TEST(Builders, Rearrange) {
  const Value x = counting({2, 3});
  EXPECT_TRUE(holds(transpose(x, {-1, 0}), {3, 2}, {1, 4, 2, 5, 3, 6}));
  EXPECT_TRUE(holds(slice(x, 1, -1, -9, -2), {2, 2}, {3, 1, 6, 4}));
  EXPECT_TRUE(holds(pad(x, {1}, {-2}, 9), {2, 2}, {9, 1, 9, 4}));
  EXPECT_TRUE(holds(resize(x, {2}, Interpolation::nearest), {2, 2}, {1, 3, 4, 6}));
  EXPECT_TRUE(holds(resize(x, {2}, Interpolation::nearest, Coordinates::asymmetric), {2, 2}, {1, 2, 4, 5}));
  EXPECT_TRUE(holds(resize(x, {2}), {2, 2}, {1.25, 2.75, 4.25, 5.75}));
}

TEST(Builders, QuantizeWithTiesToEvenAndSaturation) {
  const Value x = Graph().constant(Tensor::of<float>({5}, {0.25, 0.75, -1.25, 500, -500}));
  EXPECT_TRUE(holds(quantize(x, Tensor::scalar(0.5F), Tensor::scalar<int8_t>(1)), {5}, {1, 3, -1, 127, -128}));
}

TEST(Builders, KeepFreeSizes) {
  const Value x = free_pictures();
  EXPECT_EQ(conv(x, random_tensor({5, 3, 3, 3}, 1), {}, {.strides = {2}}).shape(), (Shape{kFree, 5, kFree, 3}));
  EXPECT_EQ(resize(x, {6, 7}).shape(), (Shape{kFree, 3, 6, 7}));
  EXPECT_EQ(flatten(global_average_pool(x)).shape(), (Shape{kFree, 3}));
  EXPECT_EQ(concat({x, x}, 1).shape(), (Shape{kFree, 6, kFree, 8}));
  EXPECT_EQ(slice(x, 3, 1, 100).shape(), (Shape{kFree, 3, kFree, 7}));
}

TEST(Builders, ReportAMistakeAndAddNothing) {
  const Value x = free_pictures();
  const Tensor matrix = random_tensor({4, 8}, 1);
  EXPECT_TRUE(fails_with([&] { conv(x, random_tensor({5, 64, 1, 1}, 1)); }, "weights expect 64 channels, input has 3"));
  EXPECT_TRUE(fails_with([&] { max_pool(x, {9}); }, "the window spans 9 on spatial axis 1"));
  EXPECT_TRUE(fails_with([&] { linear(x, random_tensor({8, 4}, 1)); }, "weights expect 4 features, input 'x' has 8"));
  EXPECT_TRUE(fails_with([&] { linear(x, matrix, random_tensor({5}, 1)); }, "the bias must be float32[4]"));
  EXPECT_TRUE(fails_with([&] { x + matrix.cast(DType::int32); }, "input 0 is float32, but input 1 is int32"));
  EXPECT_TRUE(fails_with([&] { transpose(x, {0, 1, 1, 2}); }, "not a permutation"));
  EXPECT_TRUE(fails_with([&] { reshape(counting({2, 3}), {4, -1}); }, "cannot reshape [2, 3] to [4, -1]"));
  EXPECT_TRUE(x.graph().nodes().empty());
}

}  // namespace
}  // namespace ingot::test
