// DFT and STFT of lines that fit shared memory. Others become matrix products.
#include <algorithm>

#include "base/memory.h"
#include "base/shape.h"
#include "cuda/table.h"
#include "ops/radices.h"
#include "plan/examples.h"

namespace ingot::cuda {
namespace {

constexpr int64_t kMostRadix = 256;

bool takes_fourier(const Schedule& schedule, const Layer& layer, const Note& note) {
  constexpr int64_t kMostLength = 4096;
  if (!takes_floats<Fourier>(schedule, layer, note) || schedule.slot(layer.inputs[0]).dtype != DType::float32)
    return false;
  const int64_t length = layer.get<Fourier>().length;
  return length > 1 && length <= kMostLength && !radices_of(length, kMostRadix).empty();
}

Launch fourier_launch(LayerScope& scope) {
  constexpr int64_t kBlockSamples = 1024;
  const auto& job = scope.layer.get<Fourier>();
  const bool across_lines = job.from.sample > 2;
  const int64_t block_lines = std::max<int64_t>((across_lines ? 4 : 1) * kBlockSamples / job.length, 1);
  Draft<FourierParams> draft(scope);
  FourierParams& p = draft.p;
  draft.define("FROM_REAL", job.from_real);
  draft.define("TO_REAL", job.to_real);
  draft.define("INVERSE", job.inverse);
  draft.define("ACROSS_LINES", across_lines);

  CountedVector<float> roots;
  for (int64_t i = 0; i < job.length; ++i) {
    const Complex root = root_of_unity(i, job.length);
    roots.insert(roots.end(), {static_cast<float>(root.real()), static_cast<float>(root.imag())});
  }
  draft.point(p.roots, scope.add_table(tensor_of({job.length, 2}, roots)));
  draft.point(p.x, scope.address(scope.layer.inputs[0]));
  draft.point(p.y, scope.address(scope.layer.outputs[0]));
  if (job.window >= 0) draft.point(p.window, scope.address(scope.layer.inputs[job.window]));
  const auto side = [](const Fourier::Strides& strides, int64_t count) {
    return FourierParams::Side{static_cast<int>(strides.outer), static_cast<int>(strides.inner),
                               static_cast<int>(strides.sample), divisor(count)};
  };
  p.from = side(job.from, job.length);
  p.to = side(job.to, job.bins);
  p.inner = divisor(job.inner);
  p.block_lines = divisor(block_lines);
  p.lines = static_cast<int>(job.lines());
  p.samples = static_cast<int>(job.samples);
  int64_t done = 1;
  for (const int64_t radix : radices_of(job.length, kMostRadix)) {
    p.passes[p.pass_count++] = {static_cast<int>(radix), divisor(done), divisor(done * radix),
                                divisor(job.length / radix), static_cast<int>(job.length / done / radix)};
    done *= radix;
  }
  const auto threads = static_cast<int>(std::min<int64_t>(round_up(block_lines * job.length, 64) / 2, 1024));
  return draft.finish("fourier.cu", ceil_div(job.lines(), block_lines), threads,
                      (1 + 2 * block_lines) * job.length * 2 * sizeof(float));
}

}  // namespace

void add_fourier_kernels(Kernels& table) {
  table.push_back({
      .name = "fft",
      .summary = "FP32 DFT and STFT of up to 4,096 samples, whose number has no prime factor over 256",
      .takes = takes_fourier,
      .offers = one_launch<fourier_launch>,
      .example = fourier_example,
  });
}

}  // namespace ingot::cuda
