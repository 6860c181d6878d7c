#include "graph/graph.h"
#include "support/support.h"

namespace ingot {
namespace {

using test::fails_with;
using test::is_close;

Engine doubler() {
  Graph graph;
  graph.output("y", graph.input("x", {kFree, 2}) * 2);
  return Engine(graph);
}

TEST(Context, WritesIntoTheCallersMemory) {
  Context context(doubler());
  float x[] = {1, 2, 3, 4};
  float y[4] = {};
  context.bind("x", Tensor::wrap(DType::float32, {2, 2}, x));
  EXPECT_EQ(context.output_shape("y"), (Shape{2, 2}));
  context.bind("y", Tensor::wrap(DType::float32, {2, 2}, y));
  context.run();
  x[3] = 5;
  context.run();
  EXPECT_EQ(std::vector<float>(y, y + 4), (std::vector<float>{2, 4, 6, 10}));
}

TEST(Context, TakesItsOwnOutputAsTheNextInput) {
  Context context(doubler());
  context.bind("x", Tensor::of<float>({1, 2}, {1, 2}));
  for (int run = 0; run < 3; ++run) {
    context.run();
    context.bind("x", context.output("y"));
  }
  EXPECT_TRUE(is_close(context.output("y"), Tensor::of<float>({1, 2}, {8, 16})));
}

TEST(Context, NamesEachMistakeInItsBindings) {
  Context context(doubler());
  const Tensor x(DType::float32, {3, 2});
  EXPECT_TRUE(fails_with([&] { context.run(); }, "input 'x' is not given"));
  EXPECT_TRUE(fails_with([&] { context.run({{"z", x}}); }, "no input called 'z'; the inputs are 'x'"));
  EXPECT_TRUE(fails_with([&] { context.bind("x", x.cast(DType::int32)); }, "holds float32, but int32 is given"));
  EXPECT_TRUE(fails_with([&] { context.bind("x", x.reshaped({2, 3})); }, "has shape [?, 2], but [2, 3] is given"));
  EXPECT_TRUE(fails_with([&] { context.output("y"); }, "not there until"));
  context.bind("x", x);
  context.bind("y", x);
  EXPECT_TRUE(fails_with([&] { context.run(); }, "shares memory"));
  context.bind("y", Tensor(DType::float32, {4, 2}));
  EXPECT_TRUE(fails_with([&] { context.run(); }, "has shape [3, 2] for these inputs"));
  context.clear_bindings();
  context.bind("x", x);
  EXPECT_TRUE(fails_with([&] { context.enqueue(nullptr); }, "only a context on a GPU"));
}

TEST(Context, PlansAgainWhenAParameterChanges) {
  Graph graph;
  const Value x = graph.input("x", {6});
  graph.output("given", relu(add_op(Op::Reshape, {x, graph.input("shape", {2}, DType::int64)})));
  Context context((Engine(graph)));
  Tensor shape = Tensor::of<int64_t>({2}, {2, -1});
  context.bind("x", Tensor(DType::float32, {6}));
  context.bind("shape", shape);
  for (const int64_t rows : {2, 3, 2}) {
    shape.values<int64_t>()[0] = rows;
    context.run();
    EXPECT_EQ(context.output("given").shape(), (Shape{rows, 6 / rows}));
  }
}

TEST(Context, RunsInStagesWhereASizeDependsOnTheData) {
  Graph graph;
  const Value x = graph.input("x", {4});
  graph.output("positive", gather(x, reshape(add_op(Op::NonZero, {relu(x)}), {-1})) + 1);
  Context context((Engine(graph)));
  EXPECT_TRUE(context.prepare().depends_on_data);
  const auto run = [&](const std::vector<float>& values) {
    return context.run({{"x", Tensor::of({4}, values)}}).at("positive");
  };
  EXPECT_TRUE(is_close(run({1, -2, 3, 0}), Tensor::of<float>({2}, {2, 4})));
  EXPECT_TRUE(is_close(run({-1, -2, -3, 0}), Tensor(DType::float32, {0})));
}

}  // namespace
}  // namespace ingot
