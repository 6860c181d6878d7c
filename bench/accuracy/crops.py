"""Seeded random crops, which stand in for a data set where there are only a few photographs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def resample(picture: np.ndarray, axis: int, positions: np.ndarray) -> np.ndarray:
    below = np.minimum(positions.astype(int), picture.shape[axis] - 2)
    weight = np.expand_dims(positions - below, [other for other in range(3) if other != axis])
    return picture.take(below, axis) * (1 - weight) + picture.take(below + 1, axis) * weight


def random_crops(photos: Sequence[np.ndarray], count: int, size: int, seed: int, least: float = 0.4) -> np.ndarray:
    """Whole-numbered [count, 3, size, size] from [height, width, 3] photos. Each crop's side is at least `least` of
    the photo's shorter one, and half of them are mirrored."""
    random = np.random.RandomState(seed)  # Unlike default_rng, its stream is the same in every NumPy.
    crops = []
    for index in range(count):
        crop = photos[index % len(photos)].transpose(2, 0, 1)
        side = random.uniform(least, 1) * (min(crop.shape[1:]) - 1)
        for axis in (1, 2):
            start = random.uniform(0, crop.shape[axis] - 1 - side)
            crop = resample(crop, axis, np.linspace(start, start + side, size))
        crops.append(crop[:, :, ::-1] if random.randint(2) else crop)
    return np.rint(crops)
