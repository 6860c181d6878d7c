"""Pictures for training, read and resized as the engine's will be."""

import functools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .. import _core
from .networks import SIDE

MEAN, DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


@functools.cache
def _per_colour(numbers: tuple[float, ...], device: torch.device) -> Tensor:
    """Kept, since a copy to a GPU waits for all the work that is queued there."""
    return torch.tensor(numbers, device=device).view(3, 1, 1)


def normalized(pixels: Tensor) -> Tensor:
    x = (pixels - _per_colour(MEAN, pixels.device)) / _per_colour(DEVIATION, pixels.device)
    return x.contiguous(memory_format=torch.channels_last)


def jittered(pixels: Tensor) -> Tensor:
    """With its brightness, its contrast or its saturation changed by up to a fifth."""
    grey = (pixels * _per_colour((0.299, 0.587, 0.114), pixels.device)).sum(1, keepdim=True)
    anchor = (grey * 0, grey.mean(), grey)[int(torch.randint(3, ()))]
    return (anchor + (pixels - anchor) * (0.8 + 0.4 * float(torch.rand(())))).clamp(0, 255)


class Pictures:
    """Each is [1, 3, side, side], from 0 to 255."""

    def __init__(self, paths: Sequence[str], device: str) -> None:
        self.paths = paths
        graph = _core.Graph()
        graph.output("y", graph.input("x", [1, 3, SIDE, SIDE], "uint8"))
        (port,) = _core.Engine(graph).inputs
        self._read = functools.lru_cache(4000)(
            lambda path: torch.from_numpy(_core.preprocess([_core.read_picture(path)], port)).to(device)
        )

    def _pixels(self, path: str) -> Tensor:
        return self._read(path).float()

    def __iter__(self) -> Iterator[Tensor]:
        return map(self._pixels, self.paths)

    def draw(self, count: int = 1) -> Tensor:
        return torch.cat([self._pixels(self.paths[i]) for i in torch.randint(len(self.paths), [count]).tolist()])
