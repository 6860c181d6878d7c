#pragma once

#include "base/dtype.h"
#include "base/shape.h"
#include "cpu/kernels/gemm.h"
#include "cpu/kernels/geometry.h"

namespace ingot::cpu {

/// output = clamp(sum + bias + addend) for `pixels` of one line, from `column` on. Pitches count elements.
struct Depthwise {
  const Geometry* geometry;
  std::span<const void* const> lines;  ///< Of the input, for each tap in depth and height. Null is padding.
  int64_t input_pitch;
  const void* padding;   ///< One pixel, which stands for all those outside the picture.
  const float* weights;  ///< [channels / lanes, taps, lanes].
  const float* bias;     ///< Readable for whole vectors.
  void* table;           ///< Scratch memory.

  int64_t taps;  ///< In all slices.
  int64_t group_size;
  int halvings;  ///< Of an output channel's number, that give its input's.

  int64_t column;
  int64_t pixels;
  float* output;
  int64_t output_pitch;
  const float* addend;  ///< May be null.
  int64_t addend_pitch;
  Clamp clamp;
};

struct DepthwiseKernel {
  void (*run)(const Depthwise& depthwise) = nullptr;
  int64_t length = 0;  ///< Of the runs of neighbouring outputs that are computed together, and share their loads.
  int64_t bytes_per_tap = 0;  ///< That the table may need.
};

/// The input is float32, int8 or uint8.
DepthwiseKernel depthwise_kernel(Isa isa, const Axis& x, DType input);
/// For float32 groups of a few channels in and as many out, several to a vector. The window is 3 wide and undilated,
/// with a stride of 1 or 2. `weights` is [channels / lanes, channels of a group, taps, lanes].
DepthwiseKernel narrow_group_kernel(Isa isa, const Axis& x);
/// For float32 inputs whose every channel gives two outputs or four.
DepthwiseKernel multiplier_kernel(Isa isa, const Axis& x);
/// Empty unless the instruction set can take each column of this square 8-bit window as dot products, one for each band
/// of four rows. `weights` is then [channels / lanes, bands, columns, lanes] words of four int8, int8 inputs are raised
/// by 128, and `bias` and `output` are int32.
DepthwiseKernel depthwise_dot_kernel(Isa isa, const Geometry& geometry, DType input);
/// The words of one channel's weights.
constexpr int64_t dot_words(int64_t side) { return (side + 3) / 4 * side; }

}  // namespace ingot::cpu
