#pragma once

#include "cuda/steps.h"

namespace ingot::cuda {

/// The pixels and channels that one thread computes.
struct WindowTile {
  int y, x, vector;
};

/// The largest tile that pays for this depthwise convolution or pool.
WindowTile largest_window_tile(LayerScope& scope, const Layer& layer);

/// Defines `Window` and `WindowEpilogue` for kernels/window.cuh, and fills in `p`, which is part of the draft.
void describe_window(LayerScope& scope, const Layer& layer, const WindowTile& tile, LaunchDraft& draft,
                     WindowParams& p);

}  // namespace ingot::cuda
