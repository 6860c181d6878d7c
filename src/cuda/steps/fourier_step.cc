// DFT and STFT. Long lines with a large prime factor are left to become matrix products.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/memory.h"
#include "base/shape.h"
#include "cuda/table.h"
#include "ops/radices.h"
#include "plan/examples.h"

namespace ingot::cuda {
namespace {

/// That fit shared memory.
constexpr int64_t kMostSamples = 4096;
/// A pass takes this many products for each sample.
constexpr int64_t kMostRadix = 64;

/// kernels/fourier.cu knows these numbers.
enum class Stage : uint8_t { whole, chirped, first, second };

/// For a line that is transformed as a matrix, first down and then across: its height, or 0 if none serves.
int64_t matrix_height(int64_t length) {
  if (radices_of(length, kMostRadix).empty()) return 0;
  for (auto height = static_cast<int64_t>(std::sqrt(length)); height * kMostSamples >= length; --height) {
    if (length % height == 0) return height;
  }
  return 0;
}

bool takes_fourier(const Schedule& schedule, const Layer& layer, const Note& note) {
  if (!takes_floats<Fourier>(schedule, layer, note) || schedule.slot(layer.inputs[0]).dtype != DType::float32)
    return false;
  const Fourier& job = layer.get<Fourier>();
  return job.length > 1 && job.samples > 0 &&
         (2 * job.length <= kMostSamples || (job.lines() * job.length < (1 << 30) && matrix_height(job.length) > 0));
}

Address add_complex_table(LayerScope& scope, std::span<const Complex> values) {
  CountedVector<float> parts;
  for (const Complex& value : values)
    parts.insert(parts.end(), {static_cast<float>(value.real()), static_cast<float>(value.imag())});
  return scope.add_table(tensor_of({std::ssize(values), 2}, parts));
}

bool has_butterfly(int64_t radix) { return radix <= 5 || radix % 2 == 0; }

/// The twos in as few passes of up to 16 as will do, and as evenly as can be. Then the odd primes.
Shape passes_of(int64_t length) {
  const int twos = std::countr_zero(static_cast<uint64_t>(length));
  Shape radices = radices_of(length >> twos, kMostRadix);
  for (int64_t left = twos, passes = ceil_div(twos, 4); passes > 0; --passes) {
    radices.insert(radices.begin(), int64_t{1} << (left / passes));
    left -= left / passes;
  }
  return radices;
}

FourierPlan fourier_plan(int64_t whole_length, int64_t length, int64_t parts, int64_t block_lines) {
  FourierPlan plan{static_cast<int>(whole_length), divisor(length), divisor(parts), divisor(block_lines),
                   FourierPlan::spaced(static_cast<int>(length)) | 1};
  int64_t done = 1;
  int64_t most_items = 0;
  for (const int64_t radix : passes_of(length)) {
    most_items = std::max(most_items, has_butterfly(radix) ? length / radix : length);
    plan.passes[plan.pass_count++] = {static_cast<int>(radix), divisor(done), divisor(done * radix),
                                      divisor(length / radix), static_cast<int>(length / done / radix)};
    done *= radix;
  }
  plan.threads = static_cast<int>(std::min<int64_t>(round_up(block_lines * most_items, 32), 256));
  return plan;
}

std::string as_code(const FourierPlan& plan) {
  const auto code = [](const Divisor& by) { return fmt::format("{{{}, {}U, {}}}", by.value, by.multiplier, by.shift); };
  std::string passes;
  for (const FourierPlan::Pass& pass : std::span(plan.passes).first(plan.pass_count)) {
    passes += fmt::format("{{{}, {}, {}, {}, {}}}, ", pass.radix, code(pass.done), code(pass.span),
                          code(pass.butterflies), pass.root_step);
  }
  return fmt::format("{{{}, {}, {}, {}, {}, {}, {}, {{{}}}}}", plan.whole_length, code(plan.length), code(plan.parts),
                     code(plan.block_lines), plan.pitch, plan.threads, plan.pass_count, passes);
}

/// Takes `parts` transforms of `length` for each line.
Launch fourier_launch(LayerScope& scope, Stage stage, int64_t length, int64_t parts = 1, const Address& between = {}) {
  constexpr int64_t kBlockSamples = 1024;
  const auto& job = scope.layer.get<Fourier>();
  const bool across_lines = parts > 1 || job.from.sample > 2;
  const int64_t block_lines = std::max<int64_t>((across_lines && parts == 1 ? 4 : 1) * kBlockSamples / length, 1);
  Draft<FourierParams> draft(scope);
  FourierParams& p = draft.p;
  draft.define("STAGE", static_cast<int>(stage));
  draft.define("FROM_REAL", job.from_real);
  draft.define("TO_REAL", job.to_real);
  draft.define("INVERSE", job.inverse);
  draft.define("HAS_WINDOW", job.window >= 0);
  draft.define("ACROSS_LINES", across_lines);

  p.plan = fourier_plan(job.length, length, parts, block_lines);
  if (scope.options.plan.free_axes != FreeAxes::any) draft.add_code("#define FIXED_PLAN " + as_code(p.plan) + "\n");

  if (!std::ranges::all_of(passes_of(length), has_butterfly)) {
    CountedVector<Complex> roots;
    for (int64_t i = 0; i < length; ++i) roots.push_back(root_of_unity(i, length));
    draft.point(p.roots, add_complex_table(scope, roots));
  }
  if (stage == Stage::chirped) {
    const Chirp tables(job.length);
    draft.point(p.chirp, add_complex_table(scope, tables.chirp));
    draft.point(p.spectrum, add_complex_table(scope, tables.spectrum));
  }
  if (parts > 1) draft.point(p.between, between);
  draft.point(p.x, scope.address(scope.layer.inputs[0]));
  draft.point(p.y, scope.address(scope.layer.outputs[0]));
  if (job.window >= 0) draft.point(p.window, scope.address(scope.layer.inputs[job.window]));
  const auto side = [](const Fourier::Strides& strides, int64_t count) {
    return FourierParams::Side{static_cast<int>(strides.outer), static_cast<int>(strides.inner),
                               static_cast<int>(strides.sample), static_cast<int>(count)};
  };
  p.from = side(job.from, job.samples);
  p.to = side(job.to, job.bins);
  p.inner = divisor(job.inner);
  p.lines = static_cast<int>(job.lines() * parts);
  return draft.finish("fourier.cu", ceil_div(p.lines, block_lines), p.plan.threads,
                      2 * block_lines * p.plan.pitch * 2 * sizeof(float));
}

Offers fourier_offers(LayerScope& scope) {
  const auto& job = scope.layer.get<Fourier>();
  if (job.length <= kMostSamples && !radices_of(job.length, kMostRadix).empty())
    return only({fourier_launch(scope, Stage::whole, job.length)});
  if (2 * job.length <= kMostSamples)
    return only({fourier_launch(scope, Stage::chirped, Chirp::padded_length(job.length))});
  const int64_t height = matrix_height(job.length);
  const int64_t width = job.length / height;
  const Address between = scope.add_scratch(job.lines() * job.length * 2 * sizeof(float));
  return only({fourier_launch(scope, Stage::first, height, width, between),
               fourier_launch(scope, Stage::second, width, height, between)});
}

}  // namespace

void add_fourier_kernels(Kernels& table) {
  table.push_back({
      .name = "fft",
      .summary = "FP32 DFT and STFT of up to 2,048 samples, or of millions if their number has no prime factor over 64",
      .takes = takes_fourier,
      .offers = fourier_offers,
      .example = fourier_example,
  });
}

}  // namespace ingot::cuda
