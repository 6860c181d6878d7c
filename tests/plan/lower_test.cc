// Layout, fusion and memory planning.
#include <algorithm>

#include "base/shape.h"
#include "plan/check.h"

namespace ingot::test {
namespace {

TEST(Lower, FusesAResidualBlockAndWritesOverTheResidual) {
  Graph graph;
  const Value x = relu(conv_to(graph.input("x", {2, 3, 6, 5}), 16));
  graph.output("y", global_average_pool(relu(conv_to(relu(conv_to(x, 16)), 16) + x)));
  const Lowered plan = lower_and_check(graph);
  EXPECT_EQ(plan.operators(), (Names{"Transpose", "Conv+Add+Relu", "Conv+Add+Relu", "Conv+Add+Add+Relu", "Reduce"}));
  EXPECT_EQ(plan.memory.arena_bytes, 2 * sizeof(float) * 2 * 16 * 6 * 5);
}

TEST(Lower, CentresATensorInTheMemoryThatItTakesOver) {
  Graph graph;
  Value x = graph.input("x", {4, 16});
  for (const int64_t width : {256, 128, 64, 32, 16}) x = matmul(x, random_tensor({x.shape()[1], width}, 1));
  graph.output("y", x);
  ConstantCache cache;
  Schedule schedule = lower(graph, {}, cache);
  const MemoryPlan memory = plan_memory(schedule, {.centres = true});
  const auto middle = [&](int layer) {
    const int slot = schedule.layers[layer].outputs[0];
    return memory.placements[slot].offset + bytes_of(schedule.slot(slot)) / 2;
  };
  EXPECT_EQ(middle(2), middle(0));
  EXPECT_EQ(middle(3), middle(1));
  EXPECT_EQ(memory.arena_bytes, memory.peak_live_bytes);
}

TEST(Lower, LeavesAResidualAsANormHasTurnedIt) {
  Graph graph;
  Value x = transpose(relu(graph.input("x", {2, 8, 5})), {0, 2, 1});
  for (const unsigned seed : {1, 2}) x = x + matmul(layer_norm(x), random_tensor({8, 8}, seed));
  graph.output("y", x);
  EXPECT_EQ(lower_and_check(graph).operators(),
            (Names{"Relu", "Transpose", "LayerNorm", "MatMul+Add", "LayerNorm", "MatMul+Add"}));
}

/// A block of a transformer on [2, 7, 8], whose dense layers see their rows as one axis.
Value encoder_block(const Value& x, const Value& mask) {
  unsigned seed = 0;
  const auto dense = [&](const Value& rows) {
    return reshape(matmul(reshape(rows, {14, 8}), random_tensor({8, 8}, ++seed)), {2, 7, 8});
  };
  const Value normed = layer_norm(x);
  const auto heads = [&] { return transpose(reshape(dense(normed), {2, 7, 2, 4}), {0, 2, 1, 3}); };
  const Value mixed = add_op(Op::Attention, {heads(), heads(), heads(), mask});
  const Value y = x + dense(transpose(mixed, {0, 2, 1, 3}));
  return y + dense(relu(layer_norm(y) * random_tensor({7, 1}, 9)));
}

std::vector<int64_t> rows_of_products(const Lowered& plan) {
  std::vector<int64_t> rows;
  for (const Layer& layer : plan.schedule.layers) {
    if (layer.is<work::Product>()) rows.push_back(element_count(plan.schedule.slot(layer.outputs[0]).shape) / 8);
  }
  std::ranges::sort(rows);
  return rows;
}

TEST(Lower, ComputesOnlyTheTokensThatAreRead) {
  const auto rows_for = [](const std::function<Value(const Value&)>& head) {
    Graph graph;
    graph.output("y", head(encoder_block(graph.input("x", {2, 7, 8}), graph.input("mask", {2, 1, 7, 7}))));
    return rows_of_products(lower_and_check(graph));
  };
  const auto token = [](const Value& x, int64_t index) {
    return gather(x, x.graph().constant(Tensor::scalar(index)), 1);
  };
  EXPECT_EQ(rows_for([&](const Value& x) { return token(x, 0); }), (Ints{2, 2, 2, 14, 14}));
  EXPECT_EQ(rows_for([&](const Value& x) { return token(x, -1); }), (Ints{2, 2, 2, 14, 14}));
  EXPECT_EQ(rows_for([](const Value& x) { return slice(x, 1, 2, 5); }), (Ints{6, 6, 6, 14, 14}));
  EXPECT_EQ(rows_for([](const Value& x) { return slice(x, 0, 1, 2); }), (Ints{7, 7, 14, 14, 14}));

  const Ints all(5, 14);
  EXPECT_EQ(rows_for([&](const Value& x) { return token(x, 0) + token(x, 1); }), all);
  EXPECT_EQ(rows_for([&](const Value& x) { return token(x.graph().output("tokens", x), 0); }), all);
  EXPECT_EQ(rows_for([&](const Value& x) { return token(add_op(Op::LayerNorm, {x}, {{attr::axis, 1}}), 0); }), all);
  EXPECT_EQ(rows_for([](const Value& x) { return slice(x, 1, 0, 4, 2); }), all);
  EXPECT_EQ(rows_for([](const Value& x) { return slice(x, 2, 0, 4); }), all);
}

TEST(Lower, AddsPositionsInTheEpilogueOfThePatches) {
  for (const bool is_shared : {false, true}) {
    Graph graph;
    const Value patches = conv(graph.input("x", {2, 3, 8, 12}), random_tensor({8, 3, 4, 4}, 1), {}, {.strides = {4}});
    if (is_shared) graph.output("patches", patches);
    const Value tokens = transpose(reshape(patches, {2, 8, 6}), {0, 2, 1});
    graph.output("y", concat({graph.constant(random_tensor({2, 1, 8}, 2)), tokens}, 1) + random_tensor({1, 7, 8}, 3));
    EXPECT_EQ(std::ranges::count(lower_and_check(graph).operators(), "Conv+Add"), is_shared ? 0 : 1);
  }
}

TEST(Lower, KeepsOneSetOfIndicesThatEachMatrixRepeats) {
  for (const bool repeats : {true, false}) {
    Tensor indices(DType::int64, {3, 4, 6});
    for (int64_t i = 0; i < indices.size(); ++i) indices.values<int64_t>()[i] = i % 24 * 7 % 9 - 4;
    if (!repeats) indices.values<int64_t>().back() = 0;
    Graph graph;
    const Value picked =
        add_op(Op::GatherElements, {graph.input("x", {3, 5, 5}), graph.constant(indices)}, {{attr::axis, -1}});
    graph.output("y", transpose(picked, {0, 2, 1}));
    const Names wanted = repeats ? Names{"Gather"} : Names{"GatherElements", "Transpose"};
    EXPECT_EQ(lower_and_check(graph).operators(), wanted);
  }
}

TEST(Lower, JoinsAMaskToTheFunctionOfRelativePositions) {
  for (const bool is_shared : {false, true}) {
    Tensor indices(DType::int64, {6, 4, 5});
    for (int64_t i = 0; i < indices.size(); ++i) indices.values<int64_t>()[i] = i % 20 * 7 % 9;
    Graph graph;
    const Value picked =
        add_op(Op::GatherElements, {graph.input("x", {6, 4, 9}), graph.constant(indices)}, {{attr::axis, -1}}) * 3;
    graph.output("y", reshape(picked, {2, 3, 4, 5}) + graph.input("mask", {2, 1, 4, 5}));
    if (is_shared) graph.output("picked", picked);
    EXPECT_EQ(std::ranges::count(lower_and_check(graph).operators(), "Mul+Add"), is_shared ? 0 : 1);
  }
}

TEST(Lower, JoinsALargeBoxThatIsAssignedWithItsSurroundings) {
  for (const bool is_in_order : {true, false}) {
    Tensor indices(DType::int64, {2, 4, 5, 3});
    for (int64_t i = 0; i < 40; ++i)
      std::ranges::copy(Ints{i / 20, 1 + i / 5 % 4, 1 + i % 5}, &indices.values<int64_t>()[3 * i]);
    if (!is_in_order) std::swap(indices.values<int64_t>()[5], indices.values<int64_t>()[8]);
    Graph graph;
    graph.output("y", add_op(Op::ScatterND, {graph.input("x", {2, 5, 7, 3}), graph.constant(indices),
                                             graph.input("box", {2, 4, 5, 3})}));
    EXPECT_EQ(std::ranges::count(lower_and_check(graph).operators(), "ScatterND"), is_in_order ? 0 : 1);
  }
}

TEST(Lower, KeepsOneRowOfAConstantThatRepeatsIt) {
  for (const bool repeats : {true, false}) {
    Tensor types(DType::float32, {2, 3, 5});
    for (int64_t i = 0; i < types.size(); ++i) types.values<float>()[i] = static_cast<float>(i % 5);
    if (!repeats) types.values<float>().back() = 9;
    Graph graph;
    graph.output("y", graph.input("x", {2, 3, 5}) + types);
    graph.output("wider", graph.input("row", {5}) + types);
    const Schedule schedule = lower_and_check(graph).schedule;
    EXPECT_EQ(schedule.slot(schedule.layers[0].operands[1]).constant.size(), repeats ? 5 : 30);
  }
}

TEST(Lower, MovesHeadsOnceForAProduct) {
  Graph graph;
  const Value heads = transpose(graph.input("x", {2, 5, 3, 4}), {0, 2, 1, 3});
  graph.output("y", matmul(reshape(heads, {6, 5, 4}), graph.input("z", {6, 4, 7})));
  EXPECT_EQ(lower_and_check(graph).operators(), (Names{"Transpose", "MatMul"}));
}

TEST(Lower, KeepsAnIntermediateThatIsAnOutput) {
  Graph graph;
  const Value before = graph.output("before", conv_to(graph.input("x", {1, 2, 4, 4}), 3));
  graph.output("after", relu(before));
  EXPECT_EQ(lower_and_check(graph).operators()[1], "Conv+Add");
}

TEST(Lower, FusesAValueThatIsReadTwice) {
  Graph graph;
  const Value y = matmul(graph.input("x", {3, 4}), random_tensor({4, 5}, 1));
  graph.output("y", y * sigmoid(y) + 2);
  const Lowered plan = lower_and_check(graph);
  ASSERT_EQ(plan.operators(), Names{"MatMul+Sigmoid+Mul+Add"});
  EXPECT_EQ(to_string(plan.schedule.layers[0].epilogue), "add(mul(acc, sigmoid(acc)), 2)");
}

TEST(Lower, FusesPastCodesWhereTheBackendOrATableCan) {
  const Tensor scale = Tensor::scalar(0.05F);
  const Tensor zero = Tensor::scalar<uint8_t>(120);
  const auto real = [&](const Value& codes) { return dequantize(codes, scale, zero); };
  const auto codes = [&](const Value& x) { return quantize(x, scale, zero); };
  Graph graph;
  const Value x = graph.input("x", {3, 4});
  const Value other = codes(matmul(x, random_tensor({4, 5}, 2)));
  const Value y = codes(matmul(x, random_tensor({4, 5}, 1)));
  graph.output("y", codes(real(codes(real(y) * real(codes(sigmoid(real(y)))))) + real(other)));
  const auto layers = [&](bool fuses) { return lower_and_check(graph, false, fuses).schedule.layers.size(); };
  EXPECT_EQ(layers(false), 4) << "two products, the activation's table, and the sum";
  EXPECT_EQ(layers(true), 2);
  graph.output("codes", y);
  EXPECT_EQ(layers(true), 2) << "the other product takes the rest";
}

TEST(Lower, MultipliesByComputedTransposedFiltersOnce) {
  for (const int64_t stride : {1, 2, 3}) {
    Graph graph;
    const Value filters = graph.input("filters", {6, 8, 3, 2});
    graph.output("y", add_op(Op::ConvTranspose, {graph.input("x", {2, 6, 4, 5}), filters, graph.input("bias", {16})},
                             {{attr::strides, Ints{2, stride}}, {attr::pads, Ints{1, 0, 0, 1}}, {attr::groups, 2}}));
    EXPECT_EQ(std::ranges::count(lower_and_check(graph).operators(), "MatMul"), 1);
  }
}

TEST(Lower, CancelsTheTransposesOfAChannelsLastModel) {
  Graph graph;
  const Value x = transpose(graph.input("x", {2, 5, 6, 3}), {0, 3, 1, 2});
  graph.output("y", flatten(transpose(conv_to(x, 4), {0, 2, 3, 1})));
  EXPECT_EQ(lower_and_check(graph).operators(), Names{"Conv+Add"});
}

TEST(Lower, FlattensIntoTheWeightsOfADenseLayer) {
  Graph graph;
  const Value x = conv_to(graph.input("x", {2, 1, 4, 3}), 5);
  graph.output("y", matmul(flatten(x), random_tensor({60, 7}, 2)));
  EXPECT_EQ(lower_and_check(graph).operators(), (Names{"Conv+Add", "MatMul"}));
}

TEST(Lower, GrowsADenseBlockInOneBuffer) {
  for (const bool concurrent : {false, true}) {
    Graph graph;
    std::vector<Value> parts = {conv_to(graph.input("x", {2, 1, 4, 4}), 4)};
    for (int i = 0; i < 3; ++i) parts.push_back(conv_to(concat(parts, 1), 2 + i));
    graph.output("y", global_average_pool(concat(parts, 1)));
    EXPECT_EQ(lower_and_check(graph, concurrent).operators(),
              (Names{"Conv+Add", "Conv+Add", "Conv+Add", "Conv+Add", "Reduce"}));
  }
}

TEST(Lower, WritesWhatIsSplitAndJoinedAgainInPlace) {
  for (const bool in_order : {true, false}) {
    Graph graph;
    const Value both = conv_to(graph.input("x", {2, 4, 6, 8}), 32);
    const Value low = slice(both, 1, 0, 16);
    const Value high = slice(both, 1, 16, 32);
    graph.output("y", conv_to(concat({in_order ? low : high, in_order ? high : low, conv_to(high, 16)}, 1), 4));
    EXPECT_EQ(std::ranges::count(lower_and_check(graph).operators(), "Slice") == 0, in_order);
  }
}

TEST(Lower, GathersARollIntoWindows) {
  const auto rolled = [](const Value& x, int64_t axis) {
    return concat({slice(x, axis, 2, 99), slice(x, axis, 0, 2)}, axis);
  };
  for (const int64_t axis : {2, 3}) {
    Graph graph;
    const Value x = rolled(rolled(graph.input("x", {2, 6, 6, 16}), 1), axis);
    const Value windows = transpose(reshape(x, {2, 2, 3, 2, 3, 16}), {0, 1, 3, 2, 4, 5});
    graph.output("y", matmul(reshape(windows, {8, 9, 16}), random_tensor({16, 4}, 1)));
    EXPECT_EQ(lower_and_check(graph).operators() == (std::vector<std::string>{"Gather", "MatMul"}), axis == 2);
  }
}

TEST(Lower, AddsAResidualOfAnotherShapeInTheLaterProduct) {
  Graph graph;
  const Value x = reshape(matmul(graph.input("x", {6, 8}), random_tensor({8, 8}, 1)), {2, 3, 8});
  graph.output("y", x + matmul(x, random_tensor({8, 8}, 2)));
  EXPECT_EQ(lower_and_check(graph).operators(), (std::vector<std::string>{"MatMul", "MatMul+Add"}));
}

TEST(Lower, LetsBranchesRunSideBySide) {
  Graph graph;
  const Value x = graph.input("x", {1, 1, 4, 4});
  const Value left = max_pool(conv_to(conv_to(x, 16), 16), {2});
  graph.output("y", concat({left, max_pool(conv_to(conv_to(x, 32), 16), {2})}, 1));
  const Lowered plan = lower_and_check(graph, true);
  EXPECT_EQ(plan.memory.dependencies[3], std::vector<int>{});
  EXPECT_GT(plan.memory.arena_bytes, lower_and_check(graph).memory.arena_bytes);
}

TEST(Lower, FollowsTheLayoutThroughOperatorsWithAxes) {
  Graph graph;
  const Value x = conv_to(graph.input("x", {2, 3, 5, 4}), 6);
  graph.output("padded", pad(x, {1, 0, 2}, {0, 3, 1}, 0.5));
  graph.output("resized", resize(x, {7, 9}));
  graph.output("backwards", slice(slice(x, 3, -1, -100, -1), 1, 4, 0, -3));
  graph.output("halves", slice(x, 1, 0, 3) * slice(x, 1, 3, 6));
  graph.output("softmax", softmax(x, 1));
  graph.output("sums", reduce(x, Reduction::sum, {2}));
  graph.output("scaled", x / reduce(x * x, Reduction::max, {1}, true) + random_tensor({5, 4}, 3));
  graph.output("shuffled", reshape(transpose(reshape(x, {2, 2, 3, 5, 4}), {0, 2, 1, 3, 4}), {2, 6, 5, 4}));
  graph.output("twice", concat({x, x}, 2));
  lower_and_check(graph);
}

TEST(Lower, EnlargesAnOutputInTheCallersOrder) {
  Graph graph;
  graph.output("y", resize(conv_to(graph.input("x", {1, 1, 4, 5}), 3), {16, 20}));
  EXPECT_EQ(lower_and_check(graph).operators(), (Names{"Conv+Add", "Transpose", "Resize"}));
}

TEST(Lower, JoinsHeadsWithOneTranspose) {
  Graph graph;
  graph.output("y", reshape(transpose(graph.input("x", {2, 3, 5, 4}), {0, 2, 1, 3}), {2, 5, 12}));
  EXPECT_EQ(lower_and_check(graph).operators(), Names{"Transpose"});
}

TEST(Lower, CopiesInputsAndConstantsThatAreOutputs) {
  Graph graph;
  const Value x = graph.output(graph.input("x", {3}));
  graph.output("again", x);
  graph.output("fixed", graph.constant(random_tensor({2}, 1)));
  EXPECT_EQ(lower_and_check(graph).schedule.layers.size(), 3);
}

TEST(ConstantCache, MakesOnceAndForgetsWhatNobodyHolds) {
  ConstantCache cache;
  const Tensor source = random_tensor({4}, 1);
  int made = 0;
  const auto get = [&] { return cache.get<int>("recipe", {source}, [&] { return ++made; }); };
  auto held = get();
  EXPECT_EQ(*get(), 1);
  held.reset();
  EXPECT_EQ(*get(), 2);
}

}  // namespace
}  // namespace ingot::test
