// Attention's softmax, a run of keys at a time. Included once per target.
#if defined(INGOT_CPU_WEIGHTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef INGOT_CPU_WEIGHTS_INL
#undef INGOT_CPU_WEIGHTS_INL
#else
#define INGOT_CPU_WEIGHTS_INL
#endif

#include <cmath>

#include "cpu/kernels/math-inl.h"
#include "cpu/kernels/rows.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {

/// `Form::power(x, shrink)` is a `power_of_two`. `Form::keep(first, second, row, i, count)` stores the two vectors of
/// weights from key `i` on, of which `count` are real, and returns terms of their sum.
template <class Form>
void weigh_scores(const Weighing& given) {
  const Weighing job = given;
  const Floats hidden = splat(-INFINITY);
  const int64_t whole = job.keys - job.keys % (2 * kLanes);
  const int64_t rest = job.keys - whole;
  for (int64_t query = 0; query < job.queries; ++query) {
    float* row = job.scores + query * job.pitch;
    const Floats last[2] = {load_or(row + whole, rest, hidden), load_or(row + whole + kLanes, rest - kLanes, hidden)};
    // A NaN that this loses still spoils the sum.
    Floats peaks[2] = {last[0], last[1]};
    for (int64_t i = 0; i < whole; i += 2 * kLanes) {
      peaks[0] = hn::Max(peaks[0], load(row + i));
      peaks[1] = hn::Max(peaks[1], load(row + i + kLanes));
    }
    const Floats peak = hn::Max(peaks[0], peaks[1]);
    Floats shift = job.starts ? splat(hwy::LowestValue<float>()) : splat(job.shifts[query]);
    Floats total = job.starts ? splat(0) : load(job.totals + query * kLanes);
    const auto weight = [&](Floats score, float shrink) HWY_ATTR {
      return Form::power((score - shift) * splat(std::numbers::log2e_v<float>), shrink);
    };
    if (job.starts) {
      shift = hn::MaxOfLanes(kF32, hn::Max(peak, shift));
    } else if (!hn::AllTrue(kF32, peak - shift <= splat(Weighing::kMostExcess))) {
      const Floats earlier = shift;
      shift = hn::MaxOfLanes(kF32, hn::Max(peak, shift));
      const Floats decay = weight(earlier, 0);
      total *= decay;
      float* sums = job.sums + query * job.sums_pitch;
      for (int64_t i = 0; i < job.columns; i += kLanes)
        store(load(sums + i, job.columns - i) * decay, sums + i, job.columns - i);
    }
    for (int64_t i = 0; i < whole; i += 2 * kLanes)
      total +=
          Form::keep(weight(load(row + i), job.shrink), weight(load(row + i + kLanes), job.shrink), row, i, 2 * kLanes);
    if (rest > 0) total += Form::keep(weight(last[0], job.shrink), weight(last[1], job.shrink), row, whole, rest);
    job.shifts[query] = hn::GetLane(shift);
    store(total, job.totals + query * kLanes);
  }
}

}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
