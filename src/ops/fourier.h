#pragma once

#include <complex>
#include <span>

#include "base/memory.h"
#include "graph/op.h"

namespace ingot {

/// Discrete Fourier transforms of `outer * inner` lines of input 0. Complex numbers are pairs of elements.
struct Fourier {
  /// Elements between neighbours.
  struct Strides {
    int64_t outer = 0, inner = 0, sample = 0;
  };

  int64_t outer = 1, inner = 1;
  int64_t length = 0;
  int64_t samples = 0;  ///< That are read of each line. The rest are 0, or with `to_real` their mirror images.
  int64_t bins = 0;     ///< That are written.
  Strides from, to;
  bool from_real = false, to_real = false;
  bool inverse = false;
  int window = -1;  ///< The input that multiplies each line, if there is one.

  int64_t lines() const { return outer * inner; }
  int64_t start(const Strides& side, int64_t line) const {
    return line / inner * side.outer + line % inner * side.inner;
  }
  /// Such a bin of a real line has no imaginary part, whose sign would decide between the phases pi and -pi.
  bool is_own_mirror(int64_t bin) const { return 2 * bin % length == 0; }
};

using Complex = std::complex<double>;

/// exp(-2 pi i `steps` / `period`).
Complex root_of_unity(int64_t steps, int64_t period);
/// The forward transform, in place.
void fourier_transform(std::span<Complex> line);

/// Bluestein's method, which makes a transform of any length a circular convolution of a longer, easier one:
/// y = chirp * inverse(forward(chirp * x) * spectrum).
struct Chirp {
  explicit Chirp(int64_t length);
  static int64_t padded_length(int64_t length);

  CountedVector<Complex> chirp, spectrum;
};

std::vector<Value> decompose_dft(const Attributes& attributes, const std::vector<Value>& inputs, ConstantCache& cache);

}  // namespace ingot
