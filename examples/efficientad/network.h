#pragma once

#include "ingot/ingot.h"

namespace examples {

/// What a checkpoint's weights do not show: anomalib's `padding` and `pad_maps`.
struct Padding {
  bool convolutions = false;
  bool maps = true;
};

/// EfficientAD-S or M, from the normalised pictures "data", [batch, 3, 256, 256], to the anomaly maps "prob",
/// [batch, 1, 256, 256]. `like_tensorrtx` copies that project's two departures from the trained model: it leaves out
/// the autoencoder's map, and resizes with asymmetric coordinates.
ingot::Graph efficient_ad(const ingot::Weights& weights, Padding padding, bool like_tensorrtx);

}  // namespace examples
