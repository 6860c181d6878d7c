#include "cpu/steps/stowed_weights.h"

#include <cstring>

#include "base/stowage.h"
#include "cpu/harness.h"
#include "cpu/kernels/paired.h"

namespace ingot::test {
namespace {

bool have_same_bits(const Tensor& a, const Tensor& b) { return std::memcmp(a.data(), b.data(), a.bytes()) == 0; }

TEST(CpuStowedWeights, ServeTheirLayerUnreadAndComeBackWhole) {
  for (const cpu::Target& target : cpu_targets()) {
    for (const Shape& shape : {Shape{400, 203}, Shape{97, 17}, Shape{384, 512}}) {
      const Tensor weights = random_tensor(shape, 1);
      const Tensor x = random_tensor({shape[1] == 203 ? 150 : 5, shape[0]}, 2);
      const Tensor stowed = cpu::stow_weights(
          weights, [&] { return x.shape(); }, target);
      ASSERT_TRUE(stowed);
      const auto product = [&](const Tensor& right) {
        Graph graph;
        graph.output("y", matmul(graph.input("x", x.shape()), right));
        ConstantCache cache;
        const auto segment = std::make_shared<cpu::CpuSegment>(graph, target, cache);
        segment->finish();
        return run_guarded(segment, {x}, {Tensor(DType::float32, {x.shape()[0], shape[1]})}, true).at(0);
      };
      EXPECT_TRUE(have_same_bits(product(stowed), product(weights)));
      EXPECT_TRUE(is_stowed(stowed));
      EXPECT_TRUE(have_same_bits(stowed, weights));
    }
  }
}

TEST(CpuStowedWeights, AreRefusedWherePackingLosesABit) {
  for (const cpu::Target& target : cpu_targets()) {
    Tensor weights = random_tensor({400, 400}, 1);
    for (float& weight : weights.values<float>()) weight *= 1e9F;
    weights.values<float>()[777] = 1.2345678e-37F;
    const Tensor stowed = cpu::stow_weights(
        weights,
        [] {
          return Shape{150, 400};
        },
        target);
    const bool is_scaled = target.has_spare_adders && cpu::paired_kernels(target.isa);
    ASSERT_EQ(bool(stowed), !is_scaled);
    EXPECT_TRUE(is_scaled || have_same_bits(stowed, weights));
  }
}

}  // namespace
}  // namespace ingot::test
