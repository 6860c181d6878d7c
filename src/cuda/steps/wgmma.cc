#include "cuda/steps/wgmma.h"

#include <fmt/core.h>

#include "base/dtype.h"

namespace ingot::cuda {

std::string wgmma_code(int columns, DType element, WgmmaOperands operands) {
  const auto [a_in_registers, a_is_weights, transposes_b] = operands;
  const int count = columns / 2;
  const bool integer = is_8bit(element);
  std::string registers;
  std::string constraints;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i ? "," : "", i);
    constraints += fmt::format(R"({}"+{}"(d[{}]))", i ? "," : "", integer ? 'r' : 'f', i);
  }
  const char* types = element == DType::float16    ? "k16.f32.f16.f16"
                      : element == DType::bfloat16 ? "k16.f32.bf16.bf16"
                      : element == DType::float32  ? "k8.f32.tf32.tf32"
                      : element == DType::int8     ? "k32.s32.s8.s8"
                      : a_is_weights               ? "k32.s32.s8.u8"
                                                   : "k32.s32.u8.s8";
  std::string scales_and_transposes = integer ? "" : ", 1, 1";
  if (is_half(element)) scales_and_transposes += fmt::format("{}, {:d}", a_in_registers ? "" : ", 0", transposes_b);
  const std::string a = a_in_registers ? fmt::format("{{%{},%{},%{},%{}}}", count + 2, count + 3, count + 4, count + 5)
                                       : fmt::format("%{}", count + 2);
  return fmt::format(
      "INLINE void wgmma(Accumulator (&d)[{0}], {8}, uint64 b, int accumulate) {{\n"
      "  asm volatile(\"{{.reg .pred p; setp.ne.b32 p, %{1}, 0; wgmma.mma_async.sync.aligned.m64n{2}{3} {{{4}}}, {5}, "
      "%{0}, p{6};}}\" : {7} : \"l\"(b), \"r\"(accumulate), {9});\n}}\n",
      count, count + 1, columns, types, registers, a, scales_and_transposes, constraints,
      a_in_registers ? "const uint32 (&a)[4]" : "uint64 a",
      a_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

int lane_columns_for(const GemmForm& form, const ExpressionSpec& epilogue) {
  const Strided& result = *epilogue.result;
  const bool is_wide = is_8bit(result.dtype) && form.group_columns >= 128 && form.group_columns % 64 == 0;
  return is_wide && result.is_packed(epilogue.shape, 16) && (result.runs.empty() || result.runs.back().size() == 1) ? 16
                                                                                                                    : 8;
}

}  // namespace ingot::cuda
