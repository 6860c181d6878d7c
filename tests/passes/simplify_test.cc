#include <cmath>

#include "passes/check.h"
#include "passes/passes.h"

namespace ingot::test {
namespace {

std::string simplified(const Value& result) { return operators_after(simplify, result); }

Value picture() { return new_input({kFree, 4, 5, 5}); }
Value row() { return new_input({kFree, 3, 8}) * random_tensor({3, 8}, 9, DType::float32, 4); }
Value small_conv(const Value& x) { return conv(x, random_tensor({4, 4, 3, 3}, 1), random_tensor({4}, 2)); }
Value power(const Value& x, double exponent) { return add_op(Op::Pow, {x, scalar_like(x, exponent)}); }

Value normalized(const Value& x) {
  const Tensor variance = Tensor::of<float>({4}, {0.5, 1, 2, 3});
  return batch_norm(x, random_tensor({4}, 3), random_tensor({4}, 4), random_tensor({4}, 5), variance);
}

TEST(Simplify, FoldsConstantsUnlessTheyGrow) {
  Value x = new_input({2, 64});
  EXPECT_EQ(simplified(matmul(x, transpose(x.graph().constant(random_tensor({50, 64}, 1)), {1, 0}))), "MatMul");
  x = new_input({300, 300});
  EXPECT_EQ(simplified(x + add_op(Op::Expand, {scalar_like(x, 2), ints_like(x, {300, 300})})), "Expand Add");
  x = new_input({300, 300});
  EXPECT_EQ(simplified(x + concat(std::vector(6, x.graph().constant(random_tensor({50, 300}, 1))), 0)), "Concat Add");
}

TEST(Simplify, SharesWeightsThatItLeavesAlone) {
  const Tensor weights = random_tensor({4, 4, 3, 3}, 1);
  const Value x = picture();
  x.graph().output("y", conv(x, weights) + 1);
  EXPECT_EQ(simplify(x.graph()).nodes().at(0).input(1).constant().data(), weights.data());
}

TEST(Simplify, MergesEqualNodesAndDropsDeadOnes) {
  Value x = picture();
  exp(x);
  EXPECT_EQ(simplified(tanh(x * 2) + tanh(x * 2)), "Mul Tanh Add");
  x = picture();
  EXPECT_EQ(simplified(leaky_relu(x * 2, 0.1) + leaky_relu(x * 3, 0.1)), "Mul LeakyRelu Mul LeakyRelu Add");
  x = picture();
  x.graph().output("twin", tanh(x));
  EXPECT_EQ(simplified(tanh(x)), "Tanh Identity");
}

TEST(Simplify, DropsNeutralArithmetic) {
  EXPECT_EQ(simplified(tanh(power((1 * picture() + 0 - 0) / 1, 1))), "Tanh");
  EXPECT_EQ(simplified(0 - picture()), "Sub");
  EXPECT_EQ(simplified(new_input({kFree, 1}) * Tensor::of<float>({3}, {1, 1, 1})), "Mul");
  EXPECT_EQ(simplified(picture() * 1), "Identity");
}

TEST(Simplify, DropsOnlyCastsThatLoseNothing) {
  EXPECT_EQ(simplified(tanh(cast(cast(picture(), DType::float64), DType::float32))), "Tanh");
  EXPECT_EQ(simplified(cast(cast(picture(), DType::float16), DType::float32)), "Cast Cast");
  EXPECT_EQ(simplified(cast(cast(new_input({9}, DType::int8), DType::uint16), DType::int32)), "Cast Cast");
}

TEST(Simplify, DropsMovesThatMoveNothing) {
  Value x = picture();
  x = slice(pad(concat({add_op(Op::Identity, {x})}, 1), {0, 0}, {0, 0}), 1, 0, 4);
  x = add_op(Op::Expand, {reshape(slice(x, 0, 0, INT64_MAX), {-1, 4, 5, 5}), ints_like(x, {4, 1, 5})});
  EXPECT_EQ(simplified(tanh(transpose(x, {0, 1, 2, 3}))), "Tanh");

  EXPECT_EQ(simplified(slice(picture(), 0, 0, 1)), "Slice");
  EXPECT_EQ(simplified(slice(picture(), 1, 3, INT64_MIN, -1)), "Slice");
  EXPECT_EQ(simplified(pad(picture(), {1}, {-1})), "Pad");
  EXPECT_EQ(simplified(transpose(picture(), {0, 1, 3, 2})), "Transpose");
}

TEST(Simplify, MergesChainsOfMoves) {
  EXPECT_EQ(simplified(tanh(transpose(transpose(picture(), {0, 2, 3, 1}), {0, 3, 1, 2}))), "Tanh");
  EXPECT_EQ(simplified(transpose(transpose(picture(), {0, 2, 3, 1}), {1, 0, 2, 3})), "Transpose");
  EXPECT_EQ(simplified(reshape(unsqueeze(flatten(picture()), {1}), {0, 0, 50, 2})), "Reshape");
  EXPECT_EQ(simplified(unsqueeze(reshape(new_input({kFree, kFree, 6}), {0, 0, 2, 3}), {0})), "Reshape Unsqueeze");
}

TEST(Simplify, ExpandsSmallPowers) {
  EXPECT_EQ(simplified(power(picture(), 2)), "Mul");
  EXPECT_EQ(simplified(power(exp(picture()), 0.5)), "Exp Sqrt");
  EXPECT_EQ(simplified(power(exp(picture()), 2.5)), "Exp Pow");
}

TEST(Simplify, MergesBounds) {
  Value x = picture();
  EXPECT_EQ(simplified(minimum(relu(x), scalar_like(x, 0.5))), "Clip");
  x = picture();
  EXPECT_EQ(simplified(maximum(x, scalar_like(x, 0))), "Relu");
  EXPECT_EQ(simplified(clip(relu(picture()), -2, -1)), "Relu Clip");
}

TEST(Simplify, FoldsScalesIntoWeights) {
  EXPECT_EQ(simplified(normalized(picture())), "Mul Add");
  EXPECT_EQ(simplified(2 - normalized(small_conv(picture())) / random_tensor({1, 4, 1, 1}, 6)), "Conv");
  EXPECT_EQ(simplified(normalized(conv(picture(), random_tensor({4, 1, 3, 3}, 1), {}, {.groups = 4}))), "Conv");
  EXPECT_EQ(simplified(normalized(conv_transpose(picture(), random_tensor({4, 2, 2, 2}, 1), {}, {.groups = 2}))),
            "ConvTranspose");
  EXPECT_EQ(simplified(normalized(linear(new_input({2, 6}), random_tensor({4, 6}, 1), random_tensor({4}, 2)))),
            "MatMul Add");
}

TEST(Simplify, KeepsScalesThatAreNotPerChannel) {
  EXPECT_EQ(simplified(small_conv(new_input({1, 4, 6, 6})) * random_tensor({4}, 6)), "Conv Mul");
  EXPECT_EQ(simplified(normalized(matmul(new_input({2, 4, 6}), random_tensor({6, 4}, 1)))), "MatMul Mul Add");
  EXPECT_EQ(simplified(1 / small_conv(picture())), "Conv Div");
}

TEST(Simplify, KeepsTensorsThatOthersNeed) {
  Value y = small_conv(picture());
  EXPECT_EQ(simplified(y.graph().output("marked", y) * 2), "Conv Mul");
  y = small_conv(picture());
  EXPECT_EQ(simplified(y * 2 + y), "Conv Mul Add");
}

TEST(Simplify, NamesAFoldedLayer) {
  const Value x = picture();
  x.graph().begin_layer("conv1");
  const Value y = small_conv(x).rename("raw");
  x.graph().begin_layer("bn1");
  x.graph().output("y", relu(normalized(y).rename("normal")));
  const Graph result = simplify(x.graph());
  EXPECT_EQ(result.value("normal").producer().name(), "conv1");
  EXPECT_FALSE(result.contains("raw"));
}

TEST(Simplify, LeavesRunsOfScalesAsWritten) {
  EXPECT_EQ(operators_after(simplify, ((picture() / 255 - random_tensor({4, 1, 1}, 1)) * 3 + 1) * 2, 0),
            "Div Sub Mul Add Mul");
}

TEST(Simplify, FoldsScalesIntoBatchNorm) {
  EXPECT_EQ(simplified(normalized(picture()) * random_tensor({4, 1, 1}, 1) + random_tensor({4, 1, 1}, 2)), "Mul Add");
  EXPECT_EQ(simplified(normalized(picture()) * random_tensor({5, 5}, 2)), "Mul Add Mul");
  EXPECT_EQ(simplified(normalized(picture()) * 1e-30 * 1e-30), "Mul Add Mul");
}

TEST(Simplify, CancelsNoLargeShift) {
  const auto far = [](const Value& x) {
    const Tensor ones = Tensor::of<float>({4}, {1, 1, 1, 1});
    return batch_norm(x, ones, random_tensor({4}, 4), Tensor::of<float>({4}, {0, 0, 1e6, 0}), ones);
  };
  EXPECT_EQ(simplified(far(picture() + 1e6)), "Add Sub Mul Add");
  EXPECT_EQ(simplified(far(small_conv(picture()))), "Conv Sub Mul Add");
  const Tensor weights = random_tensor({4, 4, 1, 1}, 1);
  EXPECT_EQ(simplified((conv(picture(), weights) - 1.7e9) / 3600), "Conv Div");
  EXPECT_EQ(simplified(conv(picture(), weights, random_tensor({4}, 2, DType::float32, 1e9)) / 3600), "Conv Div");
  EXPECT_EQ(simplified((conv(picture(), weights) - 2) * 3 * 1e9), "Conv Mul Mul");
  EXPECT_EQ(simplified(small_conv(picture()) + 12582912 - 12582912), "Conv Add Sub");
  EXPECT_EQ(simplified(clip(row() - 1.7e9, 0, 6) / 6), "Mul Sub Clip Div");
  EXPECT_EQ(simplified(clip(row() + 1e9 - 1e9, 0, 6) / 6), "Mul Add Sub Clip Div");
}

TEST(Simplify, ScalesNoWeightOutOfRange) {
  EXPECT_EQ(simplified(conv(picture() * 1e-30, random_tensor({4, 4, 1, 1}, 1, DType::float32, 1e30)) * 1e20),
            "Mul Conv Mul");
}

TEST(Simplify, MovesNothingAcrossAThreshold) {
  const auto floor = [](const Value& x) { return add_op(Op::Floor, {x}); };
  EXPECT_EQ(simplified(floor(relu(flatten(small_conv(picture()) / 9)))), "Conv Div Reshape Relu Floor");
  EXPECT_EQ(simplified(cast(small_conv(picture()) / 9, DType::int32)), "Conv Div Cast");
  EXPECT_EQ(simplified(add_op(Op::Sign, {normalized(picture())})), "Sub Mul Add Sign");
  EXPECT_EQ(simplified(floor(clip(row() + 3, 0, 6) / 6 * 12)), "Mul Add Clip Div Mul Floor");
  EXPECT_EQ(simplified(floor(small_conv(normalized(small_conv(picture()))))), "Conv Conv Floor");
}

TEST(Simplify, FoldsZeroPaddingIntoConv) {
  EXPECT_EQ(simplified(conv(pad(picture(), {0, 2}, {1, 3}), random_tensor({2, 4, 3, 3}, 1), {}, {.pads = {1}})),
            "Conv");
  EXPECT_EQ(simplified(small_conv(transpose(pad(new_input({1, 5, 5, 4}), {0, 2, 0}, {1, 0, 0}), {0, 3, 1, 2}))),
            "Transpose Conv");
  EXPECT_EQ(simplified(small_conv(pad(picture(), {1, 1}, {1, 1}, 0.5))), "Pad Conv");
  EXPECT_EQ(simplified(small_conv(pad(picture(), {1, -1}, {1, 1}))), "Pad Conv");
  EXPECT_EQ(simplified(small_conv(pad(new_input({1, 3, 5, 5}), {1, 0, 0}, {0, 0, 0}))), "Pad Conv");
}

TEST(Simplify, RecognizesGelu) {
  const auto erf = [](const Value& x) { return add_op(Op::Erf, {x}); };
  Value x = row();
  EXPECT_EQ(simplified(x * (erf(x / std::sqrt(2)) + 1) * 0.5), "Mul Gelu");
  x = row();
  EXPECT_EQ(simplified((0.5 * x) * (1 + erf(0.70710678 * x))), "Mul Gelu");
  x = row();
  EXPECT_EQ(simplified(0.5 * x * (1 + tanh(0.79788456 * (x + 0.044715 * power(x, 3))))), "Mul GeluTanh");
  x = row();
  EXPECT_EQ(simplified(x * (0.5 * (1 + tanh(x * 0.79788456 * (1 + 0.044715 * x * x))))), "Mul GeluTanh");
  x = row();
  EXPECT_EQ(simplified(x * (erf(x / 1.41) + 1) * 0.5), "Mul Div Erf Add Mul Mul");
}

TEST(Simplify, RecognizesHardSigmoid) {
  EXPECT_EQ(simplified(clip(row() + 3, 0, 6) / 6), "Mul HardSigmoid");
  const Value x = row();
  EXPECT_EQ(simplified(x * clip(x + 3, 0, 6) / 6), "Mul HardSigmoid Mul");
  EXPECT_EQ(simplified(clip(row() + 3, 0, 6) / 5), "Mul Add Clip Div");
}

TEST(Simplify, RecognizesLayerNorm) {
  const auto written_out = [](const Value& x, int64_t axis, int64_t variance_axis) {
    const auto centred = [&] { return x - reduce(x, Reduction::mean, {axis}, true); };
    return centred() / sqrt(reduce(power(centred(), 2), Reduction::mean, {variance_axis}, true) + 1e-3);
  };
  EXPECT_EQ(simplified(written_out(row(), -1, 2)), "Mul LayerNorm");
  EXPECT_EQ(simplified(written_out(row(), 1, 1)), "Mul Reduce Sub Mul Reduce Add Sqrt Div");
  EXPECT_EQ(simplified(written_out(row(), 1, 2)), "Mul Reduce Sub ingot.RMSNorm");
}

TEST(Simplify, RecognizesSoftmax) {
  const auto written_out = [](const Value& x, int64_t axis, bool logarithm) {
    const Value shifted = x - reduce(x, Reduction::max, {-1}, true);
    const Value sum = reduce(exp(shifted), Reduction::sum, {axis}, true);
    return logarithm ? shifted - log(sum) : exp(shifted) / sum;
  };
  EXPECT_EQ(simplified(written_out(row(), 2, false)), "Mul Softmax");
  EXPECT_EQ(simplified(written_out(row(), -1, true)), "Mul Softmax");
  EXPECT_EQ(simplified(written_out(row(), 1, false)), "Mul Reduce Sub Exp Reduce Div");
}

TEST(EmptyPhases, AreZeroOnlyForAFourierTransform) {
  for (const bool transforms : {true, false}) {
    const Value x = new_input({1, 40, 2});
    Graph graph = x.graph();
    const Value pairs =
        transforms ? add_op(Op::STFT, {slice(x, 2, 0, 1), ints_like(x, {5}), {}, ints_like(x, {20})}) : x;
    const Value phase = add_op(Op::Atan, {slice(pairs, -1, 1, 2) / slice(pairs, -1, 0, 1)});
    EXPECT_EQ(operators_after(define_empty_phases, phase).find("Where") != std::string::npos, transforms);
    const Tensor got = Context(Engine(graph)).run({{"x", Tensor(DType::float32, x.shape())}}).begin()->second;
    for (const float angle : got.values<float>()) EXPECT_TRUE(transforms ? angle == 0 : std::isnan(angle));
  }
}

TEST(Simplify, WorksInSubgraphsAndKeepsThemApart) {
  const auto branch = [](double factor) {
    const Value y = small_conv(picture()) * factor;
    y.graph().output("y", y);
    return y.graph();
  };
  const Value x = picture();
  const Value condition = x.graph().input("condition", {}, DType::boolean);
  const auto choice = [&](double factor) {
    return add_op(Op::If, {condition, x}, {{"then", branch(factor)}, {"else", branch(-factor)}});
  };
  EXPECT_EQ(simplified(choice(2) + choice(3)), "If If Add");
  EXPECT_EQ(simplify(x.graph()).nodes()[0].attributes().graph("else").nodes().size(), 1U);
}

}  // namespace
}  // namespace ingot::test
