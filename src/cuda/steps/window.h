#pragma once

#include "cuda/steps/step.h"

namespace ingot::cuda {

/// The pixels and channels that one thread computes.
struct WindowTile {
  int y, x, vector;
};

// Each `layer` here is a depthwise convolution or a pool.

/// The tiles that may pay, from the smallest to the largest.
std::vector<WindowTile> window_tiles(LayerScope& scope, const Layer& layer);

/// The pixels that a thread reads for one tile.
int64_t window_loads(const Window& window, const WindowTile& tile);

/// Defines `Window` and `WindowEpilogue` for kernels/window.cuh, and fills in `p`, which is part of the draft.
void describe_window(LayerScope& scope, const Layer& layer, const WindowTile& tile, LaunchDraft& draft,
                     WindowParams& p);

}  // namespace ingot::cuda
