// Decides how each FP16 tensor's overflow is noticed. Testing every result as it is stored costs a network up to 5%.
// But an infinity in one channel of a pixel spoils every sum that a dense layer makes of that pixel, so that layer
// need only probe one sum of each row, and the layers that feed it need test nothing.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "plan/schedule.h"

namespace ingot::cuda {

/// What a layer's flag in `RunStatus` says.
enum class Flag : uint8_t {
  none,
  overflows,        ///< One of its results was finite, but too large.
  reads_overflow,   ///< Its input is not finite. Unless an earlier layer is flagged, an overflow must be the cause.
  reads_non_finite  ///< The same, but FP32 might give that too.
};

struct OverflowWatch {
  /// By slot: its writer tests nothing, since a probe is sure to meet any infinity in it.
  std::vector<bool> is_untested;
  /// What dense layers raise if they meet a sum that is not finite, by their results' slots.
  std::map<int, Flag> probes;
};

struct Lowered;
OverflowWatch plan_overflow_watch(const Lowered& lowered);

}  // namespace ingot::cuda
