// The forms that lowering gives to convolutions and pools.
#include <algorithm>
#include <random>

#include "base/shape.h"
#include "plan/check.h"

namespace ingot::test {
namespace {

TEST(Lower, PoolsAVolumeInTheOrderThatItHas) {
  const Shape shape = {2, 3, 7, 6, 9};
  for (const bool counts_padding : {false, true}) {
    const PoolOptions options{{2}, {1}, true, counts_padding};
    Graph given;
    given.output("y", average_pool(given.input("x", shape), {3}, options));
    EXPECT_EQ(lower_and_check(given).operators(), (Names{"Pool", "Pool"}));

    Graph inner;
    inner.output("y", average_pool(conv(inner.input("x", shape), random_tensor({4, 3, 1, 1, 1}, 1)), {3}, options));
    EXPECT_EQ(lower_and_check(inner).operators(), (Names{"Transpose", "Conv", "Pool", "Pool", "Transpose"}));
  }
  Graph slices;
  slices.output("y", max_pool(slices.input("x", shape), {1, 2, 3}));
  EXPECT_EQ(lower_and_check(slices).operators(), Names{"Pool"});
}

TEST(Lower, FusesThroughTheReshapesOfAOneDimensionalConvolution) {
  Graph graph;
  const Value x = relu(conv(graph.input("x", {2, 1, 9}), random_tensor({4, 1, 3}, 1), random_tensor({4}, 2)));
  graph.output("y", reduce(max_pool(x, {2}), Reduction::mean, {2}));
  EXPECT_EQ(lower_and_check(graph).operators(), (Names{"Conv+Add+Relu", "Pool", "Reduce"}));
}

TEST(Lower, TurnsAColumnIntoARow) {
  Graph graph;
  const Value x = conv(graph.input("x", {2, 1, 19, 1}), random_tensor({4, 1, 5, 1}, 1), random_tensor({4}, 2),
                       {.strides = {2, 1}, .pads = {2, 0, 1, 0}});
  graph.output("y", reduce(max_pool(relu(x), {2, 1}), Reduction::mean, {2}));
  const Lowered plan = lower_and_check(graph);
  ASSERT_EQ(plan.operators(), (Names{"Conv+Add+Relu", "Pool", "Reduce"}));
  EXPECT_EQ(plan.schedule.layers[0].get<work::Product>().window.kernel, (Shape{1, 5}));
}

int64_t convolutions_in(const Graph& graph) {
  return std::ranges::count_if(lower_and_check(graph).schedule.layers,
                               [](const Layer& layer) { return layer.is<work::Product>(); });
}

TEST(Lower, MergesSummedConvolutionsOfOneInputWhoseWindowsNest) {
  struct Guest {
    Shape filters;
    ConvOptions options;
    int64_t convolutions;
  };
  for (const auto& [filters, options, convolutions] :
       std::vector<Guest>{{{4, 2, 3, 3}, {.pads = {2}, .dilations = {2}, .groups = 2}, 1},
                          {{4, 2, 1, 1}, {.groups = 2}, 1},
                          {{4, 2, 2, 1}, {.pads = {0, 0, 2, 0}, .dilations = {2}, .groups = 2}, 1},
                          {{4, 2, 3, 3}, {.pads = {1}, .groups = 2}, 2},
                          {{4, 2, 2, 1}, {.pads = {1, 0, 1, 0}, .dilations = {2}, .groups = 2}, 2},
                          {{4, 2, 1, 5}, {.pads = {0, 4}, .dilations = {2}, .groups = 2}, 2},
                          {{4, 4, 1, 1}, {}, 2}}) {
    Graph graph;
    const Value x = graph.input("x", {2, 4, 7, 6});
    const Value guest = conv(x, random_tensor(filters, 1), random_tensor({4}, 2), options);
    const Value host =
        conv(x, random_tensor({4, 2, 3, 3}, 3), random_tensor({4}, 4), {.pads = {2}, .dilations = {2}, .groups = 2});
    const Value centre = conv(x, random_tensor({4, 2, 1, 1}, 5), {}, {.groups = 2});
    graph.output("y", relu((guest + x * 0.5) + (centre + host)));
    EXPECT_EQ(convolutions_in(graph), convolutions) << to_string(filters);
  }
}

TEST(Lower, KeepsSummedConvolutionsApartIfOthersReadThemOrTheirFiltersWouldOverflow) {
  for (const int read : {0, 1}) {
    Graph graph;
    const Value x = graph.input("x", {1, 3, 5, 5});
    const Value first = conv_to(x, 3);
    const Value partial = first + x;
    graph.output("y", partial + conv_to(x, 3, 1));
    graph.output("z", read == 0 ? first : partial);
    EXPECT_EQ(convolutions_in(graph), 2);
  }
  Graph graph;
  const Value x = graph.input("x", {1, 1, 2, 2}) * 1e-10;
  graph.output("y",
               conv(x, Tensor::of<float>({1, 1, 1, 1}, {3e38F})) + conv(x, Tensor::of<float>({1, 1, 1, 1}, {2e38F})));
  EXPECT_EQ(convolutions_in(graph), 2);
}

TEST(Lower, CropsACausalConvolutionByItsPads) {
  Graph graph;
  const Value x = conv(graph.input("x", {2, 1, 9}), random_tensor({4, 1, 3}, 1), random_tensor({4}, 2),
                       {.pads = {4}, .dilations = {2}});
  graph.output("y", reduce(relu(slice(x, 2, 0, 9)), Reduction::mean, {2}));
  EXPECT_EQ(lower_and_check(graph).operators(), (Names{"Conv+Add+Relu", "Reduce"}));
}

TEST(Lower, CroppedConvolutionsOfAnyGeometry) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::minstd_rand engine(seed * 7919 + 1);
    const auto any = [&](int64_t low, int64_t high) {
      return low + static_cast<int64_t>(engine() / 16) % (high - low + 1);
    };
    const int rank = 1 + static_cast<int>(seed % 3);
    Shape input = {2, 2};
    Shape filters = {2, 2};
    Ints strides;
    Ints pads;
    for (int axis = 0; axis < rank; ++axis) {
      input.push_back(any(4, 6));
      filters.push_back(any(1, 3));
      strides.push_back(any(1, 3));
      pads.insert(pads.end(), {any(0, seed % 2 == 0 ? 4 : 1), any(0, seed % 2 == 0 ? 4 : 1)});
    }
    Graph graph;
    const Value y = add_op(
        seed % 2 == 0 ? Op::Conv : Op::ConvTranspose,
        {graph.input("x", input), graph.constant(random_tensor(filters, seed)), graph.constant(random_tensor({2}, 2))},
        {{"strides", strides}, {"pads", pads}});
    const auto axis = static_cast<int>(any(1, rank + 1));
    const int64_t start = any(0, y.shape()[axis] / 2);
    graph.output("y", slice(y, axis, start, any(start + 1, y.shape()[axis])));
    SCOPED_TRACE(seed);
    lower_and_check(graph);
  }
}

