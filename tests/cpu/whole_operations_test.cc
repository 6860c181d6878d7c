// Recurrent layers, products of float64, Fourier transforms and norms, at the sizes where their kernels change course.
#include "cpu/harness.h"

namespace ingot::test {
namespace {

TEST(CpuRecurrent, SharesTheStepsOfAWideLayerAmongThreads) {
  for (const auto& [cell, gates, reset_last] :
       {std::tuple("rnn", 1, 0), {"gru", 3, 0}, {"gru", 3, 1}, {"lstm", 4, 0}}) {
    const int64_t width = gates == 1 ? 450 : 270;
    const Value shares = new_input({3, 2, gates * width});
    const Value weights = random_constant(shares, {1, width, gates * width}, DType::float32, 0.1);
    const Value lengths = shares.graph().constant(Tensor::of<int32_t>({2}, {3, 1}));
    const Value hidden = shares.graph().input("hidden", {1, 1, width});
    const std::vector<Value> results =
        add_node(shares.graph(), Op::Recurrent, {shares, weights, hidden, {}, {}, {}, lengths},
                 {{"cell", cell}, {"reset_last", reset_last}});
    EXPECT_TRUE(runs_right(results[0], {"recurrent", 1e-5})) << cell;
    EXPECT_TRUE(runs_right(results.back(), {"recurrent", 1e-5})) << cell;
  }
}

TEST(CpuRecurrent, DividesALargeBatch) {
  const Value shares = new_input({2, 101, 2 * 4 * 9});
  EXPECT_TRUE(runs_right(add_op(Op::Recurrent, {shares, random_constant(shares, {2, 9, 36})},
                                {{"direction", "bidirectional"}, {"permutation", Ints{0, 3, 1, 2}}}),
                         {"recurrent", 1e-5}));
}

TEST(CpuRecurrent, TakesOneSampleAtEveryWidthOfAPanel) {
  for (const auto& [cell, gates, reset_last] :
       {std::tuple("rnn", 1, 0), {"gru", 3, 0}, {"gru", 3, 1}, {"lstm", 4, 0}}) {
    for (const int64_t width : {1, 7, 16, 27, 42, 63, 70}) {
      const Value shares = new_input({3, 1, gates * width});
      const Value weights = random_constant(shares, {1, width, gates * width}, DType::float32, 0.3);
      EXPECT_TRUE(runs_right(add_op(Op::Recurrent, {shares, weights}, {{"cell", cell}, {"reset_last", reset_last}}),
                             {"recurrent", 1e-5}))
          << cell << width;
    }
  }
}

TEST(CpuRecurrent, TakesTheUnitsOfManySamplesInStretches) {
  const Value shares = new_input({3, 95, 4 * 150});
  const Value weights = random_constant(shares, {1, 150, 600}, DType::float32, 0.1);
  EXPECT_TRUE(runs_right(add_op(Op::Recurrent, {shares, weights}, {{"max", 0.8}}), {"recurrent", 1e-5}));
}

TEST(CpuRecurrent, SharesTheStepsOfSeveralChainsIfTheWeightsAreLarge) {
  const Value shares = new_input({2, 50, 4 * 520});
  const Value weights = random_constant(shares, {1, 520, 4 * 520}, DType::float32, 0.05);
  EXPECT_TRUE(runs_right(add_op(Op::Recurrent, {shares, weights}), {"recurrent", 1e-5}));
}

TEST(CpuWideProducts, TakeDeepFactorsInPartsAndEveryWidthOfAPanel) {
  for (const int64_t columns : {1, 3, 5, 9, 16, 31}) {
    const Value a = new_input({23, 530}, DType::float64);
    EXPECT_TRUE(runs_right(matmul(a, a.graph().input("b", {530, columns}, DType::float64)), {"float64 product", 1e-13}))
        << columns;
  }
}

TEST(CpuFourier, TakesEveryKindOfLength) {
  for (const int64_t length : {1, 2, 3, 8, 61, 67, 400, 512, 2 * 3 * 5 * 7 * 11, 1031}) {
    for (const int64_t lines : {1, 19}) {
      const Value x = new_input({lines, length, 2});
      const Value spectrum = add_op(Op::DFT, {x});
      x.graph().output(spectrum);
      EXPECT_TRUE(runs_right(add_op(Op::DFT, {spectrum}, {{"inverse", 1}}), {"fft", 2e-6})) << length;
    }
  }
}

TEST(CpuNorms, GroupsKeepTheirVarianceBesideALargeMean) {
  for (const int64_t groups : {1, 4, 20}) {
    const Value x = new_input({2, 23, 17, 20});
    const Tensor values = evaluate(Op::Add, {random_tensor(x.shape(), 1), Tensor::scalar(3000.0F)})[0];
    const Value y = add_op(Op::GroupNorm, {channels_first(x)}, {{"groups", groups}});
    EXPECT_TRUE(runs_right(channels_last(y * random_constant(x, {20, 1, 1})), {"group norm", 2e-6, {values}}))
        << groups;
  }
  EXPECT_TRUE(runs_right(add_op(Op::GroupNorm, {new_input({2, 6, 5, 5})}, {{"groups", 3}}), {"layer norm", 2e-6}));
}

TEST(CpuNorms, RootMeanSquare) {
  for (const int64_t width : {1, 37, 5000})
    EXPECT_TRUE(runs_right(add_op(Op::RMSNorm, {new_input({3, width}) + 1}), {"layer norm", 2e-6})) << width;
}

}  // namespace
}  // namespace ingot::test
