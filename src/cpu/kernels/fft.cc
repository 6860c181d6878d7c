#include "cpu/kernels/fft.h"

#include "cpu/kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/fft.cc"
#include <hwy/foreach_target.h>

#include "cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ingot::cpu::HWY_NAMESPACE {
namespace {

struct Pair {
  // Written out, since a constructor that the compiler writes is not compiled for the target, which NEON's vectors
  // need.
  HWY_INLINE Pair() {}  // NOLINT(modernize-use-equals-default)
  HWY_INLINE Pair(Floats real_part, Floats imaginary_part) : real(real_part), imaginary(imaginary_part) {}

  Floats real, imaginary;
};

HWY_INLINE Pair plus(Pair a, Pair b) { return {a.real + b.real, a.imaginary + b.imaginary}; }
HWY_INLINE Pair minus(Pair a, Pair b) { return {a.real - b.real, a.imaginary - b.imaginary}; }
/// a - i b, and a + i b.
HWY_INLINE Pair minus_turned(Pair a, Pair b) { return {a.real + b.imaginary, a.imaginary - b.real}; }
HWY_INLINE Pair plus_turned(Pair a, Pair b) { return {a.real - b.imaginary, a.imaginary + b.real}; }

HWY_INLINE Pair add_scaled(Pair sum, Pair a, float factor) {
  return {hn::MulAdd(a.real, splat(factor), sum.real), hn::MulAdd(a.imaginary, splat(factor), sum.imaginary)};
}

HWY_INLINE Pair times(Pair a, const float* factor) {
  return {hn::NegMulAdd(a.imaginary, splat(factor[1]), a.real * splat(factor[0])),
          hn::MulAdd(a.real, splat(factor[1]), a.imaginary * splat(factor[0]))};
}

/// The transform of `radix` samples. `root(i)` is the pair for i steps of that circle.
template <int kRadix, class Get, class Put, class Root>
HWY_INLINE void butterfly(int64_t radix, const Get& get, const Put& put, const Root& root) {
  if constexpr (kRadix == 2) {
    put(0, plus(get(0), get(1)));
    put(1, minus(get(0), get(1)));
  } else if constexpr (kRadix == 4) {
    const Pair samples[] = {get(0), get(1), get(2), get(3)};
    const Pair sums[] = {plus(samples[0], samples[2]), plus(samples[1], samples[3])};
    const Pair gaps[] = {minus(samples[0], samples[2]), minus(samples[1], samples[3])};
    put(0, plus(sums[0], sums[1]));
    put(1, minus_turned(gaps[0], gaps[1]));
    put(2, minus(sums[0], sums[1]));
    put(3, plus_turned(gaps[0], gaps[1]));
  } else {
    // Mirrored samples share their cosines and sines.
    constexpr int kMostPairs = (kRadix > 0 ? kRadix : kLargestRadix) / 2;
    Pair sums[kMostPairs];
    Pair gaps[kMostPairs];
    const Pair first = get(0);
    Pair total = first;
    for (int64_t k = 1; k <= radix / 2; ++k) {
      sums[k - 1] = plus(get(k), get(radix - k));
      gaps[k - 1] = minus(get(k), get(radix - k));
      total = plus(total, sums[k - 1]);
    }
    put(0, total);
    for (int64_t bin = 1; bin <= radix / 2; ++bin) {
      Pair even = first;
      Pair odd = {splat(0), splat(0)};
      for (int64_t k = 1, steps = bin; k <= radix / 2; ++k, steps += steps + bin < radix ? bin : bin - radix) {
        even = add_scaled(even, sums[k - 1], root(steps)[0]);
        odd = add_scaled(odd, gaps[k - 1], root(steps)[1]);
      }
      put(bin, plus_turned(even, odd));
      put(radix - bin, minus_turned(even, odd));
    }
  }
}

/// A `kRadix` of 0 serves any odd one.
template <int kRadix>
void pass_of(const FftPass& given) {
  const FftPass pass = given;
  const int64_t radix = kRadix > 0 ? kRadix : pass.radix;
  const int64_t each = pass.length / radix;
  const auto root = [&](int64_t steps) { return pass.roots + 2 * steps * each * pass.root_step; };
  for (int64_t place = 0; place < each; ++place) {
    for (int64_t i = 0; i < pass.run; i += kLanes) {
      const int64_t count = pass.run - i;
      const auto get = [&](int64_t k) HWY_ATTR {
        const int64_t at = (place + k * each) * pass.run + i;
        return Pair{load(pass.from.real + at), load(pass.from.imaginary + at)};
      };
      const auto put = [&](int64_t bin, Pair value) HWY_ATTR {
        if (bin > 0) value = times(value, pass.roots + 2 * bin * place * pass.root_step);
        const int64_t at = (place * radix + bin) * pass.run + i;
        store(value.real, pass.to.real + at, count);
        store(value.imaginary, pass.to.imaginary + at, count);
      };
      butterfly<kRadix>(radix, get, put, root);
    }
  }
}

void pass(const FftPass& pass) {
  constexpr void (*kSmall[])(const FftPass&) = {pass_of<2>, pass_of<3>, pass_of<4>, pass_of<5>};
  (pass.radix <= 5 ? kSmall[pass.radix - 2] : pass_of<0>)(pass);
}

void turn(Planes data, const float* factors, int64_t count, int64_t run) {
  for (int64_t sample = 0; sample < count; ++sample) {
    for (int64_t i = 0; i < run; i += kLanes) {
      const int64_t at = sample * run + i;
      const Pair value = times({load(data.real + at), load(data.imaginary + at)}, factors + 2 * sample);
      store(value.real, data.real + at, run - i);
      store(value.imaginary, data.imaginary + at, run - i);
    }
  }
}

constexpr FftKernels kFftKernels = {kLanes, pass, turn};

}  // namespace
}  // namespace ingot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ingot::cpu {

const FftKernels& fft_kernels(Isa isa) { return INGOT_FOR_ISA(isa, kFftKernels); }

}  // namespace ingot::cpu
#endif
