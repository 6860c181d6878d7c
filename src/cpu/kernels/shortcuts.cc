#include "cpu/kernels/shortcuts.h"

#include <bit>
#include <cmath>

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/shortcuts.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/requantize-inl.h"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

/// Both quotients are within one unit in the last place of the true one, so only the floats around a tie can differ.
std::optional<Reciprocal> find_reciprocal(float step) {
  const float high = 1 / step;
  const Reciprocal reciprocal{high, std::fma(-step, high, 1.0F) * high};
  for (int below = 0; below < 256; ++below) {
    const auto tie = std::bit_cast<int32_t>((static_cast<float>(below) + 0.5F) * step);
    const Floats x = hn::BitCast(kF32, hn::Iota(kI32, tie - kLanes / 2));
    if (!hn::AllTrue(kI32, nearest(divide(x, reciprocal)) == nearest(x / splat(step)))) return std::nullopt;
  }
  return reciprocal;
}

bool gives_same_codes(const Requantization& how, const Mixture& mixture) {
  const Rounding& rounding = *how.rounding;
  const Floats lowest = splat(static_cast<float>(how.lowest) - how.result.zero_point);
  const Floats highest = splat(static_cast<float>(how.highest) - how.result.zero_point);
  const auto steps_at = [&](float value) { return static_cast<int>(std::nearbyint(value / rounding.step)); };
  const int first = steps_at(rounding.clamp.low);
  const int last = steps_at(rounding.clamp.high);
  for (int byte = 0; byte < 256; byte += kLanes) {
    const Floats codes = hn::Iota(kF32, byte - (how.signed_addend ? 128 : 0));
    const Floats addend = (codes - splat(how.addend.zero_point)) * splat(how.addend.scale);
    for (int product = first; product <= last; ++product) {
      const Floats steps = splat(static_cast<float>(product));
      const Floats exact = (steps * splat(rounding.step) + addend) / splat(how.result.scale);
      const Floats quick = mix(steps, codes, mixture);
      if (!hn::AllTrue(kI32, nearest(clamp(exact, lowest, highest)) == nearest(clamp(quick, lowest, highest))))
        return false;
    }
  }
  return true;
}

/// A few of the 65,536 sums lie so near a tie that the last bits decide, so it tries numbers around the true ones.
std::optional<Mixture> find_mixture(const Requantization& how) {
  const auto nudged = [](float value, int units) {
    return std::bit_cast<float>(std::bit_cast<int32_t>(value) + units);
  };
  for (const int product_units : {0, 1, -1}) {
    for (const int addend_units : {0, 1, -1}) {
      for (const int offset_units : {0, 1, -1, 2, -2, 4, -4}) {
        Mixture mixture{nudged(how.rounding->step / how.result.scale, product_units),
                        nudged(how.addend.scale / how.result.scale, addend_units)};
        mixture.offset = static_cast<float>(offset_units) * 0x1p-18F - how.addend.zero_point * mixture.addend;
        if (gives_same_codes(how, mixture)) return mixture;
      }
    }
  }
  return std::nullopt;
}

std::optional<Shortcuts> find(const Requantization& how) {
  const std::optional<Reciprocal> result = find_reciprocal(how.result.scale);
  const std::optional<Reciprocal> rounding = how.rounding ? find_reciprocal(how.rounding->step) : Reciprocal();
  if (!result || !rounding) return std::nullopt;
  return Shortcuts{*result, *rounding,
                   how.rounding && is_usable_step(how.addend.scale) ? find_mixture(how) : std::nullopt};
}

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ingot::cpu {

std::optional<Shortcuts> find_shortcuts([[maybe_unused]] const Requantization& how) {
#if HWY_ARCH_X86
  return N_AVX3::find(how);
#else
  return std::nullopt;
#endif
}

}  // namespace ingot::cpu
#endif
