// Lowering writes a convolution of volumes as one of images, whose channels are shifted copies of the volume. A backend
// can read those from the volume itself.
#pragma once

#include <optional>

#include "graph/constant_cache.h"
#include "plan/schedule.h"

namespace ingot {

struct StackedVolume {
  int slot = -1;  ///< [samples, slices, height, width, channels]
  work::Slices slices;
};

/// Nothing unless `slot` is made of such copies. `writers` is the schedule's.
std::optional<StackedVolume> stacked_volume(const Schedule& schedule, const std::vector<int>& writers, int slot);

/// The same for the inputs of a convolution in groups, which has a layer for each tap along the depth. The volume may
/// be stored in any shape that keeps its channels.
std::optional<StackedVolume> shifted_volume(const Schedule& schedule, const std::vector<int>& writers,
                                            const std::vector<int>& slots);

/// Makes one layer, which reads the volume, of a depthwise convolution that lowering has made a sum of layers. Its
/// weights are then [channels, 1, taps along the depth times the height, width].
void join_depthwise_slices(Schedule& schedule, ConstantCache& cache);

}  // namespace ingot
