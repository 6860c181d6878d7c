// Lowering and memory planning, checked by running each schedule with the reference operators inside its planned arena.
#include <algorithm>
#include <cstring>
#include <random>

#include "base/shape.h"
#include "graph/graph.h"
#include "plan/lower.h"
#include "plan/memory.h"
#include "support/support.h"

namespace ingot {
namespace {

using test::random_tensor;

struct Lowered {
  Schedule schedule;
  MemoryPlan memory;

  std::vector<std::string> operators() const {
    std::vector<std::string> names;
    for (const Layer& layer : schedule.layers) names.push_back(layer.operators());
    return names;
  }
};

/// Moves a slot's rows between a dense tensor and the memory where the plan puts them.
class PlannedMemory {
 public:
  explicit PlannedMemory(const Lowered& plan) : plan_(plan), arena_(plan.memory.arena_bytes, std::byte{0xff}) {
    for (const int slot : plan.schedule.inputs) inputs_.emplace_back(bytes_of(plan.schedule.slot(slot)));
    for (const int slot : plan.schedule.outputs) outputs_.emplace_back(bytes_of(plan.schedule.slot(slot)));
  }

  Tensor read(int index) {
    if (index < 0) return {};
    const Slot& slot = plan_.schedule.slot(index);
    if (slot.constant) return slot.constant;
    Tensor tensor(slot.dtype, slot.shape);
    move(index, tensor, false);
    return tensor;
  }

  void move(int index, Tensor tensor, bool write) {
    const SlotPlacement& place = plan_.memory.placements[index];
    std::vector<std::byte>& space = place.space == SlotPlacement::Space::input    ? inputs_[place.index]
                                    : place.space == SlotPlacement::Space::output ? outputs_[place.index]
                                                                                  : arena_;
    const Shape& shape = plan_.schedule.slot(index).shape;
    const size_t row = (shape.empty() ? 1 : shape.back()) * size_of(tensor.dtype());
    for (size_t done = 0; done < tensor.bytes(); done += row) {
      const size_t at = place.offset + done / row * place.pitch * size_of(tensor.dtype());
      ASSERT_LE(at + row, space.size());
      std::byte* dense = static_cast<std::byte*>(tensor.data()) + done;
      std::memcpy(write ? &space[at] : dense, write ? dense : &space[at], row);
    }
  }

 private:
  const Lowered& plan_;
  std::vector<std::byte> arena_;
  std::vector<std::vector<std::byte>> inputs_, outputs_;
};

Lowered lower_and_check(const Graph& graph, bool concurrent = false, bool fuses_past_codes = false) {
  ConstantCache cache;
  Lowered plan{lower(graph,
                     {.takes_epilogue = [](const Schedule& alone) { return alone.layers[0].is<work::Product>(); },
                      .unfolds_computed_filters = true,
                      .fuses_past_codes = fuses_past_codes},
                     cache)};
  const auto always = [](const Layer&, int) { return true; };
  plan.memory = plan_memory(plan.schedule, {.takes_pitch = always, .overwrites = always, .concurrent = concurrent});

  const TensorMap inputs = test::random_inputs(graph);
  const TensorMap want = test::reference_outputs(graph, inputs);
  PlannedMemory memory(plan);
  for (const int slot : plan.schedule.inputs) memory.move(slot, inputs.at(plan.schedule.slot(slot).name), true);
  for (const Layer& layer : plan.schedule.layers) {
    std::vector<Tensor> arguments;
    std::vector<Tensor> operands;
    for (const int slot : layer.inputs) arguments.push_back(memory.read(slot));
    for (const int slot : layer.operands) operands.push_back(memory.read(slot));
    const std::vector<Tensor> results = evaluate(layer, arguments, operands);
    for (size_t i = 0; i < results.size(); ++i) memory.move(layer.outputs[i], results[i], true);
  }
  for (const int slot : plan.schedule.outputs) {
    const std::string& name = plan.schedule.slot(slot).name;
    EXPECT_TRUE(test::is_close(memory.read(slot), want.at(name), 1e-5)) << name;
  }
  return plan;
}

Value conv_to(const Value& x, int64_t channels, int64_t size = 3) {
  const auto seed = static_cast<unsigned>(index_of(x) + channels);
  return conv(x, random_tensor({channels, x.shape()[1], size, size}, seed), random_tensor({channels}, seed + 1),
              {.pads = {size / 2}});
}

using Names = std::vector<std::string>;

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
}  // namespace ingot
