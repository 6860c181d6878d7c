#include "cpu/harness.h"

namespace ingot::test {
namespace {

TEST(CpuDetection, MatchesTheReferenceThroughTiesAndLimits) {
  constexpr int64_t kClasses = 150;
  const Tensor priors = evaluate(Op::PriorBox, {ints_tensor({1, 8, 15, 15}), ints_tensor({1, 3, 100, 200})},
                                 {{"min_sizes", Attributes::Reals{30, 50}}})[0];
  Tensor scores = random_tensor({2, 450 * kClasses}, 1);
  for (float& score : scores.values<float>()) score = std::round(score * 8) / 8;
  scores.values<float>()[5] = NAN;
  const std::vector<Attributes> settings = {
      {{"code", "center_size"}, {"top_k", 6}},
      {{"confidence_threshold", 0.875}, {"background", -1}, {"clip", 0}, {"nms_threshold", 0.6}},
      {{"code", "corner_size"}, {"share_location", 0}, {"keep_top_k", 3000}, {"nms_threshold", 0.7}, {"eta", 0.9}},
      {{"confidence_threshold", 2}, {"keep_top_k", 5}},
  };
  for (Attributes attributes : settings) {
    attributes = complete_attributes(definition(Op::DetectionOutput), attributes.set("classes", kClasses));
    const Tensor offsets = random_tensor({2, 1800 * (attributes.integer("share_location") ? 1 : kClasses)}, 2);
    const Value x = new_input(offsets.shape());
    Graph graph = x.graph();
    const std::vector<Value> results = add_node(
        graph, Op::DetectionOutput, {x, graph.input("scores", scores.shape()), graph.constant(priors)}, attributes);
    graph.output(results[1]);
    EXPECT_TRUE(runs_right(results[0], {"detection", 0, {offsets, scores}})) << to_string(attributes);
  }
}

TEST(CpuDetection, OrdersScoresOfBothSigns) {
  const Tensor scores = Tensor::of<float>({1, 6}, {-1, -0.0F, 2, 0, -3, -0.0F});
  const Tensor offsets = random_tensor({1, 24}, 1);
  const Value x = new_input(offsets.shape());
  const Value rows = add_op(Op::DetectionOutput, {x, x.graph().input("scores", {1, 6}), random_constant(x, {1, 2, 24})},
                            {{"classes", 1}, {"background", -1}, {"nms_threshold", 1.0}, {"clip", 0}});
  EXPECT_TRUE(runs_right(rows, {"detection", 0, {offsets, scores}}));
}

}  // namespace
}  // namespace ingot::test
