// Short Fourier transforms in a thread's registers.
#pragma once

struct alignas(8) Complex {
  float re, im;

  INLINE Complex operator+(Complex b) const { return {re + b.re, im + b.im}; }
  INLINE Complex operator-(Complex b) const { return {re - b.re, im - b.im}; }
  INLINE Complex operator*(Complex b) const { return {re * b.re - im * b.im, re * b.im + im * b.re}; }
  INLINE Complex operator*(float b) const { return {re * b, im * b}; }
  INLINE Complex conjugate() const { return {re, -im}; }
  INLINE Complex times_minus_i() const { return {im, -re}; }
};

/// exp(-2 pi i k / kCount), summed by the compiler.
template <int kCount>
struct Roots {
  Complex of[kCount] = {};

  constexpr Roots() {
    for (int k = 0; k < kCount; ++k) {
      double parts[2] = {}, term = 1;
      for (int n = 0; n < 48; term *= -6.283185307179586 * k / kCount / ++n) parts[n % 2] += n % 4 < 2 ? term : -term;
      of[k] = {float(parts[0]), float(parts[1])};
    }
  }
};

/// In place and in natural order. `kRadix` is a power of two, or odd.
template <int kRadix>
INLINE void butterfly(Complex (&x)[kRadix]) {
  constexpr Roots<kRadix> kRoots;
  constexpr int kHalf = kRadix / 2;
  if constexpr (kRadix % 2 == 0) {
    Complex even[kHalf], odd[kHalf];
    UNROLL for (int k = 0; k < kHalf; ++k) even[k] = x[2 * k], odd[k] = x[2 * k + 1];
    butterfly(even);
    butterfly(odd);
    UNROLL for (int k = 0; k < kHalf; ++k) {
      const Complex turned = k == 0 ? odd[k] : 2 * k == kHalf ? odd[k].times_minus_i() : odd[k] * kRoots.of[k];
      x[k] = even[k] + turned, x[k + kHalf] = even[k] - turned;
    }
  } else if constexpr (kRadix > 1) {
    // Samples at the same distance from either end share their cosines and sines.
    const Complex first = x[0];
    Complex sums[kHalf], differences[kHalf];
    UNROLL for (int m = 0; m < kHalf; ++m) {
      sums[m] = x[m + 1] + x[kRadix - 1 - m], differences[m] = x[m + 1] - x[kRadix - 1 - m];
      x[0] = x[0] + sums[m];
    }
    UNROLL for (int k = 1; k <= kHalf; ++k) {
      Complex shared = first, opposed = {};
      UNROLL for (int m = 0; m < kHalf; ++m) {
        const Complex root = kRoots.of[k * (m + 1) % kRadix];
        shared = shared + sums[m] * root.re, opposed = opposed + differences[m] * root.im;
      }
      x[k] = shared - opposed.times_minus_i(), x[kRadix - k] = shared + opposed.times_minus_i();
    }
  }
}

INLINE Complex root_of_unity(int steps, int period) {
  Complex root;
  sincospif(-2.0F * steps / period, &root.im, &root.re);
  return root;
}

/// Multiplies x[m] by the m-th power of a root. The fourth is computed afresh, so that errors do not pile up.
template <int kRadix>
INLINE void twiddle(Complex (&x)[kRadix], int steps, int period) {
  Complex powers[kRadix];
  UNROLL for (int m = 1; m < kRadix; ++m) {
    const int part = m < 4 ? 1 : m % 4 == 0 ? 4 : m % 4;
    powers[m] = m == 1 || m == 4 ? root_of_unity(m * steps, period) : powers[m - part] * powers[part];
    x[m] = x[m] * powers[m];
  }
}