TEST(Lower, TurnsTransposedConvolutionsIntoOrdinaryOnes) {
  for (const Attributes& attributes :
       std::vector<Attributes>{{},
                               {{"strides", Ints{2, 2}}, {"pads", Ints{1, 1, 1, 1}}, {"output_padding", Ints{1, 0}}},
                               {{"strides", Ints{3, 4}}, {"dilations", Ints{2, 1}}, {"groups", 2}},
                               {{"strides", Ints{1, 2}}, {"pads", Ints{3, -3, 2, -1}}},
                               {{"strides", Ints{2, 3}}, {"auto_pad", "same_lower"}}}) {
    Graph graph;
    const Value x = graph.input("x", {2, 4, 5, 3});
    const Value weights = graph.constant(random_tensor({4, 3, 3, 2}, 1));
    const Value y = add_op(Op::ConvTranspose, {x, weights}, attributes);
    graph.output("y", y);
    const Shape channels = {y.shape()[1]};
    for (const Value& bias : {graph.constant(random_tensor(channels, 2)), graph.input("bias", channels)})
      graph.output(add_op(Op::ConvTranspose, {x, weights, bias}, attributes));
    EXPECT_EQ(lower_and_check(graph).operators()[1], "Conv") << to_string(attributes);
  }
}

TEST(Lower, TransposedConvolutionsOfAnyGeometry) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::minstd_rand engine(seed * 7919 + 1);
    const int64_t rank = 1 + seed % 3;
    const auto some = [&](int64_t count, int64_t low, int64_t high) {
      Ints numbers(count);
      for (int64_t& number : numbers) number = low + static_cast<int64_t>(engine() / 16) % (high - low + 1);
      return numbers;
    };
    const auto with_axes = [&](Shape shape, int64_t low, int64_t high) {
      std::ranges::copy(some(rank, low, high), std::back_inserter(shape));
      return shape;
    };
    Graph graph;
    const int64_t groups = some(1, 1, 2)[0];
    const std::vector<Value> inputs = {graph.input("x", with_axes({2, 4}, 4, 5)),
                                       graph.constant(random_tensor(with_axes({4, 3}, 1, 4), seed)),
                                       graph.constant(random_tensor({3 * groups}, 2))};
    graph.output("y", add_op(Op::ConvTranspose, inputs,
                             {{"strides", some(rank, 2, 3)},
                              {"pads", some(2 * rank, -1, 2)},
                              {"dilations", some(rank, 1, 2)},
                              {"output_padding", some(rank, 0, 1)},
                              {"groups", groups}}));
    SCOPED_TRACE(seed);
    EXPECT_EQ(std::ranges::count(lower_and_check(graph).operators(), "ConvTranspose"), 0);
  }
}

