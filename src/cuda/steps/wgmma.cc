#include "cuda/steps/wgmma.h"

#include <fmt/core.h>

#include "base/dtype.h"

namespace ingot::cuda {

std::string wgmma_code(int columns, DType element) {
  const int count = columns / 2;
  const bool integer = is_8bit(element);
  std::string registers;
  std::string constraints;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i ? "," : "", i);
    constraints += fmt::format(R"({}"+{}"(d[{}]))", i ? "," : "", integer ? 'r' : 'f', i);
  }
  const char* types = element == DType::float16   ? "k16.f32.f16.f16"
                      : element == DType::float32 ? "k8.f32.tf32.tf32"
                      : element == DType::uint8   ? "k32.s32.u8.s8"
                                                  : "k32.s32.s8.s8";
  return fmt::format(
      "INLINE void wgmma(Accumulator (&d)[{0}], uint64 a, uint64 b, int accumulate) {{\n"
      "  asm volatile(\"{{.reg .pred p; setp.ne.b32 p, %{1}, 0; wgmma.mma_async.sync.aligned.m64n{2}{3} {{{4}}}, %{0}, "
      "%{5}, p{6};}}\" : {7} : \"l\"(a), \"l\"(b), \"r\"(accumulate));\n}}\n",
      count, count + 2, columns, types, registers, count + 1,
      integer                     ? ""
      : element == DType::float16 ? ", 1, 1, 0, 0"
                                  : ", 1, 1",
      constraints);
}

}  // namespace ingot::cuda
