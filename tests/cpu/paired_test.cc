// Paired products must be about as exact as plain sums, whatever the sizes of their factors.
#include <cmath>
#include <cstring>
#include <random>

#include "cpu/harness.h"
#include "cpu/kernels/paired.h"

namespace ingot::test {
namespace {

class CpuPaired : public testing::Test {
  void SetUp() override {
    if (!cpu::paired_kernels(cpu::chosen_isa())) GTEST_SKIP() << "this CPU lacks AVX2";
  }
};

bool pairs_few_rows() { return cpu::chosen_isa() >= cpu::Isa::avx512; }

constexpr int64_t kRows = 149, kDepth = 400, kColumns = 200;

Tensor product_of(const Tensor& x, const Tensor& weights, const std::string& kernel = "paired gemm") {
  Graph graph;
  graph.output("y", matmul(graph.input("x", x.shape()), weights));
  ConstantCache cache;
  const auto segment =
      std::make_shared<cpu::CpuSegment>(graph, cpu::Target{.isa = cpu::chosen_isa(), .has_spare_adders = true}, cache);
  EXPECT_EQ(segment->steps.at(0)->kernel, kernel);
  segment->finish();
  return run_guarded(segment, {x}, {Tensor(DType::float32, graph.outputs()[0].shape())}, true).at(0);
}

/// The largest error of every eleventh result, over the root of the sum of its own terms' squares. A plain sum gives
/// about 1e-6.
double worst_error(const Tensor& x, const Tensor& weights) {
  const Tensor got = product_of(x, weights);
  const auto a = x.values<float>();
  const auto b = weights.values<float>();
  double worst = 0;
  for (int64_t i = 0; i < got.size(); i += 11) {
    double sum = 0;
    double squares = 0;
    for (int64_t k = 0; k < kDepth; ++k) {
      const double term = double{a[i / kColumns * kDepth + k]} * b[k * kColumns + i % kColumns];
      sum += term;
      squares += term * term;
    }
    const double error = std::abs(got.values<float>()[i] - sum);
    if (error != 0) worst = std::max(std::isnan(error) ? INFINITY : error / std::sqrt(squares), worst);
  }
  return worst;
}

/// `factor(row, column)` scales a random matrix.
Tensor scaled(const Shape& shape, unsigned seed, const std::function<double(int64_t, int64_t)>& factor) {
  Tensor matrix = random_tensor(shape, seed);
  for (int64_t i = 0; i < matrix.size(); ++i)
    matrix.values<float>()[i] *= static_cast<float>(factor(i / shape[1], i % shape[1]));
  return matrix;
}

TEST_F(CpuPaired, EveryTileShapeAndEpilogue) {
  for (const auto& [depth, columns] : {std::pair(144, 428), {191, 273}, {401, 225}, {770, 192}}) {
    for (int64_t rows : {1, 2, 3, 4, 5, 6, 7, 38}) {
      if (!pairs_few_rows()) rows += 144;
      const Value x = new_input({rows, depth});
      const Value y =
          with_residual(matmul(relu(x), random_constant(x, {depth, columns})) + random_constant(x, {columns}));
      EXPECT_TRUE(runs_right(rows % 2 ? clip(y, -20, 9) : y * 2.0, {"paired gemm", kSumTolerance}))
          << rows << 'x' << depth;
    }
  }
}

TEST_F(CpuPaired, Convolutions) {
  for (const ConvCase& test : std::vector<ConvCase>{{{2, 17, 16, 43}, 438, {3, 3}, {2, 2}, {1, 1, 1, 1}},
                                                    {{1, 24, 13, 200}, 264, {1, 1}, {2, 1}}}) {
    EXPECT_TRUE(runs_right(channels_last(test.build()), {"paired direct", kSumTolerance})) << test.text();
    EXPECT_TRUE(runs_right(channels_last(max_pool(test.build(), {2, 2})), {"paired direct", kSumTolerance}))
        << test.text();
  }
}

TEST_F(CpuPaired, AFreeBatchKeepsTheFormThatSuitsOnePicture) {
  const auto kernel_of = [](int64_t batch, int64_t side, FreeAxes free_axes) {
    Graph graph;
    graph.output("y", conv(graph.input("x", {batch, 400, side, side}), random_tensor({200, 400, 1, 1}, 1)));
    ConstantCache cache;
    const cpu::CpuSegment segment(graph, {.isa = cpu::chosen_isa(), .free_axes = free_axes, .has_spare_adders = true},
                                  cache);
    return segment.steps.at(1)->kernel;
  };
  EXPECT_EQ(kernel_of(8, 7, FreeAxes::none), "paired gemm");
  EXPECT_EQ(kernel_of(8, 7, FreeAxes::first), "gemm");
  EXPECT_EQ(kernel_of(1, 7, FreeAxes::first), "gemm");
  EXPECT_EQ(kernel_of(1, 14, FreeAxes::first), "paired gemm");
  EXPECT_EQ(kernel_of(1, 7, FreeAxes::any), pairs_few_rows() ? "paired gemm" : "gemm");
}

TEST_F(CpuPaired, DenseLayersOfFewRowsNeedAvx512) {
  product_of(random_tensor({13, kDepth}, 1), random_tensor({kDepth, kColumns}, 2),
             pairs_few_rows() ? "paired gemm" : "gemm");
}

TEST_F(CpuPaired, RowsColumnsAndChannelsOfAnySize) {
  const auto spread = [](int64_t index, int decades) {
    return std::pow(10.0, static_cast<double>(index * 7 % (2 * decades + 1) - decades));
  };
  const Tensor x =
      scaled({kRows, kDepth}, 1, [&](int64_t row, int64_t k) { return row == 5 ? 0 : spread(row, 12) / spread(k, 4); });
  const Tensor weights = scaled({kDepth, kColumns}, 2, [&](int64_t k, int64_t column) {
    return k == 9 || column == 3 ? 0 : spread(k, 4) * spread(column, 6);
  });
  EXPECT_LT(worst_error(x, weights), 5e-6);
}

TEST_F(CpuPaired, AHugeInputDoesNotReachAColumnThatIgnoresIt) {
  for (const int64_t count : {1, 2, 8, 30, 200}) {
    for (const double size : {1e3, 1e9, 3e35}) {
      // Neighbours are pairs with AVX2, and those 16 apart with AVX-512.
      const auto is_huge = [&](int64_t k) {
        return (pairs_few_rows() ? k % 16 * 25 + k / 16 : k % 32 / 2 * 26 + k / 32 * 2 + k % 2) < count;
      };
      const Tensor x = scaled({kRows, kDepth}, 3, [&](int64_t, int64_t k) { return is_huge(k) ? size : 1; });
      const Tensor weights = scaled({kDepth, kColumns}, 4,
                                    [&](int64_t k, int64_t column) { return is_huge(k) && column % 50 == 7 ? 0 : 1; });
      EXPECT_LT(worst_error(x, weights), 5e-6) << count << " of " << size;
    }
  }
}

TEST_F(CpuPaired, FactorsWithLongTails) {
  std::mt19937 random(1);
  for (const double width : {0.5, 1.0, 2.0}) {
    std::lognormal_distribution<double> draw(0, width);
    const auto factor = [&](int64_t, int64_t) { return draw(random); };
    const Tensor x = scaled({kRows, kDepth}, 5, factor);
    EXPECT_LT(worst_error(x, scaled({kDepth, kColumns}, 6, factor)), 1e-5) << width;
  }
}

TEST_F(CpuPaired, NoRowChangesAnother) {
  const Tensor weights = random_tensor({kDepth, kColumns}, 7);
  Tensor x = random_tensor({kRows, kDepth}, 8);
  const Tensor before = product_of(x, weights);
  for (const float odd : {NAN, INFINITY, -3e38F}) {
    x.values<float>()[17] = odd;
    EXPECT_TRUE(runs_right(matmul(new_input(x.shape()), weights), {"paired gemm", kSumTolerance, {x}})) << odd;
    EXPECT_TRUE(std::ranges::equal(product_of(x, weights).values<float>().subspan(kColumns),
                                   before.values<float>().subspan(kColumns)));
  }
}

TEST_F(CpuPaired, PairedAndPlainRowsShareTiles) {
  const Tensor weights = random_tensor({kDepth, kColumns}, 10);
  for (const int64_t every : {2, 3, 5, 7, 50}) {
    const Tensor x =
        scaled({kRows, kDepth}, 11, [&](int64_t row, int64_t k) { return row % every == 0 && k == row ? 1e6 : 1; });
    EXPECT_LT(worst_error(x, weights), 5e-6) << every;
  }
}

TEST_F(CpuPaired, LeavesWholeAndInfiniteWeightsAlone) {
  Tensor weights = random_tensor({kDepth, kColumns}, 9, DType::int8).cast(DType::float32);
  product_of(random_tensor({kRows, kDepth}, 1), weights, "gemm");
  weights.values<float>()[0] = 0.5F;
  weights.values<float>()[1] = INFINITY;
  product_of(random_tensor({kRows, kDepth}, 1), weights, "gemm");
}

}  // namespace
}  // namespace ingot::test
