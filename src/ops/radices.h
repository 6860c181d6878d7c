#pragma once

#include "ingot/tensor.h"

namespace ingot {

/// The passes of an FFT: fours, and then primes in rising order. Empty if one would be over `largest`.
inline Shape radices_of(int64_t length, int64_t largest) {
  Shape radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t factor = 2; factor <= largest; ++factor) {
    for (; length % factor == 0; length /= factor) radices.push_back(factor);
  }
  return length == 1 ? radices : Shape();
}

}  // namespace ingot
