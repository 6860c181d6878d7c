// Fewer operations for a requantisation. They round otherwise than the reference, so each is tried on all the inputs
// whose code that could change.
#pragma once

#include <optional>

namespace ingot::cpu {

/// x * high + x * low, with one rounding of the sum, has the same nearest integer as x / step, up to 256.
struct Reciprocal {
  float high, low;
};

/// The result's steps, in two fused multiply-adds, from those of the rounded product and the addend's code.
struct Mixture {
  float product, addend, offset;
};

struct Shortcuts {
  Reciprocal result, rounding;
  std::optional<Mixture> mixture;  ///< Only with a rounding.
};

struct Requantization;
/// For a CPU that has a `codes_gemm`. Nothing if a step has no `Reciprocal`, which is very rare.
std::optional<Shortcuts> find_shortcuts(const Requantization& how);

}  // namespace ingot::cpu
