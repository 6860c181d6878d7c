#include "support/support.h"

namespace ingot::test {
namespace {

const Tensor kTwoPixels = Tensor::of<uint8_t>({1, 2, 3}, {10, 20, 30, 40, 50, 60});

TEST(Preprocess, LayoutOrderMeanAndScale) {
  const Preprocessing how{.order = ChannelOrder::bgr, .mean = {30, 20, 0}, .scale = {0.5F}};
  EXPECT_TRUE(is_close(preprocess({kTwoPixels}, {"x", DType::float32, {8, 3, 1, 2}}, how),
                       Tensor::of<float>({1, 3, 1, 2}, {0, 15, 0, 15, 5, 20})));
  EXPECT_TRUE(is_close(preprocess({kTwoPixels}, {"x", DType::float32, {1, kFree, kFree, 3}}, how),
                       Tensor::of<float>({1, 1, 2, 3}, {0, 0, 5, 15, 15, 20})));
}

TEST(Preprocess, IntegersRoundAndSaturate) {
  EXPECT_TRUE(is_close(preprocess({kTwoPixels}, {"x", DType::int8, {1, kFree, 2, 3}}, {.mean = {30}, .scale = {6.46F}}),
                       Tensor::of<int8_t>({1, 1, 2, 3}, {-128, -65, 0, 65, 127, 127})));
}

TEST(Preprocess, ThreeAxesAreOnePictureOrGreyOnes) {
  EXPECT_EQ(preprocess({kTwoPixels}, {"x", DType::float32, {3, 4, 5}}).shape(), (Shape{3, 4, 5}));
  EXPECT_EQ(preprocess({kTwoPixels, kTwoPixels}, {"x", DType::float32, {kFree, 4, 5}}).shape(), (Shape{2, 4, 5}));
  EXPECT_TRUE(fails_with([] { preprocess({kTwoPixels, kTwoPixels}, {"x", DType::float32, {4, 5, 3}}); }, "no batch"));
  EXPECT_TRUE(fails_with([] { preprocess({kTwoPixels}, {"x", DType::float32, {1, 4, 5, 6}}); }, "input 'x': "));
}

TEST(Preprocess, NoPictureDecidesAFreeSizeForTheOthers) {
  const Port input{"x", DType::uint8, {kFree, kFree, kFree, kFree}};
  EXPECT_TRUE(fails_with([&] { preprocess({kTwoPixels, Tensor(DType::uint8, {2, 2, 3})}, input); }, "2x1 and 2x2"));
  EXPECT_EQ(preprocess({Tensor(DType::uint8, {1, 2, 1}), kTwoPixels}, input).shape(), (Shape{2, 3, 1, 2}));
}

TEST(Preprocess, CropsTheCentre) {
  const Tensor picture = random_tensor({4, 10, 3}, 1, DType::uint8);
  EXPECT_TRUE(is_close(preprocess({picture}, {"x", DType::uint8, {2, 2, 3}}, {.fit = Fit::crop, .crop_fraction = 0.5}),
                       crop_picture(picture, 1, 4, 2, 2)));
  EXPECT_TRUE(is_close(crop_picture(kTwoPixels, 0, 1, 1, 1), Tensor::of<uint8_t>({1, 1, 3}, {40, 50, 60})));
  EXPECT_TRUE(fails_with([&] { crop_picture(picture, 3, 0, 2, 2); }, "do not lie inside"));
}

TEST(Preprocess, NearestRepeatsPixels) {
  EXPECT_TRUE(is_close(resize_picture(Tensor::of<uint8_t>({1, 2, 1}, {1, 9}), 1, 4, {Interpolation::nearest}),
                       Tensor::of<uint8_t>({1, 4, 1}, {1, 1, 9, 9})));
}

TEST(Preprocess, TheGraphDoesWhatTheHostDoes) {
  const Tensor picture = random_tensor({4, 5, 3}, 1, DType::uint8);
  const Preprocessing full{.order = ChannelOrder::bgr,
                           .mean = {104, 117, 123},
                           .scale = {0.25F, 0.5F, 2},
                           .mean_picture = random_tensor({3, 4, 5}, 2)};
  for (const Shape& shape : {Shape{kFree, 3, 4, 5}, Shape{1, 4, 5, 3}, Shape{3, 4, 5}}) {
    for (const DType dtype : {DType::float32, DType::int8, DType::uint8}) {
      for (const Preprocessing& how : {full, Preprocessing()}) {
        Graph graph;
        const Value offset = graph.input("offset", {});
        graph.output("y", cast(graph.input("x", shape, dtype), DType::float32) + offset);
        const TensorMap outputs = Context(Engine(add_preprocessing(graph, how, "x")))
                                      .run({{"offset", Tensor::scalar(0.0F)}, {"x", picture.reshaped({1, 4, 5, 3})}});
        const Tensor want = preprocess({picture}, {"x", dtype, shape}, how).cast(DType::float32);
        EXPECT_TRUE(is_close(outputs.at("y"), want, 1e-6)) << to_string(dtype) << to_string(shape);
        EXPECT_TRUE(fails_with([&] { add_preprocessing(graph, how); }, "must be named"));
      }
    }
  }
}

}  // namespace
}  // namespace ingot::test