TEST(Lower, DoublesAVolumeWithoutCropping) {
  Graph graph;
  const Attributes doubling = {{"strides", Ints(3, 2)}, {"pads", Ints(6, 1)}, {"output_padding", Ints(3, 1)}};
  const Value weights = graph.constant(random_tensor({4, 8, 3, 3, 3}, 1));
  graph.output("y", add_op(Op::ConvTranspose, {graph.input("x", {2, 4, 3, 4, 5}), weights}, doubling));
  const std::vector<std::string> operators = lower_and_check(graph).operators();
  EXPECT_EQ(std::ranges::count(operators, "Conv"), 8);
  EXPECT_EQ(std::ranges::count(operators, "Slice"), 0);
}

TEST(Lower, UpsamplesStraightIntoAConcatenation) {
  Graph graph;
  const Value skip = conv_to(graph.input("x", {2, 4, 6, 8}), 16);
  const Value up = conv_transpose(max_pool(skip, {2}), random_tensor({16, 16, 2, 2}, 1), random_tensor({16}, 2), {{2}});
  graph.output("y", conv_to(concat({up, skip}, 1), 4));
  EXPECT_EQ(lower_and_check(graph).operators(), (std::vector<std::string>{"Transpose", "Conv+Add", "Pool", "Conv+Add",
                                                                          "Transpose", "Conv+Add", "Transpose"}));
}

TEST(Lower, MultipliesComputedFiltersAsMatrices) {
  for (const int64_t groups : {1, 3}) {
    for (const int64_t size : {1, 3}) {
      Graph graph;
      graph.output("y", conv(graph.input("x", {2, 6, 7, 8}), graph.input("w", {24, 6 / groups, size, size}),
                             random_tensor({24}, 1), {{groups, 1}, {size / 2, 0, 1, size / 2}, {1, 2}, groups}));
      const Lowered plan = lower_and_check(graph);
      EXPECT_TRUE(
          std::ranges::none_of(plan.operators(), [](const std::string& name) { return name.starts_with("Conv"); }));
    }
  }
}

TEST(Lower, MixesChannelsBeforeEnlargingUnlessOthersReadTheLargePicture) {
  for (const int parts : {1, 2, 3}) {
    Graph graph;
    const Value coarse = resize(graph.input("coarse", {1, 400, 9, 7}), {64, 60});
    const Value fine = graph.input("fine", {1, 3, 64, 60});
    graph.output("y", relu(conv_to(parts == 1 ? coarse : concat({fine, coarse, -fine}, 1), 384, 1)));
    if (parts == 3) graph.output("large", coarse);
    const Lowered plan = lower_and_check(graph);
    double flops = 0;
    for (const Layer& layer : plan.schedule.layers) flops += layer.work.flops;
    EXPECT_EQ(flops < 1e8, parts < 3);
  }
}

TEST(Lower, DropsOnlyTapsThatNeverMeetThePicture) {
  const auto flops = [](const Shape& picture, int64_t size, const ConvOptions& options) {
    Graph graph;
    graph.output("y", conv(graph.input("x", picture), random_tensor({1, 1, size, size}, 1), {}, options));
    double total = 0;
    const Lowered plan = lower_and_check(graph);
    for (const Layer& layer : plan.schedule.layers) total += layer.work.flops;
    return total;
  };
  EXPECT_EQ(flops({1, 1, 6, 7}, 3, {{1}, {6}, {6}}), 2 * 6 * 7 * 3);
  for (int64_t seed = 0; seed < 400; ++seed) {
    const int64_t dilation = 2 + seed % 5;
    const int64_t size = 2 + seed % 4;
    const int64_t before = seed * 7 % 23;
    flops({1, 1, 1 + seed % 7, 1 + seed % 3}, size,
          {{1 + seed % 3, 1 + seed % 2}, {before, seed % 9, dilation * size, dilation * size + seed % 11}, {dilation}});
  }
}

}  // namespace
}  // namespace ingot::test
