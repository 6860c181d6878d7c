// Compiles the kernels, which needs NVRTC but no GPU.
#include <algorithm>
#include <filesystem>

#include "cuda/cases.h"
#include "cuda/device/parallel.h"
#include "support/support.h"

namespace ingot::cuda {
namespace {

using test::gpu_case;

std::set<KernelSource> kernels_of(const std::vector<std::string>& names, const Target& target, bool every_variant,
                                  int multiprocessors = 132) {
  ConstantCache cache;
  std::set<KernelSource> kernels;
  for (const std::string& name : names)
    kernels.merge(gpu_case(name).program(target, multiprocessors, every_variant, cache).kernels());
  return kernels;
}

void expect_clean_compilation(const std::set<KernelSource>& kernels, const Target& target) {
  const std::vector<KernelSource> list(kernels.begin(), kernels.end());
  std::vector<std::string> reports(list.size());
  for_each_in_parallel(list.size(), "", [&](size_t i) {
    try {
      reports[i] = compile_kernel(list[i], target).report;
    } catch (const Error& error) {
      reports[i] = error.what();
    }
  });
  for (size_t i = 0; i < list.size(); ++i) {
    const bool spills = reports[i].find(" 0 bytes spill stores") == std::string::npos;
    const bool serialises =
        reports[i].find("Performance Loss") != std::string::npos || reports[i].find("is injected") != std::string::npos;
    EXPECT_FALSE(spills || serialises) << list[i].file << '\n' << reports[i] << list[i].definitions;
  }
}

class Compile : public testing::Test {
  void SetUp() override {
    if (!has_compiler()) GTEST_SKIP() << "NVRTC is not installed";
  }
};

TEST_F(Compile, EveryCaseForHopperWithoutSpills) {
  std::vector<std::string> names;
  for (const test::GpuCase& test : test::gpu_cases()) {
    if (!test.name.ends_with("_fp32") && test.precision != Precision::bf16) names.push_back(test.name);
  }
  names.insert(names.end(), {"residual_fp32", "lstm_fp32", "lstm_bf16", "stem_pair_bf16", "inverted_residual_bf16",
                             "masked_attention_bf16", "embeddings_bf16"});
  std::set<KernelSource> kernels = kernels_of(names, {}, false);
  kernels.merge(kernels_of(
      {"residual_fp16", "stem_pooled_fp16", "inverted_residual_fp16", "halving_stem_fp16", "halving_stem_int8"}, {},
      true));
  kernels.merge(
      kernels_of({"bottlenecks_fp16", "narrow_mlp_fp16", "tandem_int8", "projecting_tandem_int8", "narrow_pieces_fp16",
                  "narrow_pieces_int8", "norms_first_int8", "norms_last_int8", "leading_norm_int8"},
                 {}, false, 4));
  expect_clean_compilation(kernels, {});
}

TEST_F(Compile, EachKernelFileForOtherGpus) {
  for (const int architecture : {80, 86, 89, 120}) {
    const Target target{architecture, 99 * 1024, false};
    // The matrix kernel has other instructions for each of these.
    std::set<KernelSource> kernels =
        kernels_of({"stem_7x7_fp32", "stem_7x7_tf32", "max_pooled_bf16", "unsigned_int8"}, target, false);
    std::erase_if(kernels, [](const KernelSource& kernel) { return kernel.file != "gemm_sm80.cu"; });
    std::set<std::string> files;
    for (const test::GpuCase& test : test::gpu_cases()) {
      for (const KernelSource& kernel : kernels_of({test.name}, target, true)) {
        if (files.insert(kernel.file).second) kernels.insert(kernel);
      }
    }
    files.insert({"attention_sm90.cu", "gemm_sm90.cu", "halving.cu", "patch.cu", "pointwise_depthwise.cu",
                  "row_moments.cu", "strip.cu", "tandem.cu"});
    for (const auto& entry : std::filesystem::directory_iterator("src/cuda/kernels"))
      EXPECT_TRUE(entry.path().extension() != ".cu" || files.contains(entry.path().filename())) << entry.path();
    expect_clean_compilation(kernels, target);
  }
}

/// A kernel that reads its sums while the tensor cores still work on them, unless `wait_if` holds.
KernelSource hasty_kernel(const std::string& wait_if) {
  return {"params.h", R"(extern "C" __global__ void run(float* out, unsigned long long tiles) {
  float a = out[0], b = out[1], c = out[2], d = out[3];
  asm volatile("wgmma.fence.sync.aligned;");
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
               : "+f"(a), "+f"(b), "+f"(c), "+f"(d) : "l"(tiles));
  asm volatile("wgmma.commit_group.sync.aligned;");
#if )" + wait_if + R"(
  asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(a), "+f"(b), "+f"(c), "+f"(d));
#endif
  out[0] = a + b + c + d;
}
)"};
}

TEST_F(Compile, NoticesAWaitThatTheAssemblerAdds) {
  const CompiledKernel patient = compile_kernel(hasty_kernel("1"), {});
  EXPECT_EQ(patient.report.find("(C75"), std::string::npos) << patient.report;
  const CompiledKernel retried = compile_kernel(hasty_kernel("defined FINISH_EACH_STAGE"), {});
  EXPECT_NE(retried.report.find("(C751"), std::string::npos) << retried.report;
  EXPECT_EQ(retried.code, patient.code);
  // Up to 12.4 the assembler serialises the products, which is safe.
  if (nvrtc().version >= 12050) {
    EXPECT_TRUE(test::fails_with([] { compile_kernel(hasty_kernel("0"), {}); }, "miscompiles"));
  }
}

TEST(Nvrtc, MustSuitTheKernelsAndTheDriver) {
  EXPECT_EQ(objection_to_nvrtc(12090, 12020), "");
  EXPECT_EQ(objection_to_nvrtc(12090, 13000), "");
  EXPECT_EQ(objection_to_nvrtc(13010, 0), "");
  EXPECT_EQ(objection_to_nvrtc(13000, 12080), "is NVRTC 13.0, whose code this driver for CUDA 12.8 cannot load");
  EXPECT_TRUE(objection_to_nvrtc(12030, 13000).starts_with("is NVRTC 12.3, and the kernels need"));
}

}  // namespace
}  // namespace ingot::cuda
