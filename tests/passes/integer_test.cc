#include "passes/check.h"
#include "passes/passes.h"

namespace ingot::test {
namespace {

std::string fused(const Value& result) { return operators_after(fuse_integer, result); }

Value restored(const Value& integers, float scale = 0.25F, uint8_t zero = 7) {
  return dequantize(integers, Tensor::scalar(scale), Tensor::scalar(zero));
}
Value restored_input(const Shape& shape = {kFree, 4, 6, 6}) { return restored(new_input(shape, DType::uint8)); }
Value stored(const Value& x, float scale = 0.25F) {
  return quantize(x, Tensor::scalar(scale), Tensor::scalar(uint8_t{7}));
}

/// Three channels on `axis`, each with a scale and zero point of its own.
Value weights_beside(const Value& x, const Shape& shape, int64_t axis) {
  return dequantize(x.graph().constant(random_tensor(shape, 1, DType::int8)), Tensor::of<float>({3}, {0.5, 0.01F, 2}),
                    Tensor::of<int8_t>({3}, {-5, 0, 90}), axis);
}

TEST(FuseInteger, MakesIntegerConvolutions) {
  const Value x = restored_input();
  const Value bias = dequantize(x.graph().constant(random_tensor({3}, 2, DType::int32)), Tensor::scalar(0.5F));
  EXPECT_EQ(fused(conv(x, weights_beside(x, {3, 4, 3, 3}, 0), bias, {.pads = {1}})), "ConvInteger Cast Mul Add");
}

TEST(FuseInteger, MakesIntegerProductsOfTransposedWeights) {
  const Value x = restored_input({kFree, 5, 8});
  EXPECT_EQ(fused(matmul(x, transpose(weights_beside(x, {3, 8}, 0), {1, 0}))), "MatMulInteger Cast Mul");
}

/// As the importer and `simplify` leave it. With over 255 `steps` in its range, it clips.
Value dynamic_product(double steps) {
  const Value x = new_input({5, 40});
  const Value lowest = clip(add_op(Op::Reduce, {x}, {{attr::kind, "min"}}), -INFINITY, 0);
  const Value range = relu(add_op(Op::Reduce, {x}, {{attr::kind, "max"}})) - lowest;
  const Value scale =
      add_op(Op::Where, {add_op(Op::Equal, {range, scalar_like(x, 0)}), scalar_like(x, 1), range / steps});
  const Value zero = cast(add_op(Op::Round, {-lowest / scale}), DType::uint8);
  const Value sums =
      add_op(Op::MatMulInteger, {quantize(x, scale, zero), x.graph().constant(random_tensor({40, 3}, 1, DType::int8)),
                                 zero, x.graph().constant(Tensor::of<int8_t>({3}, {-5, 0, 9}))});
  return cast(sums, DType::float32) * (scale * Tensor::of<float>({3}, {0.5, 0.4F, 0.3F}));
}

TEST(SkipDynamicQuantization, StaysWithinTheRoundingThatItSkips) {
  for (const double steps : {255, 999}) {
    const Value y = dynamic_product(steps);
    Graph graph = y.graph();
    graph.output("y", y);
    const Graph skipped = skip_dynamic_quantization(graph);
    EXPECT_EQ(skipped.to_string().find("Quantize") == std::string::npos, steps == 255);
    const TensorMap inputs = random_inputs(graph);
    EXPECT_TRUE(
        is_close(reference_outputs(skipped, inputs).at("y"), reference_outputs(graph, inputs).at("y"), 1 / steps * 2));
  }
}

TEST(FuseInteger, TakesOutAComputedZeroPointPastAnIntegerBias) {
  const Value x = new_input({1, 4, 19});
  Graph graph = x.graph();
  const Value zero = graph.input("zero", {}, DType::uint8);
  const Value sums =
      add_op(Op::ConvInteger,
             {quantize(x, scalar_like(x, 0.02), zero), graph.constant(random_tensor({3, 4, 5}, 1, DType::uint8)), zero,
              graph.constant(Tensor::scalar(uint8_t{63}))},
             {{attr::pads, Ints{2, 1}}});
  const Value bias = cast(graph.input("bias", {3, 1}) * 5000, DType::int32);
  EXPECT_NE(fused(cast(sums + bias, DType::float32)).find("Pad"), std::string::npos);
  for (const Node& node : fuse_integer(graph).nodes()) {
    EXPECT_TRUE(op_of(node) != Op::ConvInteger || node.input(2).constant());
  }
}

TEST(FuseInteger, LeavesInFloatWhatIntegersCannotDo) {
  Value x = restored_input({1, 3, 6, 6});
  EXPECT_EQ(fused(conv(x, weights_beside(x, {3, 3, 1, 1}, 1))), "Dequantize Conv");
  x = new_input({1, 4, 6, 6});
  EXPECT_EQ(fused(conv(x, weights_beside(x, {3, 4, 1, 1}, 0))), "Conv");
  x = restored_input({1, 50000});  // The sum could pass int32.
  EXPECT_EQ(fused(matmul(x, weights_beside(x, {50000, 3}, 1))), "Dequantize MatMul");
}

TEST(FuseInteger, MovesIntegers) {
  const Value x =
      resize(pad(max_pool(restored_input({2, 4, 6, 6}), {2}), {1, 0}, {0, 2}), {8, 10}, Interpolation::nearest);
  EXPECT_EQ(fused(stored(flatten(slice(transpose(x, {0, 2, 3, 1}), 1, 1, 5)))),
            "Pool Pad Resize Transpose Slice Reshape");
  EXPECT_EQ(fused(stored(max_pool(restored_input(), {2}), 0.5F)), "Pool Dequantize Quantize");
  EXPECT_EQ(fused(stored(pad(restored_input(), {1}, {1}, 0.3))), "Dequantize Pad Quantize");
  EXPECT_EQ(fused(stored(resize(restored_input({2, 4, 6, 6}), {9, 9}))), "Dequantize Resize Quantize");
}

TEST(FuseInteger, ConcatenatesIntegers) {
  const auto joined = [](float scale) {
    const Value x = restored_input();
    return concat({x, restored(x.graph().input("other", x.shape(), DType::uint8), scale)}, 1);
  };
  EXPECT_EQ(fused(joined(0.25F)), "Concat Dequantize");
  EXPECT_EQ(fused(stored(joined(0.5F))), "Dequantize Quantize Concat");
  EXPECT_EQ(fused(joined(0.5F)), "Dequantize Dequantize Concat");
}

TEST(FuseInteger, AveragesIntegers) {
  EXPECT_EQ(fused(global_average_pool(restored_input())), "Reduce Sub Mul");
  EXPECT_EQ(fused(average_pool(restored_input(), {3}, {.pads = {1}})), "Pool Sub Mul");
  EXPECT_EQ(fused(average_pool(restored_input(), {3}, {.pads = {1}, .count_padding = true})), "Dequantize Pool");
}

TEST(FuseInteger, GivesEachReaderItsOwnDequantize) {
  const Value x = restored_input();
  EXPECT_EQ(fused(tanh(x) + x), "Dequantize Tanh Dequantize Add");
}

}  // namespace
}  // namespace ingot::test
