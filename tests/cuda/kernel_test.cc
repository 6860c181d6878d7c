// Every variant of every kernel against the reference operators. Needs a GPU.
#include <algorithm>

#include "cuda/cases.h"
#include "cuda/device/executable.h"
#include "cuda/device/worker.h"
#include "support/support.h"

namespace ingot::cuda {
namespace {

class Kernels : public testing::TestWithParam<test::GpuCase> {};

void expect_reference_results(const test::GpuCase& test, const Gpu& gpu, int multiprocessors,
                              const char* definitions = "") {
  const Graph graph = test.graph();
  const ingot::TensorMap inputs = test::random_inputs(graph);
  const ingot::TensorMap want = test::reference_outputs(graph, inputs);
  std::vector<Binding> input_memory;
  for (const Value& input : graph.inputs()) input_memory.push_back({Tensor(inputs.at(input.name())).data()});

  ConstantCache cache;
  KernelStore kernels(gpu);
  Program program = test.program(gpu.target(), multiprocessors, true, cache);
  size_t rounds = 1;
  for (Step& step : program.steps) {
    rounds = std::max(rounds, step.variants.size());
    for (Variant& variant : step.variants) {
      for (Launch& launch : variant.launches) launch.kernel.definitions += definitions;
    }
  }
  for (size_t round = 0; round < rounds; ++round) {
    std::string chosen;
    for (Step& step : program.steps) {
      std::rotate(step.variants.begin(), step.variants.begin() + 1, step.variants.end());
      chosen += "; " + step.variants[0].name;
    }
    const auto segment = std::make_shared<GpuSegment>(program, gpu, kernels, cache);
    const auto worker = make_gpu_worker(gpu, {"cuda", gpu.info().cores});
    std::vector<Tensor> outputs;
    std::vector<Binding> output_memory;
    for (const Value& output : graph.outputs())
      output_memory.push_back({outputs.emplace_back(output.dtype(), output.shape()).data()});
    // A run on other inputs comes first, so that an element which is never written cannot be right by chance.
    std::vector<Tensor> others;
    std::vector<Binding> other_memory;
    for (const Value& input : graph.inputs())
      other_memory.push_back({others.emplace_back(test::random_tensor(input.shape(), 99, input.dtype())).data()});
    worker->run(segment, other_memory, output_memory, nullptr);
    worker->run(segment, input_memory, output_memory, nullptr);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = graph.outputs()[i].name();
      EXPECT_TRUE(test::is_close(outputs[i], want.at(name), test.tolerance)) << name << chosen;
    }
  }
}

TEST_P(Kernels, MatchTheReference) {
  if (Gpu::count() == 0) GTEST_SKIP() << "there is no GPU";
  expect_reference_results(GetParam(), Gpu::get(0), Gpu::get(0).info().cores);
  // With so few blocks, each takes many tiles and goes round its ring many times.
  expect_reference_results(GetParam(), Gpu::get(0), 4);
}

class StalledKernels : public testing::TestWithParam<const char*> {};

TEST_P(StalledKernels, MatchTheReference) {
  if (Gpu::count() == 0) GTEST_SKIP() << "there is no GPU";
  expect_reference_results(test::gpu_case(GetParam()), Gpu::get(0), 4, "#define STALL_AT_RANDOM\n");
}

// Between them, these have tiles that are split, take turns, slide and come in pairs, and every kind of patch.
INSTANTIATE_TEST_SUITE_P(Gpu, StalledKernels,
                         testing::Values("norms_first_int8", "deep_fp16", "many_tiles_fp16", "sliding_fp16",
                                         "sliding_strided_fp16", "sliding_pooled_fp16", "stem_pair_fp16",
                                         "separable_fp16", "inverted_residual_fp16", "offset_pair_int8", "lstm_fp16",
                                         "sliding_attention_fp16", "long_attention_fp16", "two_norms_fp16",
                                         "narrow_residual_fp16"),
                         [](const auto& info) { return info.param; });

class PairKernels : public testing::TestWithParam<unsigned> {};

TEST_P(PairKernels, MatchTheReference) {
  if (Gpu::count() == 0) GTEST_SKIP() << "there is no GPU";
  expect_reference_results(test::random_pair(GetParam()), Gpu::get(0), Gpu::get(0).info().cores);
}

INSTANTIATE_TEST_SUITE_P(Gpu, PairKernels, testing::Range(0U, 24U));

class StripKernels : public testing::TestWithParam<unsigned> {};

TEST_P(StripKernels, MatchTheReference) {
  if (Gpu::count() == 0) GTEST_SKIP() << "there is no GPU";
  expect_reference_results(test::random_strip(GetParam()), Gpu::get(0), 4);
}

INSTANTIATE_TEST_SUITE_P(Gpu, StripKernels, testing::Range(0U, 12U));

TEST(CautiousKernels, MatchTheReference) {
  if (Gpu::count() == 0) GTEST_SKIP() << "there is no GPU";
  expect_reference_results(test::gpu_case("sliding_strided_fp16"), Gpu::get(0), 4, "#define FINISH_EACH_STAGE\n");
  expect_reference_results(test::gpu_case("pair_int8"), Gpu::get(0), 132, "#define FINISH_EACH_STAGE\n");
}

INSTANTIATE_TEST_SUITE_P(Gpu, Kernels, testing::ValuesIn(test::gpu_cases()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace ingot::cuda
