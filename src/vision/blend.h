// The inner loop of resizing bytes, for the processor's own vectors.
#pragma once

#include <cstdint>

namespace ingot {

/// With Pillow's weights of this many bits, sums of bytes are exact and round to the bytes that it gives.
inline constexpr int kBlendBits = 22;

/// Each of the `rows` of `to` becomes a weighted sum of rows of `from`. All are `length` bytes long, and `indices` and
/// `weights` are [rows, taps].
void blend_bytes(const uint8_t* from, const int32_t* indices, const int32_t* weights, int64_t taps, uint8_t* to,
                 int64_t rows, int64_t length);

}  // namespace ingot
