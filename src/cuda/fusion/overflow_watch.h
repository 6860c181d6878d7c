// Decides how each FP16 tensor's overflow is noticed. Testing every result as it is stored costs a network up to 5%.
// But an infinity in one channel of a pixel spoils every sum that a dense layer makes of that pixel, so that layer
// need only probe one sum of each row, and the layers that feed it need test nothing.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "plan/schedule.h"

namespace ingot::cuda {

/// What a layer can raise in `RunStatus`. kernels/io.cuh knows these numbers.
enum class Flag : uint8_t {
  overflows,        ///< One of its results was finite, but too large.
  writes_infinity,  ///< Unless an earlier layer is flagged, an overflow must be the cause.
  reads_overflow,   ///< The same for an input that is not finite.
  reads_non_finite  ///< Its input is not finite, but FP32 might give that too.
};

/// How a layer tests what it stores in FP16. kernels/io.cuh knows these numbers.
enum class ResultTest : uint8_t {
  none,          ///< A probe is sure to meet any infinity in it.
  for_infinity,  ///< It has none by rights.
  for_overflow
};

struct OverflowWatch {
  std::vector<ResultTest> tests;  ///< By slot.
  /// What dense layers raise if they meet a sum that is not finite, by their results' slots.
  std::map<int, Flag> probes;

  /// Slots that are added later are copies for a product to read.
  bool knows(int slot) const { return slot < std::ssize(tests); }
  bool is_untested(int slot) const { return tests[slot] == ResultTest::none; }
};

/// Whether the layer makes finite numbers of those that FP16 can hold.
bool keeps_finite(const Schedule& schedule, const Layer& layer);
/// Whether FP16 holds any result of `step`.
bool is_bounded(const Instruction& step);

struct Lowered;
OverflowWatch plan_overflow_watch(const Lowered& lowered);

}  // namespace ingot::cuda
